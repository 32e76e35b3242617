//! Someone who has proved who they are.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use warren_machine::catalog::{Catalog, Revision, UserRecord};

pub(super) const ADMINISTRATOR: &str = "administrator";
const IMPERSONATOR: &str = "impersonator";

/// What listings and logs call the operator.
const OPERATOR: &str = "(local operator)";

/// One login. Clones are the same.
#[derive(Clone, Debug)]
pub struct User(Arc<Login>);

#[derive(Debug)]
struct Login {
    name: String,
    tags: Vec<String>,
    /// Tells them from a later user of their name. The operator has no record.
    since: Option<Revision>,
    /// The one tag that matters after the login, and so is kept current.
    impersonates: AtomicBool,
}

impl User {
    pub(super) fn of(record: &UserRecord) -> Self {
        Self::new(record.name.clone(), record.tags.clone(), Some(record.since))
    }

    /// Whoever comes by a private socket. They may do everything, in every virtual host.
    pub fn operator() -> Self {
        Self::new(OPERATOR.to_owned(), vec![ADMINISTRATOR.to_owned(), IMPERSONATOR.to_owned()], None)
    }

    #[cfg(test)]
    pub(crate) fn named(name: &str) -> Self {
        Self::of(&UserRecord { name: name.to_owned(), ..UserRecord::default() })
    }

    fn new(name: String, tags: Vec<String>, since: Option<Revision>) -> Self {
        let impersonates = tags.iter().any(|tag| tag == IMPERSONATOR).into();
        Self(Arc::new(Login { name, tags, since, impersonates }))
    }

    /// What they logged in as.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// As they were at the login.
    pub fn tags(&self) -> &[String] {
        &self.0.tags
    }

    /// Whether [`Self::tags`] has this one.
    pub fn has_tag(&self, tag: &str) -> bool {
        self.0.tags.iter().any(|held| held == tag)
    }

    /// Whether this is [`Self::operator`].
    pub fn is_operator(&self) -> bool {
        self.0.since.is_none()
    }

    /// Whether a message of theirs may say that it is from `claimed`.
    pub(in crate::broker) fn may_sign_as(&self, claimed: &[u8]) -> bool {
        claimed == self.name().as_bytes() || self.0.impersonates.load(Ordering::Relaxed)
    }

    /// Their record, unless it has been deleted or they are the operator.
    pub(super) fn record<'a>(&self, catalog: &'a Catalog) -> Option<&'a UserRecord> {
        catalog.user(self.name()).filter(|record| Some(record.since) == self.0.since)
    }

    pub(super) fn refresh(&self, record: &UserRecord) {
        self.0.impersonates.store(record.tags.iter().any(|tag| tag == IMPERSONATOR), Ordering::Relaxed);
    }
}
