//! A user who has logged in.

use std::sync::Arc;

use warren_machine::catalog::{Catalog, UserRecord};
use warren_replication::Cluster;

pub(super) const ADMINISTRATOR: &str = "administrator";
const MONITORING: &str = "monitoring";
const IMPERSONATOR: &str = "impersonator";

/// What listings and logs call the operator.
const OPERATOR: &str = "(local operator)";

/// One login of a user. Clones share it.
#[derive(Clone)]
pub struct User(Arc<Login>);

struct Login {
    /// The user's record at the time of the login. Its `since` tells this user from a later one of the same name.
    record: UserRecord,
    /// The operator has no record in the catalog, so `record` is a placeholder.
    is_operator: bool,
    /// Where to look up the user's current record. `None` for the operator.
    cluster: Option<Cluster>,
}

impl User {
    pub(super) fn of(record: UserRecord, cluster: Cluster) -> Self {
        Self(Arc::new(Login { record, is_operator: false, cluster: Some(cluster) }))
    }

    /// The user of a private socket in the data directory, who may do everything in every virtual host.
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

    /// The user name.
    pub fn name(&self) -> &str {
        &self.0.record.name
    }

    /// The user's tags at the time of the login.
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

    /// Whether the user may publish a message whose `user_id` is `claimed`, going by the user's current tags. This may
    /// lock the catalog, so the caller must not hold it.
    pub(in crate::broker) fn may_sign_as(&self, claimed: &[u8]) -> bool {
        let impersonates = |cluster: &Cluster| {
            let catalog = cluster.last_known_catalog();
            self.record(&catalog).is_some_and(|record| record.tags.iter().any(|tag| tag == IMPERSONATOR))
        };
        claimed == self.name().as_bytes() || self.is_operator() || self.0.cluster.as_ref().is_some_and(impersonates)
    }

    /// Whether the user may see what goes on in all virtual hosts, going by the user's current tags.
    pub(super) fn may_monitor(&self, catalog: &Catalog) -> bool {
        let has_tag = |record: &UserRecord| record.tags.iter().any(|tag| tag == ADMINISTRATOR || tag == MONITORING);
        self.is_operator() || self.record(catalog).is_some_and(has_tag)
    }

    /// The user's current record. `None` if the user has been deleted, or is the operator.
    pub(super) fn record<'a>(&self, catalog: &'a Catalog) -> Option<&'a UserRecord> {
        catalog.user(self.name()).filter(|record| !self.is_operator() && record.since == self.0.record.since)
    }

    /// The record that the login was checked against. `None` for the operator.
    pub(super) fn record_at_login(&self) -> Option<&UserRecord> {
        if self.is_operator() { None } else { Some(&self.0.record) }
    }
}
