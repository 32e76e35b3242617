//! Someone who has proved who they are.

use std::sync::Arc;

use warren_machine::catalog::{Catalog, UserRecord};
use warren_replication::Cluster;

pub(super) const ADMINISTRATOR: &str = "administrator";
const IMPERSONATOR: &str = "impersonator";

/// What listings and logs call the operator.
const OPERATOR: &str = "(local operator)";

/// One login. Clones are the same.
#[derive(Clone)]
pub struct User(Arc<Login>);

struct Login {
    /// As it was at the login. Its `since` tells them from a later user of their name.
    record: UserRecord,
    /// The operator's record is made up.
    is_operator: bool,
    /// Where their record is kept.
    cluster: Option<Cluster>,
}

impl User {
    pub(super) fn of(record: UserRecord, cluster: Cluster) -> Self {
        Self(Arc::new(Login { record, is_operator: false, cluster: Some(cluster) }))
    }

    /// Whoever comes by a private socket. They may do everything, in every virtual host.
    pub fn operator() -> Self {
        let record =
            UserRecord { name: OPERATOR.to_owned(), tags: vec![ADMINISTRATOR.to_owned()], ..UserRecord::default() };
        Self(Arc::new(Login { record, is_operator: true, cluster: None }))
    }

    #[cfg(test)]
    pub(crate) fn named(name: &str) -> Self {
        let record = UserRecord { name: name.to_owned(), ..UserRecord::default() };
        Self(Arc::new(Login { record, is_operator: false, cluster: None }))
    }

    /// What they logged in as.
    pub fn name(&self) -> &str {
        &self.0.record.name
    }

    /// As they were at the login.
    pub fn tags(&self) -> &[String] {
        &self.0.record.tags
    }

    /// Whether [`Self::tags`] has this one.
    pub fn has_tag(&self, tag: &str) -> bool {
        self.0.record.tags.iter().any(|held| held == tag)
    }

    /// Whether this is [`Self::operator`].
    pub fn is_operator(&self) -> bool {
        self.0.is_operator
    }

    /// Whether a message of theirs may say that it is from `claimed`, by their tags as they are now. It may take the
    /// catalog: do not hold that.
    pub(in crate::broker) fn may_sign_as(&self, claimed: &[u8]) -> bool {
        let impersonates = |cluster: &Cluster| {
            let catalog = cluster.last_known_catalog();
            self.record(&catalog).is_some_and(|record| record.tags.iter().any(|tag| tag == IMPERSONATOR))
        };
        claimed == self.name().as_bytes() || self.is_operator() || self.0.cluster.as_ref().is_some_and(impersonates)
    }

    /// Their record, unless it has been deleted or they are the operator.
    pub(super) fn record<'a>(&self, catalog: &'a Catalog) -> Option<&'a UserRecord> {
        catalog.user(self.name()).filter(|record| !self.is_operator() && record.since == self.0.record.since)
    }

    /// The record that they logged in against, unless they are the operator.
    pub(super) fn record_at_login(&self) -> Option<&UserRecord> {
        (!self.is_operator()).then_some(&self.0.record)
    }
}
