//! From a password or a certificate to a [`User`].

use parking_lot::Mutex;
use serde::Deserialize;
use tracing::{info, warn};
use warren_machine::catalog::{Command, Done, PasswordHash, UserRecord, UserUpdate};

use super::hashes::{self, Hashing};
use super::password_check::{Busy, PasswordChecker};
use super::user::{ADMINISTRATOR, User};
use crate::broker::error_text::lossy;
use crate::broker::{Broker, Error};
use crate::net::Peer;

/// The name and the password of a new cluster's user, unless it is told otherwise.
pub const GUEST: &str = "guest";

/// How much of a name that was refused is logged.
const LOGGED_NAME_BYTES_MAX: usize = 255;

/// What a node's operator may decide about logins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoginRules {
    /// For new passwords.
    pub hashing: Hashing,
    /// Who may log in only from this machine.
    pub loopback_users: Vec<String>,
    /// For logins by certificate.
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

/// Why a login fails. Each text is fit for the client.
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

/// What a node keeps for logins.
pub(in crate::broker) struct Logins {
    rules: LoginRules,
    passwords: PasswordChecker,
    /// Held from entering a newcomer in the books to counting it, where there is a limit.
    pub(super) limit_check: Mutex<()>,
}

impl Logins {
    pub(in crate::broker) fn new(rules: LoginRules) -> Self {
        Self { rules, passwords: PasswordChecker::new(), limit_check: Mutex::default() }
    }
}

impl Broker {
    /// Checks a name and a password, and logs a failure. To repeat a login is cheap.
    ///
    /// A node without a quorum goes by the users that it last knew, so that it can be asked what is wrong with it.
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
        self.finish_login(name, authenticated, peer)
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

    /// A password as it is to be stored.
    pub async fn hash_password(&self, password: &str) -> PasswordHash {
        let (hashing, password) = (self.logins.rules.hashing, password.to_owned());
        self.logins.passwords.run(move || hashing.hash(password.as_bytes())).await
    }

    /// Whether a hash is of this password. This is for administrators' requests: it is neither slowed nor remembered.
    pub async fn password_matches(&self, stored: &PasswordHash, password: &str) -> bool {
        let (stored, password) = (stored.clone(), password.to_owned());
        self.logins.passwords.run(move || hashes::matches(&stored, password.as_bytes())).await
    }

    /// Gives the cluster an administrator with every right in `/`, unless it has ever had a user. It waits for a
    /// quorum, however long that takes.
    pub async fn create_first_user(&self, name: &str, password: &str) -> Result<(), Error> {
        if self.cluster.last_known_catalog().has_had_a_user() {
            if name != GUEST && self.cluster.last_known_catalog().user(name).is_none() {
                warn!(user = name, "the default user is not created, because the cluster is not new");
            }
            return Ok(());
        }
        // A slow hash would cost every new node time and memory, and protect nothing.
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

    /// The user of this name, and what to say if the login does not fit.
    fn find_user(&self, name: &[u8]) -> (Option<UserRecord>, LoginError) {
        let is_current = self.cluster.catalog().is_some_and(|catalog| catalog.has_had_a_user());
        let refusal = if is_current { LoginError::Refused } else { LoginError::Unavailable };
        let catalog = self.cluster.last_known_catalog();
        (str::from_utf8(name).ok().and_then(|name| catalog.user(name)).cloned(), refusal)
    }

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
        let user = lossy(&name[..name.len().min(LOGGED_NAME_BYTES_MAX)]);
        warn!(user, from = %peer, "login refused: {error}");
        Err(error)
    }
}
