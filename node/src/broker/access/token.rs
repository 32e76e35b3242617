//! Tickets, which stand for a password for a while, on every node.
//!
//! A ticket is signed, not stored, so a node that has no quorum can issue and check one. The signature covers the
//! user's
//! record, so the ticket ends with its user or their password. Only a logout is written to the catalog.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use warren_machine::Timestamp;
use warren_machine::catalog::{Command, LoginId, UserRecord};

use super::{LoginError, User};
use crate::broker::{Broker, Error};
use crate::net::Peer;
use crate::observe::millis;

/// How long a ticket lasts.
pub const TOKEN_LIFETIME: Duration = Duration::from_hours(12);

/// Keeps these signatures apart from anything else that is made with the cluster secret.
const PURPOSE: &str = "warren ticket 1";

/// What tickets are signed with.
pub struct TokenKey(Hmac<Sha256>);

#[derive(Serialize, Deserialize)]
struct Token {
    user: String,
    id: LoginId,
    signature: Vec<u8>,
}

impl TokenKey {
    /// A node that stands alone has no secret. It makes one up, so its tickets end with its process.
    pub fn new(cluster_secret: Option<&str>) -> Self {
        let random: [u8; 32] = rand::random();
        Self(Hmac::new_from_slice(cluster_secret.map_or(&random[..], str::as_bytes)).expect("any length will do"))
    }

    fn sign(&self, user: &UserRecord, id: LoginId) -> Hmac<Sha256> {
        let signed = (PURPOSE, &user.name, user.since, &user.password, id);
        self.0.clone().chain_update(postcard::to_stdvec(&signed).expect("a record can be encoded"))
    }
}

impl Broker {
    /// A ticket for a user who has just given their password, as text that needs no escapes.
    ///
    /// It is signed over the record that the password was checked against, not over a later one.
    pub fn issue_token(&self, key: &TokenKey, user: &User) -> Option<String> {
        let id = LoginId { expires: Timestamp(self.cluster.now().0 + millis(TOKEN_LIFETIME)), nonce: rand::random() };
        let signature = key.sign(user.record_at_login()?, id).finalize().into_bytes().to_vec();
        let token = Token { user: user.name().to_owned(), id, signature };
        Some(BASE64_URL_SAFE_NO_PAD.encode(postcard::to_stdvec(&token).expect("a ticket can be encoded")))
    }

    /// Logs in the user of a ticket, with the tags that they have now.
    pub fn log_in_by_token(&self, key: &TokenKey, token: &str, peer: &Peer) -> Result<User, LoginError> {
        let (record, _) = self.check_token(key, token).ok_or(LoginError::Refused)?;
        self.finish_login(record.name.clone().as_bytes(), Ok(record), peer)
    }

    /// Ends a ticket on every node, if it is in force.
    pub async fn revoke_token(&self, key: &TokenKey, token: &str) -> Result<(), Error> {
        let Some((record, login)) = self.check_token(key, token) else { return Ok(()) };
        self.administer(Command::LogOut { user: record.name, login }).await.map(drop)
    }

    fn check_token(&self, key: &TokenKey, token: &str) -> Option<(UserRecord, LoginId)> {
        let Token { user, id, signature } = postcard::from_bytes(&BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
        let (now, catalog) = (self.cluster.now(), self.cluster.last_known_catalog());
        let record = catalog.user(&user)?;
        key.sign(record, id).verify_slice(&signature).ok()?;
        (now < id.expires && !catalog.has_logged_out(&user, id)).then(|| (record.clone(), id))
    }
}
