//! Who may log in, and what each user may do. Every front end and the HTTP API use these same checks.
//!
//! `login` turns a password or a certificate into a [`User`], and `token` does the same for the console's signed
//! tokens. Passwords go through `password_check`, which bounds the cost of the algorithms in `hashes` and uses
//! `throttle` to delay sources that keep failing.
//!
//! Once a user connects to a virtual host, an `Authorizer` from `permissions` checks each operation, and `limits`
//! checks each new connection and channel. `policy_check` keeps a policy within its author's permissions. A failed
//! check is a [`Denial`].

mod denial;
mod hashes;
mod limits;
mod login;
mod password_check;
mod permissions;
mod policy_check;
mod throttle;
mod token;
mod user;

pub use self::denial::Denial;
pub use self::hashes::{Hashing, check_hash};
pub use self::limits::LimitedResource;
pub(super) use self::login::Logins;
pub use self::login::{CertificateName, GUEST, LoginError, LoginRules};
pub(super) use self::permissions::Authorizer;
pub use self::token::{TOKEN_LIFETIME, TokenKey};
pub use self::user::User;
