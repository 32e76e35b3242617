//! Keeps a policy from sending messages where its author could not send them with a binding.
//!
//! Like a binding, a policy is checked when it is set. It also applies to whatever is declared later, so the check is
//! about every name that its pattern can match.

use tokio::task::spawn_blocking;
use warren_machine::Value;
use warren_machine::catalog::{ALTERNATE_EXCHANGE, Catalog, Inclusion, Pattern, Policy, Resource, Right};

use super::user::ADMINISTRATOR;
use super::{Authorizer, Denial, User};
use crate::broker::error_text::lossy;
use crate::broker::{Broker, Error};

/// The policy keys whose value is an exchange that messages are sent to.
const EXCHANGE_KEYS: [&str; 2] = ["dead-letter-exchange", ALTERNATE_EXCHANGE];
/// This key alone redirects the dead letters of a queue that was declared with an exchange for them.
const ROUTING_KEY: &str = "dead-letter-routing-key";
/// An alternate exchange can get a message with any routing key, as a binding with this key does.
const ANY_TOPIC: &[u8] = b"#";

impl Broker {
    /// Fails if the policy could redirect messages that the user may not read, or redirect them to an exchange that the
    /// user may not write to. Administrators are not checked, since they can grant themselves any permission.
    pub async fn authorize_policy(&self, user: &User, policy: &Policy) -> Result<(), Error> {
        let mut keys = EXCHANGE_KEYS.into_iter().chain([ROUTING_KEY]);
        let Some(key) = keys.find(|&key| policy.definition.contains_key(key)) else { return Ok(()) };
        if user.is_operator() || user.has_tag(ADMINISTRATOR) {
            return Ok(());
        }
        let (readable, restricted) = check_exchanges(&self.snapshot().await?, user, policy)?;

        let pattern = policy.pattern.clone();
        let Ok(problem) = spawn_blocking(move || find_unreadable(&pattern, &readable, &restricted)).await else {
            return std::future::pending().await; // The process is ending.
        };
        match problem {
            Some(problem) => Err(Denial::Policy { key, user: user.name().to_owned(), problem }.into()),
            None => Ok(()),
        }
    }
}

/// Checks the right to write to the exchanges that the policy names.
///
/// Returns the user's read pattern. If the policy sets an alternate exchange, also returns the exchanges on which a
/// topic permission hides some routing keys from the user.
fn check_exchanges(catalog: &Catalog, user: &User, policy: &Policy) -> Result<(Pattern, Vec<String>), Error> {
    let authorizer = Authorizer::grant(catalog, user.clone(), &policy.vhost)?;
    for key in EXCHANGE_KEYS {
        if let Some(exchange) = policy.definition.get(key).and_then(Value::as_str) {
            authorizer.check(catalog, Right::Write, &Resource::Exchange(exchange.to_owned()))?;
        }
    }
    let vhost = authorizer.vhost_in(catalog)?;
    let permission = vhost.permission(user.name()).expect("the user has been let into the virtual host");
    let mut restricted = Vec::new();
    if policy.definition.contains_key(ALTERNATE_EXCHANGE) {
        let restrictions = vhost.topic_permissions_of(user.name()).filter(|it| !it.allows(Right::Read, ANY_TOPIC));
        restricted.extend(restrictions.map(|it| it.exchange.clone()));
    }
    Ok((permission.read.clone(), restricted))
}

/// Explains why `pattern` can match a name that the user may not read. `None` if every match is readable.
fn find_unreadable(pattern: &Pattern, readable: &Pattern, restricted: &[String]) -> Option<String> {
    // As a permission, the empty pattern matches nothing.
    if readable.as_str().is_empty() {
        return Some("the user may read nothing".to_owned());
    }
    if let Some(exchange) = restricted.iter().find(|exchange| pattern.matches(exchange)) {
        return Some(format!("the pattern matches exchange '{exchange}', where the user may not read every topic"));
    }
    match readable.includes(pattern) {
        Inclusion::Holds => None,
        Inclusion::Counterexample(name) => {
            Some(format!("the pattern matches names that the user may not read, such as '{}'", lossy(&name)))
        }
        Inclusion::Undecided => Some(format!(
            "the pattern cannot be compared with the user's read permission; use that as the pattern: {}",
            readable.as_str()
        )),
    }
}
