//! The versions of what is stored and sent, and the marks that tell which version brought a field or a variant.
//!
//! One set of types serves all versions. The codec says with [`in_format`] which one it is reading or writing, and
//! serde calls a mark in place of the marked field. Outside the codec, the format is the latest.
//!
//! ```
//! use serde::{Deserialize, Serialize};
//! use warren_machine::version::{NewUnitVariant, NewVariant, Since};
//!
//! #[derive(Serialize, Deserialize)]
//! enum Op {
//!     Get {
//!         consumer: u64,
//!         #[serde(with = "Since::<2>")]
//!         count: Option<u32>,
//!     },
//!     Skip(#[serde(with = "NewVariant::<2>")] u64, bool),
//!     #[serde(with = "NewUnitVariant::<2>")]
//!     Rewind,
//! }
//! ```

use std::cell::Cell;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

/// A version of the cluster: the format of what it stores and sends, and what applying an entry does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Version {
    /// The version of release 0.1.0.
    #[default]
    V1 = 1,
    /// The first version whose encoded bytes start with a version prefix.
    V2 = 2,
}

impl Version {
    /// Every version that this release reads, oldest first.
    pub const ALL: [Self; 2] = [Self::V1, Self::V2];
    /// The newest version that this release knows.
    pub const LATEST: Self = Self::V2;

    /// The version with this number, if this release knows it.
    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|version| version.number() == number)
    }

    /// The number by which files, peers and operators refer to the version.
    pub const fn number(self) -> u32 {
        self as u32
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number().fmt(f)
    }
}

thread_local! {
    /// The format being encoded or decoded. Outside [`in_format`] it is the latest, so no call affects another.
    static FORMAT: Cell<Version> = const { Cell::new(Version::LATEST) };
}

/// Runs one encoding or decoding, in which the marks go by `format`.
pub fn in_format<T>(format: Version, work: impl FnOnce() -> T) -> T {
    /// Puts the earlier format back, after a panic too.
    struct Restore(Version);

    impl Drop for Restore {
        fn drop(&mut self) {
            FORMAT.set(self.0);
        }
    }

    let _restore = Restore(FORMAT.replace(format));
    work()
}

/// The error of a mark whose value the format cannot hold.
pub const NOT_IN_FORMAT: &str = "the value needs a later format";

fn format_has(version: u32) -> bool {
    FORMAT.get().number() >= version
}

/// Marks a field that came with `VERSION`. In an earlier format it takes no bytes and is read as its default, and any
/// other value fails to encode. So the default must mean what the earlier versions did.
pub struct Since<const VERSION: u32>;

impl<const VERSION: u32> Since<VERSION> {
    /// For `#[serde(with)]`.
    pub fn serialize<T: Serialize + Default + PartialEq, S: Serializer>(value: &T, to: S) -> Result<S::Ok, S::Error> {
        if format_has(VERSION) {
            value.serialize(to)
        } else if *value == T::default() {
            to.serialize_unit()
        } else {
            Err(ser::Error::custom(NOT_IN_FORMAT))
        }
    }

    /// For `#[serde(with)]`.
    pub fn deserialize<'de, T: Deserialize<'de> + Default, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
        if format_has(VERSION) { T::deserialize(from) } else { Ok(T::default()) }
    }
}

/// Marks the first field of a variant that came with `VERSION`. In an earlier format it fails to encode and to decode.
pub struct NewVariant<const VERSION: u32>;

impl<const VERSION: u32> NewVariant<VERSION> {
    /// For `#[serde(with)]`.
    pub fn serialize<T: Serialize, S: Serializer>(value: &T, to: S) -> Result<S::Ok, S::Error> {
        if format_has(VERSION) { value.serialize(to) } else { Err(ser::Error::custom(NOT_IN_FORMAT)) }
    }

    /// For `#[serde(with)]`.
    pub fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
        if format_has(VERSION) { T::deserialize(from) } else { Err(de::Error::custom(NOT_IN_FORMAT)) }
    }
}

/// Like [`NewVariant`], for a variant that has no field. It goes on the variant itself.
pub struct NewUnitVariant<const VERSION: u32>;

impl<const VERSION: u32> NewUnitVariant<VERSION> {
    /// For `#[serde(with)]`.
    pub fn serialize<S: Serializer>(to: S) -> Result<S::Ok, S::Error> {
        NewVariant::<VERSION>::serialize(&(), to)
    }

    /// For `#[serde(with)]`.
    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<(), D::Error> {
        NewVariant::<VERSION>::deserialize(from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Op {
        Old(u8, #[serde(with = "Since::<2>")] u8, u8),
        New(#[serde(with = "NewVariant::<2>")] u8),
        #[serde(with = "NewUnitVariant::<2>")]
        NewUnit,
    }

    #[test]
    fn a_format_holds_what_its_version_had_and_refuses_the_rest() {
        let cases = [
            (Op::Old(7, 0, 9), Some(vec![0, 7, 9]), vec![0, 7, 0, 9]),
            (Op::Old(7, 8, 9), None, vec![0, 7, 8, 9]),
            (Op::New(0), None, vec![1, 0]),
            (Op::NewUnit, None, vec![2]),
        ];
        for (op, in_first, in_second) in cases {
            for (format, expected) in [(Version::V1, in_first), (Version::V2, Some(in_second))] {
                let written = in_format(format, || postcard::to_stdvec(&op)).ok();
                assert_eq!(written, expected, "{op:?} in format {format}");
                if let Some(bytes) = expected {
                    assert_eq!(in_format(format, || postcard::from_bytes::<Op>(&bytes)).unwrap(), op);
                }
            }
        }
        for new_variant in [&[1, 0][..], &[2]] {
            assert!(in_format(Version::V1, || postcard::from_bytes::<Op>(new_variant)).is_err());
        }
    }
}
