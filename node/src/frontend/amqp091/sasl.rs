//! The ways in which a client proves who it is.

use tracing::warn;
use warren_proto::amqp091::{Table, Value};

use super::error::AmqpError;
use crate::broker::{Broker, LoginError, User};
use crate::net::Peer;

/// The mechanisms to offer in `connection.start`.
pub(super) fn mechanisms(peer: &Peer) -> &'static str {
    if peer.certificate().is_some() { "PLAIN AMQPLAIN EXTERNAL" } else { "PLAIN AMQPLAIN" }
}

/// The log says why a login was refused. The client is told only that it was.
pub(super) async fn log_in(broker: &Broker, mechanism: &str, response: &[u8], peer: &Peer) -> Result<User, AmqpError> {
    let login = match mechanism {
        "PLAIN" => by_password(broker, plain(response), peer).await,
        "AMQPLAIN" => by_password(broker, amqplain(response), peer).await,
        "EXTERNAL" if peer.certificate().is_some() => broker.log_in_by_certificate(peer),
        _ => return Err(AmqpError::UnknownMechanism(mechanism.to_owned())),
    };
    login.map_err(|error| match error {
        LoginError::Refused | LoginError::NotLoopback => AmqpError::LoginRefused(mechanism.to_owned()),
        // Clients take a refusal as final, and these are worth another try.
        LoginError::Busy | LoginError::Unavailable => AmqpError::LoginUnchecked(error),
    })
}

async fn by_password(broker: &Broker, credentials: Option<(&[u8], &[u8])>, peer: &Peer) -> Result<User, LoginError> {
    let Some((name, password)) = credentials else {
        warn!("login refused: the response holds no name and password");
        return Err(LoginError::Refused);
    };
    broker.log_in(name, password, peer).await
}

/// RFC 4616: an identity to act as, which is ignored, a name and a password, with a NUL between each.
fn plain(response: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut parts = response.splitn(3, |&byte| byte == 0).skip(1);
    parts.next().zip(parts.next())
}

/// A field table without its length.
fn amqplain(response: &[u8]) -> Option<(&[u8], &[u8])> {
    let table = Table::parse(response).ok()?;
    match (table.get("LOGIN")?, table.get("PASSWORD")?) {
        (Value::Text(name) | Value::Bytes(name), Value::Text(password) | Value::Bytes(password)) => {
            Some((name, password))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_mechanisms_yield_a_name_and_a_password() {
        let credentials = Some((b"me".as_slice(), b"pw".as_slice()));
        assert_eq!(plain(b"\0me\0pw"), credentials);
        assert_eq!(plain(b"admin\0me\0pw"), credentials);
        assert_eq!(plain(b"me\0pw"), None);
        assert_eq!(amqplain(b"\x05LOGINS\0\0\0\x02me\x08PASSWORDS\0\0\0\x02pw"), credentials);
        assert_eq!(amqplain(b"\x05LOGINx\0\0\0\x02me\x08PASSWORDx\0\0\0\x02pw"), credentials);
        assert_eq!(amqplain(b"\x05LOGINS\0\0\0\x02me"), None);
    }
}
