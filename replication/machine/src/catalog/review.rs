//! Updates the effective policies of queues and exchanges, with a bounded amount of pattern matching in each entry.
//!
//! A changed policy is matched against every name in its virtual host, and a new name against every policy. When an
//! entry's [`Budget`] runs out, the remaining names are recorded as a [`Review`]. The catalog's leader then proposes
//! [`Command::ContinueReview`](super::Command) until none is left, and the client that caused the review is answered
//! after that.
//!
//! The budget counts what each pattern could cost at worst, not time, so all replicas stop at the same name. Version 1
//! has no budget.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::edit::Edit;
use super::policy::{DEAD_LETTER_EXCHANGE, Subject};
use super::{Catalog, Change, EffectivePolicy, Policy, QueueRecord, Record, Vhost};
use crate::{QueueId, Version};

/// The budget of one entry. A step takes a few tens of nanoseconds at worst, and mostly far less.
const ENTRY_STEPS: u64 = 2_500_000;
/// The cost of visiting a name.
const NAME_STEPS: u64 = 20;
/// The cost of changing the effective policy of a queue or an exchange.
const UPDATE_STEPS: u64 = 1000;
/// The cost of compiling a pattern, for each unit of its size.
const COMPILE_STEPS: u64 = 100;

/// The queues and exchanges of a virtual host whose effective policies may be out of date.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Review {
    pub(super) vhost: String,
    /// The queues with this id or a higher one.
    queues_from: Option<QueueId>,
    /// The exchanges from this name on.
    exchanges_from: Option<String>,
}

impl Review {
    fn is_over(&self) -> bool {
        self.queues_from.is_none() && self.exchanges_from.is_none()
    }
}

/// How much matching the commands of one entry may still do.
#[derive(Debug)]
pub struct Budget {
    steps: u64,
    postponed: BTreeSet<String>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { steps: ENTRY_STEPS, postponed: BTreeSet::new() }
    }
}

impl Budget {
    /// The virtual hosts in which commands have left work to a review since the last call.
    pub fn take_postponed(&mut self) -> Vec<String> {
        std::mem::take(&mut self.postponed).into_iter().collect()
    }

    /// Returns whether the work may be done. The last piece of work may overdraw the budget.
    fn spend(&mut self, version: Version, steps: u64) -> bool {
        let is_allowed = self.steps > 0 || version < Version::V2;
        self.steps = self.steps.saturating_sub(steps);
        is_allowed
    }
}

impl Catalog {
    /// Whether some effective policies in a virtual host may be out of date.
    pub fn is_under_review(&self, vhost: &str) -> bool {
        self.reviews.contains_key(vhost)
    }

    /// The virtual host under review whose turn comes after `last`.
    pub fn next_review(&self, last: &str) -> Option<&str> {
        let later = self.reviews.range::<_, str>((Bound::Excluded(last), Bound::Unbounded)).map(|(vhost, _)| vhost);
        later.chain(self.reviews.keys()).next().map(String::as_str)
    }
}

/// One walk over the names of a virtual host.
struct Pass<'a> {
    vhost: &'a Vhost,
    /// The only policy that has changed, if that is known. A name that it does not affect then costs only one match.
    changed: Option<&'a Policy>,
    version: Version,
    budget: &'a mut Budget,
    /// The last effective policy that was assigned. Consecutive names mostly get an equal one, and share its memory.
    last: Arc<EffectivePolicy>,
}

struct BudgetSpent;

impl Pass<'_> {
    /// The effective policy that a name should have, or `None` if that is `current`.
    fn changed_policy(
        &mut self,
        subject: Subject,
        name: &str,
        current: &EffectivePolicy,
    ) -> Result<Option<Arc<EffectivePolicy>>, BudgetSpent> {
        let steps_for_all = self.vhost.policy_cost().steps;
        let steps = self.changed.map_or(steps_for_all, |policy| policy.pattern.cost().steps);
        if !self.budget.spend(self.version, NAME_STEPS + steps) {
            return Err(BudgetSpent);
        }
        if let Some(policy) = self.changed {
            if !current.depends_on(policy, subject, name) {
                return Ok(None);
            }
            self.budget.spend(self.version, steps_for_all);
        }
        let effective_policy = self.vhost.effective_policy_for(subject, name);
        if effective_policy == *current {
            return Ok(None);
        }
        self.budget.spend(self.version, UPDATE_STEPS);
        if effective_policy != *self.last {
            self.last = Arc::new(effective_policy);
        }
        Ok(Some(Arc::clone(&self.last)))
    }
}

impl Edit<'_> {
    /// Updates the effective policies after a policy has been added, changed or removed.
    pub(super) fn review_policy(&mut self, policy: &Policy) {
        let is_only_change = !self.catalog.is_under_review(&policy.vhost);
        let mut review = Review {
            vhost: policy.vhost.clone(),
            queues_from: Some(QueueId::default()),
            exchanges_from: Some(String::new()),
        };
        if self.budget.spend(self.catalog.version(), COMPILE_STEPS * policy.pattern.cost().size) {
            self.advance(&mut review, is_only_change.then_some(policy));
        }
        self.store_review(review);
    }

    /// Uses a fresh budget, so that other commands in the same entry cannot starve the review.
    pub(super) fn continue_review(&mut self, vhost: &str) {
        let mut review = self.catalog.reviews[vhost].clone();
        let mut edit = Edit { catalog: self.catalog, changes: self.changes, budget: &mut Budget::default() };
        edit.advance(&mut review, None);
        edit.store_review(review);
    }

    /// Gives a new queue its effective policy, or leaves that to a review if the budget is spent.
    pub(super) fn apply_policies_to_new_queue(&mut self, queue: QueueRecord) -> QueueRecord {
        if let Some(effective_policy) =
            self.policy_for_new_name(&queue.vhost, Subject::Queue(queue.queue_type()), &queue.name)
        {
            return queue.with_policy(Arc::new(effective_policy));
        }
        let mut review = self.review_of(&queue.vhost);
        review.queues_from.get_or_insert(queue.id);
        self.store_review(review);
        queue
    }

    /// Gives a new exchange its effective policy, or leaves that to a review if the budget is spent.
    pub(super) fn apply_policies_to_new_exchange(&mut self, vhost: &str, name: &str) {
        if let Some(effective_policy) = self.policy_for_new_name(vhost, Subject::Exchange, name) {
            return self.set_exchange_policy(vhost, name, Arc::new(effective_policy));
        }
        let mut review = self.review_of(vhost);
        if review.exchanges_from.as_deref().is_none_or(|first| name < first) {
            review.exchanges_from = Some(name.to_owned());
        }
        self.store_review(review);
    }

    pub(super) fn set_exchange_policy(&mut self, vhost: &str, name: &str, effective_policy: Arc<EffectivePolicy>) {
        if self.catalog.stores_exchange_policies() {
            let exchange = &self.catalog.vhosts[vhost].exchanges[name];
            self.changes
                .extend(Record::of_exchange_policy(&exchange.record, &exchange.effective_policy).map(Change::Remove));
            self.changes.extend(Record::of_exchange_policy(&exchange.record, &effective_policy).map(Change::Put));
        }
        self.catalog.vhost_mut(vhost).set_exchange_policy(name, effective_policy);
    }

    /// The effective policy for a new name, unless the budget is spent.
    fn policy_for_new_name(&mut self, vhost: &str, subject: Subject, name: &str) -> Option<EffectivePolicy> {
        let vhost = &self.catalog.vhosts[vhost];
        let steps = vhost.policy_cost().steps;
        if steps > 0 && !self.budget.spend(self.catalog.version(), steps) {
            return None;
        }
        Some(vhost.effective_policy_for(subject, name))
    }

    fn review_of(&self, vhost: &str) -> Review {
        let empty = || Review { vhost: vhost.to_owned(), queues_from: None, exchanges_from: None };
        self.catalog.reviews.get(vhost).cloned().unwrap_or_else(empty)
    }

    fn store_review(&mut self, review: Review) {
        if let Some(earlier) = self.catalog.reviews.get(&review.vhost) {
            self.remove(Record::Review(earlier.clone()));
        }
        if !review.is_over() {
            if !self.budget.postponed.contains(&review.vhost) {
                self.budget.postponed.insert(review.vhost.clone());
            }
            self.put(Record::Review(review));
        }
    }

    /// Updates effective policies until the review is over or the budget is spent.
    fn advance(&mut self, review: &mut Review, changed: Option<&Policy>) {
        let vhost = &self.catalog.vhosts[&review.vhost];
        let mut pass =
            Pass { vhost, changed, version: self.catalog.version(), budget: self.budget, last: Arc::default() };

        let mut exchanges = Vec::new();
        if let Some(first) = review.exchanges_from.take() {
            for (name, exchange) in vhost.exchanges.range(first..) {
                let Ok(effective_policy) = pass.changed_policy(Subject::Exchange, name, &exchange.effective_policy)
                else {
                    review.exchanges_from = Some(name.clone());
                    break;
                };
                exchanges.extend(effective_policy.map(|effective_policy| (name.clone(), effective_policy)));
            }
        }

        let mut queues = Vec::new();
        if let Some(first) = review.queues_from.take() {
            for queue in vhost.queue_ids.range(first..).map(|id| &self.catalog.queues[id]) {
                if !queue.is_visible() {
                    continue;
                }
                let Ok(effective_policy) =
                    pass.changed_policy(Subject::Queue(queue.queue_type()), &queue.name, &queue.effective_policy)
                else {
                    review.queues_from = Some(queue.id);
                    break;
                };
                queues.extend(effective_policy.map(|effective_policy| (QueueRecord::clone(queue), effective_policy)));
            }
        }

        for (name, effective_policy) in exchanges {
            self.set_exchange_policy(&review.vhost, &name, effective_policy);
        }
        for (queue, effective_policy) in queues {
            self.replace(Record::Queue(queue.clone()), Record::Queue(queue.with_policy(effective_policy)));
        }
    }
}

impl QueueRecord {
    /// The record with another effective policy, and with a new revision if that changes the queue's settings.
    fn with_policy(mut self, effective_policy: Arc<EffectivePolicy>) -> Self {
        if effective_policy.queue_settings().ne(self.effective_policy.queue_settings()) {
            self.settings_revision += 1;
        }
        if effective_policy.definition.contains_key(DEAD_LETTER_EXCHANGE) {
            self.expects_hand_offs = true;
        }
        self.effective_policy = effective_policy;
        self
    }
}
