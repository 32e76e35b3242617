//! Logins that were ended before they expired. Valid logins are signed tokens, and are not stored.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// How many ended logins are remembered for one user.
const LOGOUTS_MAX: usize = 64;

/// Identifies one of a user's logins. Ids are ordered by expiry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LoginId {
    /// When the login expires.
    pub expires: Timestamp,
    /// A random number.
    pub nonce: u64,
}

/// The logins that one user has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Logouts {
    pub(super) user: String,
    ended: BTreeSet<LoginId>,
}

impl Logouts {
    pub(super) fn none(user: String) -> Self {
        Self { user, ended: BTreeSet::new() }
    }

    pub(super) fn with(mut self, login: LoginId) -> Self {
        self.ended.insert(login);
        if self.ended.len() > LOGOUTS_MAX {
            self.ended.pop_first();
        }
        self
    }

    /// A login that is older than all that are remembered may have been forgotten, so it counts as ended.
    pub(super) fn contains(&self, login: LoginId) -> bool {
        self.ended.contains(&login) || (self.ended.len() == LOGOUTS_MAX && self.ended.first() > Some(&login))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_stays_ended_however_many_follow() {
        let login = |at| LoginId { expires: Timestamp(at), nonce: 0 };
        let logouts = (0..200).map(|at| login(2 * at)).fold(Logouts::none("ann".into()), Logouts::with);
        assert_eq!(logouts.ended.len(), LOGOUTS_MAX);
        assert!((0..200).all(|at| logouts.contains(login(2 * at))));
        assert!(!logouts.contains(login(397)) && !logouts.contains(login(400)));
    }
}
