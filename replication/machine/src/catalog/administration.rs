//! Operators' commands: virtual hosts, users, permissions, limits, policies and parameters.
//!
//! Each such command puts or removes a few records. So one [`Plan`] serves both to preview the command and to execute
//! it.

use std::sync::Arc;

use super::edit::Edit;
use super::preview::Preview;
use super::{
    AccessHistory, Catalog, Change, Command, Cost, DEFAULT_VHOST, Done, Limit, LimitScope, Logouts, Permission, Policy,
    QueueRecord, Record, Refusal, RemovedBindings, Revision, UserRecord, UserUpdate, Vhost, VhostRecord, VhostUpdate,
};
use crate::Version;

/// What the patterns of all policies in a virtual host may cost together, since each new name meets them all.
const POLICY_COST_MAX: Cost = Cost { steps: 4_000_000, size: 500_000 };

/// The records that a command puts or removes.
#[expect(clippy::large_enum_variant, reason = "one is made for each command, and none is kept")]
enum Plan {
    Nothing,
    /// The old record, if there is one, and the new.
    Put(Option<Record>, Record),
    /// The records to remove, in this order.
    Remove(Vec<Record>),
}

impl Plan {
    fn put<T: Clone>(wrap: fn(T) -> Record, old: Option<&T>, new: T) -> Self {
        Self::Put(old.cloned().map(wrap), wrap(new))
    }

    fn remove<'a, T: Clone + 'a>(wrap: fn(T) -> Record, found: impl IntoIterator<Item = &'a T>) -> Self {
        Self::Remove(found.into_iter().cloned().map(wrap).collect())
    }
}

impl Catalog {
    pub(super) fn preview_administration(&self, command: &Command) -> Preview {
        Ok(match self.plan(command.clone())? {
            Plan::Nothing => Some(Done::Applied),
            Plan::Put(Some(old), new) if old == new => Some(Done::Applied),
            Plan::Remove(records) if records.is_empty() => Some(Done::Absent),
            Plan::Put(..) | Plan::Remove(_) => None,
        })
    }

    fn plan(&self, command: Command) -> Result<Plan, Refusal> {
        Ok(match command {
            Command::PutVhost(update) => self.plan_vhost(update),
            Command::DeleteVhost(name) => match self.vhost(&name).ok() {
                Some(vhost) if vhost.record().protected => return Err(Refusal::ProtectedVhost),
                vhost => Plan::remove(Record::Vhost, vhost.map(Vhost::record)),
            },
            Command::FirstUser(_) if self.has_had_a_user() => Plan::Nothing,
            Command::FirstUser(update) | Command::PutUser(update) => self.plan_user(update),
            Command::DeleteUser(name) => {
                let grants = self.vhosts_of(&name).flat_map(|vhost| {
                    let topics = vhost.topic_permissions_of(&name).cloned().map(Record::TopicPermission);
                    topics.chain(vhost.permission(&name).cloned().map(Record::Permission))
                });
                let logouts = self.logouts.get(&name).cloned().map(Record::Logouts);
                Plan::Remove(grants.chain(logouts).chain(self.user(&name).cloned().map(Record::User)).collect())
            }
            Command::LogOut { user, login } => {
                let old = self.logouts.get(&self.known_user(&user)?.name);
                Plan::put(Record::Logouts, old, old.cloned().unwrap_or_else(|| Logouts::none(user)).with(login))
            }
            Command::SetLimit { holder, limit, value } => self.plan_limit(&holder, limit, value)?,
            Command::PutPermission(new) => {
                let old = self.vhost(&new.vhost)?.permission(&self.known_user(&new.user)?.name);
                Plan::put(Record::Permission, old, new)
            }
            Command::DeletePermission { user, vhost } => {
                Plan::remove(Record::Permission, self.vhost(&vhost)?.permission(&user))
            }
            Command::PutTopicPermission(new) => {
                let old = self.vhost(&new.vhost)?.topic_permission(&self.known_user(&new.user)?.name, &new.exchange);
                Plan::put(Record::TopicPermission, old, new)
            }
            Command::DeleteTopicPermissions { user, vhost, exchange } => {
                let all = self.vhost(&vhost)?.topic_permissions_of(&user);
                let named = all.filter(|it| exchange.as_ref().is_none_or(|name| *name == it.exchange));
                Plan::remove(Record::TopicPermission, named)
            }
            Command::PutPolicy(new) => self.plan_policy(new)?,
            Command::DeletePolicy { vhost, tier, name } => {
                Plan::remove(Record::Policy, self.vhost(&vhost)?.policy(tier, &name))
            }
            Command::PutGlobalParameter(new) => Plan::put(Record::GlobalParameter, self.parameters.get(&new.name), new),
            Command::DeleteGlobalParameter(name) => Plan::remove(Record::GlobalParameter, self.parameters.get(&name)),
            other => unreachable!("{other:?} is not an operator's command"),
        })
    }

    fn plan_vhost(&self, update: VhostUpdate) -> Plan {
        let old = self.vhost(&update.name).ok().map(Vhost::record);
        let blank = || VhostRecord { since: self.next_revision(), ..VhostRecord::default() };
        Plan::put(Record::Vhost, old, update.applied_to(old.cloned().unwrap_or_else(blank)))
    }

    fn plan_user(&self, update: UserUpdate) -> Plan {
        let old = self.user(&update.name);
        let blank = || UserRecord { since: self.next_revision(), ..UserRecord::default() };
        Plan::put(Record::User, old, update.applied_to(old.cloned().unwrap_or_else(blank)))
    }

    fn plan_policy(&self, new: Policy) -> Result<Plan, Refusal> {
        let vhost = self.vhost(&new.vhost)?;
        let old = vhost.policy(new.tier, &new.name);
        let before = vhost.policy_cost();
        let after = before + new.pattern.cost() - old.map(|old| old.pattern.cost()).unwrap_or_default();
        // Version 1 had no limit. A virtual host that is already above it may make changes that cost no more.
        let is_too_costly =
            after.steps > before.steps.max(POLICY_COST_MAX.steps) || after.size > before.size.max(POLICY_COST_MAX.size);
        if is_too_costly && self.version() >= Version::V2 {
            return Err(Refusal::PoliciesTooCostly);
        }
        Ok(Plan::put(Record::Policy, old, new))
    }

    /// The virtual hosts in which a user has a permission or a topic permission, in order of name.
    pub fn vhosts_of<'a>(&'a self, user: &'a str) -> impl Iterator<Item = &'a Vhost> {
        let grants = self.grants.range((user.to_owned(), String::new())..);
        grants.take_while(move |(other, _)| other == user).map(|(_, vhost)| &*self.vhosts[vhost])
    }

    fn plan_limit(&self, holder: &LimitScope, limit: Limit, value: Option<i64>) -> Result<Plan, Refusal> {
        Ok(match holder {
            LimitScope::Vhost(name) => {
                let old = self.vhost(name)?.record();
                Plan::put(
                    Record::Vhost,
                    Some(old),
                    VhostRecord { limits: old.limits.with(limit, value), ..old.clone() },
                )
            }
            LimitScope::User(name) => {
                let old = self.known_user(name)?;
                Plan::put(Record::User, Some(old), UserRecord { limits: old.limits.with(limit, value), ..old.clone() })
            }
        })
    }

    fn known_user(&self, name: &str) -> Result<&UserRecord, Refusal> {
        self.user(name).ok_or_else(|| Refusal::NoUser(name.to_owned()))
    }

    fn next_revision(&self) -> Revision {
        Revision(self.revision().0 + 1)
    }
}

impl Edit<'_> {
    pub(super) fn administer(&mut self, command: Command) -> Done {
        let first_user = if let Command::FirstUser(user) = &command { Some(user.name.clone()) } else { None };
        let done = match self.catalog.plan(command).expect("the preview has made this plan before") {
            Plan::Nothing => Done::Applied,
            Plan::Put(old, new) => self.put_planned(old, &new),
            Plan::Remove(records) => {
                for record in &records {
                    self.remove_planned(record);
                }
                Done::Applied
            }
        };
        if let Some(user) = first_user.filter(|_| self.catalog.vhosts.contains_key(DEFAULT_VHOST)) {
            self.put(Record::Permission(Permission::full(&user, DEFAULT_VHOST)));
        }
        done
    }

    fn put_planned(&mut self, old: Option<Record>, new: &Record) -> Done {
        let done = if old.is_some() { Done::Applied } else { Done::Created };
        match old {
            Some(old) => self.replace(old, new.clone()),
            None => self.put(new.clone()),
        }
        if let (Record::Vhost(vhost), Done::Created) = (new, done) {
            self.create_standard_exchanges(&vhost.name);
        }
        self.follow_up(new);
        done
    }

    fn remove_planned(&mut self, record: &Record) {
        if let Record::Vhost(vhost) = record {
            self.empty_vhost(&vhost.name);
        }
        self.remove(record.clone());
        self.follow_up(record);
    }

    /// Makes the changes that follow from putting or removing this record.
    fn follow_up(&mut self, record: &Record) {
        match record {
            Record::Policy(policy) => self.review_policy(policy),
            Record::GlobalParameter(_) | Record::Logouts(_) => {}
            _ => {
                let had_user = self.catalog.has_had_a_user() || matches!(record, Record::User(_));
                let new = Record::AccessHistory(AccessHistory { revision: self.catalog.next_revision(), had_user });
                match self.catalog.access_history {
                    Some(old) => self.replace(Record::AccessHistory(old), new),
                    None => self.put(new),
                }
            }
        }
    }

    /// Removes the contents of a virtual host. The indexes of its bindings are not updated, since they are dropped with
    /// it.
    fn empty_vhost(&mut self, name: &str) {
        let vhost = Arc::clone(&self.catalog.vhosts[name]);
        for exchange in vhost.exchanges.values() {
            self.changes.push(Change::RemoveBindings(RemovedBindings::from_exchange(Arc::clone(exchange))));
        }
        if self.catalog.stores_exchange_policies() {
            self.changes.extend(vhost.exchange_policy_records().map(Change::Remove));
        }
        // No queue needs to drain, because its targets are all in the same virtual host.
        while let Some(id) = self.catalog.vhosts[name].queue_ids.get_min() {
            self.remove(Record::Queue(QueueRecord::clone(&self.catalog.queues[id])));
        }
        for record in vhost.contents().chain(self.catalog.reviews.get(name).cloned().map(Record::Review)) {
            self.remove(record);
        }
    }
}
