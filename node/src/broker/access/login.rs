//! Logs in a [`User`] by password or by certificate, and creates a new cluster's first user.

use parking_lot::Mutex;
use serde::Deserialize;
use tracing::{info, warn};
use warren_machine::catalog::{Command, Done, PasswordHash, UserRecord, UserUpdate};

use super::hashes::{self, Hashing};
use super::password_check::{Busy, PasswordChecker};
use super::user::{ADMINISTRATOR, User};
use crate::broker::error_text::lossy;
use crate::broker::{Broker, BrokerEvent, Error, SYSTEM_USER};
use crate::net::Peer;

/// The name and the password of a new cluster's first user, unless the settings give others.
pub const GUEST: &str = "guest";

/// How many bytes of a refused user name are logged.
const LOGGED_NAME_BYTES_MAX: usize = 255;

/// A node's settings for logins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoginRules {
    /// How new passwords are stored.
    pub hashing: Hashing,
    /// Who may log in only from this machine.
    pub loopback_users: Vec<String>,
    /// Which name in a client's certificate is taken as the user name.
    pub certificate_name: CertificateName,
}

/// Which name in a client's certificate is its user's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CertificateName {
    /// The whole subject, such as CN=orders,O=Example
    #[default]
    DistinguishedName,
    /// The subject's CN alone
    CommonName,
}

/// Why a login failed. Each text may be shown to the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's text says what it means")]
pub enum LoginError {
    #[error("unknown user or wrong password")]
    Refused,
    #[error("this user may log in only from the node's own machine")]
    NotLoopback,
    #[error("too many logins are waiting for their passwords to be checked; try again")]
    Busy,
    #[error("this node is out of touch with a majority of the nodes, and does not know this login")]
    Unavailable,
}

/// A node's state for logins: its settings, and the password checker.
pub(in crate::broker) struct Logins {
    rules: LoginRules,
    passwords: PasswordChecker,
    /// Held while a connection or channel is registered and counted, if a limit applies to it.
    pub(super) limit_check: Mutex<()>,
}

impl Logins {
    pub(in crate::broker) fn new(rules: LoginRules) -> Self {
        Self { rules, passwords: PasswordChecker::new(), limit_check: Mutex::default() }
    }
}

impl Broker {
    /// Checks a name and a password, and logs a failure. Repeating a login is cheap, because results are cached.
    ///
    /// A node without a quorum uses its last known catalog, so that an operator can log in to see what is wrong.
    pub async fn log_in(&self, name: &[u8], password: &[u8], peer: &Peer) -> Result<User, LoginError> {
        if peer.is_operator() {
            return Ok(User::operator());
        }
        let (record, refusal) = self.find_user(name);
        let stored = record.as_ref().and_then(|record| record.password.as_ref());
        let authenticated = match self.logins.passwords.check(peer.address.ip(), name, password, stored).await {
            Ok(right) => record.filter(|_| right).ok_or(refusal),
            Err(Busy) => Err(LoginError::Busy),
        };
        let logged_in = self.finish_login(name, authenticated, peer);
        if logged_in.is_err() {
            self.announce(SYSTEM_USER, BrokerEvent::login(false, &logged_name(name)));
        }
        logged_in
    }

    /// Logs in the user whom the peer's certificate names.
    pub fn log_in_by_certificate(&self, peer: &Peer) -> Result<User, LoginError> {
        let name = peer.certificate().and_then(|certificate| match self.logins.rules.certificate_name {
            CertificateName::DistinguishedName => Some(&certificate.subject),
            CertificateName::CommonName => certificate.common_name.as_ref(),
        });
        let Some(name) = name.map(String::as_bytes) else {
            return self.finish_login(b"", Err(LoginError::Refused), peer);
        };
        let (record, refusal) = self.find_user(name);
        self.finish_login(name, record.ok_or(refusal), peer)
    }

    /// Hashes a new password with the configured algorithm.
    pub async fn hash_password(&self, password: &str) -> PasswordHash {
        let hashing = self.logins.rules.hashing;
        let password = password.to_owned();
        self.logins.passwords.run(move || hashing.hash(password.as_bytes())).await
    }

    /// Whether `password` matches `stored`. This serves administrators' requests, so it is neither throttled nor
    /// cached.
    pub async fn password_matches(&self, stored: &PasswordHash, password: &str) -> bool {
        let stored = stored.clone();
        let password = password.to_owned();
        self.logins.passwords.run(move || hashes::matches(&stored, password.as_bytes())).await
    }

    /// Creates an administrator with every right in `/`, unless the cluster has ever had a user. Waits for a quorum,
    /// with no time limit.
    pub async fn create_first_user(&self, name: &str, password: &str) -> Result<(), Error> {
        if self.cluster.last_known_catalog().has_had_a_user() {
            if name != GUEST && self.cluster.last_known_catalog().user(name).is_none() {
                warn!(user = name, "the default user is not created, because the cluster is not new");
            }
            return Ok(());
        }
        // The default password is public, so a slow hash of it would cost time and memory and protect nothing.
        let hash =
            if password == GUEST { Hashing::Sha256.hash(GUEST.as_bytes()) } else { self.hash_password(password).await };
        let tags = Some(vec![ADMINISTRATOR.to_owned()]);
        let user = UserUpdate { name: name.to_owned(), password: Some(Some(hash)), tags };
        let outcome = loop {
            if let Ok(outcome) = self.cluster.change(Command::FirstUser(user.clone())).await {
                break outcome;
            }
        };
        if outcome.map_err(|refusal| Error::from_catalog("/", refusal))? == Done::Created {
            info!(user = name, "created the cluster's first user");
        }
        Ok(())
    }

    /// The user of this name, and the error to give if the login fails. A node whose catalog may be stale reports
    /// itself unavailable, since it may not know a new user or password.
    fn find_user(&self, name: &[u8]) -> (Option<UserRecord>, LoginError) {
        let is_current = self.cluster.catalog().is_some_and(|catalog| catalog.has_had_a_user());
        let refusal = if is_current { LoginError::Refused } else { LoginError::Unavailable };
        let catalog = self.cluster.last_known_catalog();
        (str::from_utf8(name).ok().and_then(|name| catalog.user(name)).cloned(), refusal)
    }

    /// The last step of every login: applies the loopback rule, and logs a refusal.
    pub(super) fn finish_login(
        &self,
        name: &[u8],
        authenticated: Result<UserRecord, LoginError>,
        peer: &Peer,
    ) -> Result<User, LoginError> {
        let error = match authenticated {
            Ok(record) if peer.is_loopback() || !self.logins.rules.loopback_users.contains(&record.name) => {
                return Ok(User::of(record, self.cluster.clone()));
            }
            Ok(_) => LoginError::NotLoopback,
            Err(error) => error,
        };
        warn!(user = logged_name(name), from = %peer, "login refused: {error}");
        Err(error)
    }
}

fn logged_name(name: &[u8]) -> String {
    lossy(&name[..name.len().min(LOGGED_NAME_BYTES_MAX)])
}
