//! Adds a record to the catalog's indexes, or removes it from them.

use std::sync::Arc;

use super::{Catalog, Record, Vhost};
use crate::Origin;

impl Catalog {
    pub(super) fn insert(&mut self, record: Record) {
        match record {
            Record::Version(version) => self.version = Some(version),
            Record::LastQueueId(id) => self.last_queue_id = Some(id),
            Record::Node(Origin { node, boot }) => {
                self.boots.insert(node, boot);
            }
            Record::Vhost(record) => {
                let vhost = self.vhosts.entry(record.name.clone()).or_default();
                Arc::make_mut(vhost).record = Arc::new(record);
            }
            Record::Exchange(exchange) => self.vhost_mut(&exchange.vhost).add_exchange(exchange),
            Record::Queue(queue) => {
                if !self.queues.contains_key(&queue.id) {
                    self.vhost_mut(&queue.vhost).add_queue(&queue);
                }
                self.exclusive.extend(queue.home.owner().map(|owner| (owner, queue.id)));
                self.placement.add_queue(&queue, self.queues.get(&queue.id).map(Arc::as_ref));
                self.queues.insert(queue.id, Arc::new(queue));
            }
            Record::Binding(binding) => self.vhost_mut(&binding.vhost).link(&binding),
            Record::NodeTable(node_table) => self.placement.node_table = Some(node_table),
            Record::Abandoned(node, id) => {
                self.abandoned.insert(node, id);
            }
            Record::AbandonedQueue(owner, id) => {
                self.abandoned_queues.insert((owner, id));
            }
            Record::Recovery(recovery) => {
                self.recoveries.insert(recovery.old, recovery);
            }
            Record::AccessHistory(access_history) => self.access_history = Some(access_history),
            Record::User(user) => {
                self.users.insert(user.name.clone(), user);
            }
            Record::Logouts(it) => {
                self.logouts.insert(it.user.clone(), it);
            }
            Record::Permission(it) => {
                self.grants.insert((it.user.clone(), it.vhost.clone()));
                self.vhost_mut(&it.vhost).permissions.insert(it.user.clone(), it);
            }
            Record::TopicPermission(it) => {
                self.grants.insert((it.user.clone(), it.vhost.clone()));
                self.vhost_mut(&it.vhost).add_topic_permission(it);
            }
            Record::Policy(policy) => self.vhost_mut(&policy.vhost).add_policy(policy),
            Record::ExchangeRuling { vhost, exchange, effective_policy } => {
                self.vhost_mut(&vhost).set_exchange_policy(&exchange, effective_policy);
            }
            Record::Review(review) => {
                self.reviews.insert(review.vhost.clone(), review);
            }
            Record::GlobalParameter(parameter) => {
                self.parameters.insert(parameter.name.clone(), parameter);
            }
        }
    }

    pub(super) fn remove(&mut self, record: &Record) {
        match record {
            Record::Version(_) => self.version = None,
            Record::LastQueueId(_) => self.last_queue_id = None,
            Record::Node(origin) => {
                self.boots.remove(&origin.node);
            }
            Record::Vhost(vhost) => {
                self.vhosts.remove(&vhost.name);
                self.unswept.remove(&vhost.name);
            }
            Record::Exchange(exchange) => self.vhost_mut(&exchange.vhost).remove_exchange(&exchange.name),
            Record::Queue(queue) => {
                self.vhost_mut(&queue.vhost).remove_queue(queue);
                if let Some(owner) = queue.home.owner() {
                    self.exclusive.remove(&(owner, queue.id));
                }
                self.placement.remove_queue(queue);
                self.queues.remove(&queue.id);
            }
            Record::Binding(binding) => self.vhost_mut(&binding.vhost).unlink(binding),
            Record::NodeTable(_) => self.placement.node_table = None,
            Record::Abandoned(node, _) => {
                self.abandoned.remove(node);
            }
            Record::AbandonedQueue(owner, id) => {
                self.abandoned_queues.remove(&(*owner, *id));
            }
            Record::Recovery(recovery) => {
                self.recoveries.remove(&recovery.old);
            }
            Record::AccessHistory(_) => self.access_history = None,
            Record::User(user) => {
                self.users.remove(&user.name);
            }
            Record::Logouts(it) => {
                self.logouts.remove(&it.user);
            }
            Record::Permission(it) => {
                self.vhost_mut(&it.vhost).permissions.remove(&it.user);
                self.remove_grant_if_unused(&it.user, &it.vhost);
            }
            Record::TopicPermission(it) => {
                self.vhost_mut(&it.vhost).remove_topic_permission(it);
                self.remove_grant_if_unused(&it.user, &it.vhost);
            }
            Record::ExchangeRuling { vhost, exchange, .. } => {
                self.vhost_mut(vhost).set_exchange_policy(exchange, Arc::default());
            }
            Record::Review(review) => {
                self.reviews.remove(&review.vhost);
            }
            Record::Policy(policy) => self.vhost_mut(&policy.vhost).remove_policy(policy),
            Record::GlobalParameter(parameter) => {
                self.parameters.remove(&parameter.name);
            }
        }
    }

    fn remove_grant_if_unused(&mut self, user: &str, vhost: &str) {
        if !self.vhosts[vhost].has_grant(user) {
            self.grants.remove(&(user.to_owned(), vhost.to_owned()));
        }
    }

    pub(super) fn vhost_mut(&mut self, name: &str) -> &mut Vhost {
        self.vhosts.get_mut(name).map(Arc::make_mut).expect("a record's virtual host exists")
    }
}
