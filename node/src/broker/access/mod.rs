//! Who may log in, and what they may do. Every front end and the HTTP API are held to the same rules here.

mod denial;
mod hashes;
mod limits;
mod login;
mod password_check;
mod permissions;
mod policy_check;
mod recent;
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
