//! The formats in which passwords are stored: Argon2id, and RabbitMQ's three salted digests.

use argon2::{Algorithm, Argon2, Params, PasswordHasher, PasswordVerifier, Version};
use md5::Md5;
use serde::Deserialize;
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;
use warren_machine::catalog::PasswordHash;

/// A hash of this algorithm is a PHC string, such as `$argon2id$v=19$m=19456,t=2,p=1$salt$hash`.
const ARGON2ID: &str = "warren_password_hashing_argon2id";
const SHA256: &str = "rabbit_password_hashing_sha256";
const SHA512: &str = "rabbit_password_hashing_sha512";
const MD5: &str = "rabbit_password_hashing_md5";

/// RabbitMQ's hashes are a salt of this length, then the digest of that salt and the password.
const SALT_BYTES: usize = 4;

/// Anybody can make a node check a password, so the cost that an imported hash may demand is limited.
const ARGON2_KIBIBYTES_MAX: u32 = 64 << 10;
const ARGON2_PASSES_MAX: u32 = 10;
const ARGON2_LANES_MAX: u32 = 16;

/// How new passwords are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hashing {
    /// Slow to guess at
    #[default]
    Argon2id,
    /// Quick to guess at, but RabbitMQ can import it
    Sha256,
}

impl Hashing {
    /// Hashes a password with a new salt. Argon2id blocks the thread for tens of milliseconds, and uses 19 MiB
    /// meanwhile.
    pub fn hash(self, password: &[u8]) -> PasswordHash {
        let (algorithm, hash) = match self {
            Self::Argon2id => {
                let hash = Argon2::default().hash_password_with_salt(password, &rand::random::<[u8; 16]>());
                (ARGON2ID, hash.expect("the salt and the parameters are valid").to_string().into_bytes())
            }
            Self::Sha256 => (SHA256, salted::<Sha256>(&rand::random::<[u8; SALT_BYTES]>(), password)),
        };
        PasswordHash { algorithm: algorithm.to_owned(), hash }
    }
}

/// Fails, with the reason, if a stored hash is malformed or would cost too much to check passwords against.
pub fn check_hash(stored: &PasswordHash) -> Result<(), String> {
    Scheme::of(stored).map(drop)
}

/// Whether checking a password against `stored` is too slow for a thread that serves clients.
pub(super) fn is_slow(stored: &PasswordHash) -> bool {
    stored.algorithm == ARGON2ID
}

pub(super) fn matches(stored: &PasswordHash, password: &[u8]) -> bool {
    match Scheme::of(stored) {
        Ok(Scheme::Argon2id(hash)) => Argon2::default().verify_password(password, &*hash).is_ok(),
        Ok(Scheme::Salted(hash)) => hash(&stored.hash[..SALT_BYTES], password).ct_eq(&stored.hash).into(),
        Err(_) => false,
    }
}

enum Scheme {
    Argon2id(Box<argon2::PasswordHash>),
    Salted(fn(&[u8], &[u8]) -> Vec<u8>),
}

impl Scheme {
    fn of(stored: &PasswordHash) -> Result<Self, String> {
        match stored.algorithm.as_str() {
            ARGON2ID => Self::argon2id(&stored.hash),
            SHA256 => Self::salted::<Sha256>(stored),
            SHA512 => Self::salted::<Sha512>(stored),
            MD5 => Self::salted::<Md5>(stored),
            other => Err(format!("hashing_algorithm '{other}' is none of {SHA256}, {SHA512}, {MD5} and {ARGON2ID}")),
        }
    }

    fn salted<D: Digest>(PasswordHash { algorithm, hash }: &PasswordHash) -> Result<Self, String> {
        let found = hash.len();
        let expected = SALT_BYTES + <D as Digest>::output_size();
        if found != expected {
            return Err(format!("password_hash has {found} bytes, but one of {algorithm} has {expected}"));
        }
        Ok(Self::Salted(salted::<D>))
    }

    fn argon2id(text: &[u8]) -> Result<Self, String> {
        let parse = || {
            let hash = argon2::PasswordHash::new(str::from_utf8(text).ok()?).ok()?;
            let known = hash.algorithm == Algorithm::Argon2id.ident() && hash.version == Some(Version::V0x13.into());
            let params = Params::try_from(&hash).ok()?;
            (known && hash.salt.is_some() && hash.hash.is_some()).then_some((hash, params))
        };
        let (hash, params) = parse().ok_or("password_hash is not a PHC string of Argon2id, version 19")?;
        let costs = [
            ("m", params.m_cost(), ARGON2_KIBIBYTES_MAX),
            ("t", params.t_cost(), ARGON2_PASSES_MAX),
            ("p", params.p_cost(), ARGON2_LANES_MAX),
        ];
        match costs.into_iter().find(|(_, cost, max)| cost > max) {
            Some((name, cost, max)) => Err(format!("password_hash has {name}={cost}, but at most {max} is allowed")),
            None => Ok(Self::Argon2id(Box::new(hash))),
        }
    }
}

fn salted<D: Digest>(salt: &[u8], password: &[u8]) -> Vec<u8> {
    [salt, &D::new().chain_update(salt).chain_update(password).finalize()].concat()
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;

    fn stored(algorithm: &str, hash: impl Into<Vec<u8>>) -> PasswordHash {
        PasswordHash { algorithm: algorithm.to_owned(), hash: hash.into() }
    }

    #[test]
    fn a_hash_of_any_form_matches_its_password_and_no_other() {
        let imported = |algorithm, text| stored(algorithm, BASE64_STANDARD.decode(text).unwrap());
        let hashes = [
            Hashing::Argon2id.hash("sécret".as_bytes()),
            Hashing::Sha256.hash("sécret".as_bytes()),
            imported(MD5, "AQIDBIm4av45WjgD0n0W1cNyo2c="),
            imported(SHA256, "AQIDBNtvHh1t3pcg2lkqPULT9z6+dgoUDmq3WgxQY5PpPXFj"),
            imported(
                SHA512,
                "AQIDBEYJk6zWl+i2jwFMPrv5uxlDnEy/dxbmvD1g4HXc/5MzwBr18uSh+ylgODIJQgyVnQQUm+Pw/b9ZmsvKBUMJleM=",
            ),
        ];
        for hash in hashes {
            let results = ["sécret", "secret", ""].map(|password| matches(&hash, password.as_bytes()));
            assert_eq!(results, [true, false, false], "{hash:?}");
        }
    }

    #[test]
    fn an_unusable_or_costly_hash_is_refused_with_its_cause() {
        let argon2 = |costs| stored(ARGON2ID, format!("$argon2id$v=19${costs}$c2FsdHNhbHQ$aGFzaGhhc2hoYXNoaGFzaA"));
        assert_eq!(check_hash(&argon2("m=65536,t=3,p=4")), Ok(()));
        let cases = [
            (argon2("m=4194304,t=1,p=1"), "m=4194304, but at most 65536"),
            (argon2("m=64,t=4000000000,p=1"), "t=4000000000, but at most 10"),
            (argon2("m=65536,t=1,p=17"), "p=17, but at most 16"),
            (argon2("m=65536,t=1,p=4294967295"), "not a PHC string"),
            (stored(ARGON2ID, "$argon2id$v=19$m=64,t=1,p=1"), "not a PHC string"),
            (stored(SHA512, [0; 36]), "has 36 bytes"),
            (stored(SHA256, []), "has 0 bytes"),
            (stored("bcrypt", [0; 36]), "'bcrypt' is none of"),
        ];
        for (hash, expected) in cases {
            let reason = check_hash(&hash).unwrap_err();
            assert!(reason.contains(expected) && !matches(&hash, b""), "{reason}");
        }
    }
}
