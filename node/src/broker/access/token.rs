//! Login tokens for the console. A token replaces the password for a limited time, on every node.
//!
//! A token is signed and not stored, so a node without a quorum can issue and check one. The signature covers the
//! user's record, so deleting the user or changing the password invalidates the token. Only a logout is written to the
//! catalog.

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

/// How long a token is valid.
pub const TOKEN_LIFETIME: Duration = Duration::from_hours(12);

/// Signed along with each token, to tell these signatures from anything else that is derived from the cluster secret.
const PURPOSE: &str = "warren ticket 1";

/// The key that signs tokens.
pub struct TokenKey(Hmac<Sha256>);

#[derive(Serialize, Deserialize)]
struct Token {
    user: String,
    id: LoginId,
    signature: Vec<u8>,
}

impl TokenKey {
    /// Uses the cluster secret as the key. A single node has no secret and uses a random key, so its tokens do not
    /// survive a restart.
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
    /// Issues a token, as URL-safe text, to a user who has just given their password. The operator gets none.
    ///
    /// The signature covers the record that the password was checked against, not a later version of it.
    pub fn issue_token(&self, key: &TokenKey, user: &User) -> Option<String> {
        let id = LoginId { expires: Timestamp(self.cluster.now().0 + millis(TOKEN_LIFETIME)), nonce: rand::random() };
        let signature = key.sign(user.record_at_login()?, id).finalize().into_bytes().to_vec();
        let token = Token { user: user.name().to_owned(), id, signature };
        Some(BASE64_URL_SAFE_NO_PAD.encode(postcard::to_stdvec(&token).expect("a token can be encoded")))
    }

    /// Logs in the user of a token, with the tags that the user has now.
    pub fn log_in_by_token(&self, key: &TokenKey, token: &str, peer: &Peer) -> Result<User, LoginError> {
        let (record, _) = self.check_token(key, token).ok_or(LoginError::Refused)?;
        self.finish_login(record.name.clone().as_bytes(), Ok(record), peer)
    }

    /// Invalidates a token on every node. An invalid token is ignored.
    pub async fn revoke_token(&self, key: &TokenKey, token: &str) -> Result<(), Error> {
        let Some((record, login)) = self.check_token(key, token) else { return Ok(()) };
        self.administer(&record.name, Command::LogOut { user: record.name.clone(), login }).await.map(drop)
    }

    /// The token's user and login, if the token is correctly signed, has not expired, and has not been revoked.
    fn check_token(&self, key: &TokenKey, token: &str) -> Option<(UserRecord, LoginId)> {
        let Token { user, id, signature } = postcard::from_bytes(&BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
        let now = self.cluster.now();
        let catalog = self.cluster.last_known_catalog();
        let record = catalog.user(&user)?;
        key.sign(record, id).verify_slice(&signature).ok()?;
        if now >= id.expires || catalog.has_logged_out(&user, id) {
            return None;
        }
        Some((record.clone(), id))
    }
}
