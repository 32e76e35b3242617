//! Who may log in.

use std::net::IpAddr;

use subtle::ConstantTimeEq;

const GUEST: &str = "guest";

/// Someone who has proved who they are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    name: String,
}

impl User {
    /// Checks a login. The only user is `guest`, whose password is no secret, and who must therefore be on loopback.
    pub fn log_in(name: &[u8], password: &[u8], from: IpAddr) -> Option<Self> {
        let known = name == GUEST.as_bytes() && bool::from(password.ct_eq(GUEST.as_bytes()));
        (known && from.to_canonical().is_loopback()).then(|| Self { name: GUEST.to_owned() })
    }

    /// What they logged in as.
    pub fn name(&self) -> &str {
        &self.name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_guest_logs_in_and_only_from_loopback() {
        let cases = [
            ("guest", "guest", "127.0.0.1", true),
            ("guest", "guest", "::1", true),
            ("guest", "guest", "::ffff:127.0.0.1", true),
            ("guest", "guest", "192.0.2.1", false),
            ("guest", "guess", "127.0.0.1", false),
            ("guest", "", "127.0.0.1", false),
            ("admin", "guest", "127.0.0.1", false),
        ];
        for (name, password, from, expected) in cases {
            let user = User::log_in(name.as_bytes(), password.as_bytes(), from.parse().unwrap());
            assert_eq!(user.is_some(), expected, "{name}:{password} from {from}");
        }
    }
}
