//! The values of settings that people write in more than one way. A flag, a variable and the file take the same ones.

use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};

/// A number of bytes, with or without a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Size(pub(crate) u64);

impl FromStr for Size {
    type Err = String;

    /// As in RabbitMQ, `GB` is a power of ten, and both `GiB` and `G` are powers of two.
    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("{text:?} is not a size such as 1048576, 512MiB or 2GB");
        let digits = text.trim().trim_end_matches(char::is_alphabetic);
        let unit = text.trim()[digits.len()..].to_ascii_lowercase();
        let factor: u64 = match unit.as_bytes() {
            [] | [b'b'] => 1,
            [prefix, rest @ ..] => {
                let power = 1 + b"kmgt".iter().position(|it| it == prefix).ok_or_else(invalid)?;
                let base = match rest {
                    b"b" => 1000,
                    b"" | b"i" | b"ib" => 1024,
                    _ => return Err(invalid()),
                };
                std::iter::repeat_n(base, power).product()
            }
        };
        let (whole, fraction) = digits.trim_end().split_once('.').unwrap_or((digits.trim_end(), ""));
        let scaled: u64 = format!("{whole}{fraction}").parse().map_err(|_| invalid())?;
        let scale = u32::try_from(fraction.len()).ok().and_then(|places| 10_u128.checked_pow(places));
        let bytes = u128::from(scaled) * u128::from(factor) / scale.ok_or_else(invalid)?;
        bytes.try_into().map(Self).map_err(|_| invalid())
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = r#"expected a size such as 1048576, "512MiB" or "2GB""#)]
        enum Written {
            Bytes(u64),
            Text(String),
        }
        match Written::deserialize(from)? {
            Written::Bytes(bytes) => Ok(Self(bytes)),
            Written::Text(text) => text.parse().map_err(de::Error::custom),
        }
    }
}

/// Where to listen. A host name stands for its first IPv4 address, or else for its first address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct ListenAddress(pub(super) SocketAddr);

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = |cause| format!("{text:?} is not an address such as 0.0.0.0:5672 or localhost:5672: {cause}");
        let addresses = text.trim().to_socket_addrs().map_err(|error| invalid(error.to_string()))?;
        addresses.min_by_key(SocketAddr::is_ipv6).map(Self).ok_or_else(|| invalid("the host has no address".to_owned()))
    }
}

impl TryFrom<String> for ListenAddress {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// The least important events that are logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum LogLevel {
    Error,
    #[value(alias = "warning")]
    Warn,
    Info,
    Debug,
    Trace,
}

impl TryFrom<String> for LogLevel {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        clap::ValueEnum::from_str(&text, true)
            .map_err(|_| format!("{text:?} is not one of the levels error, warn, info, debug and trace"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_have_rabbitmqs_units() {
        let cases = [
            ("1024", Some(1024)),
            ("2GB", Some(2_000_000_000)),
            ("2GiB", Some(2 << 30)),
            ("2Gi", Some(2 << 30)),
            (" 512 m ", Some(512 << 20)),
            ("1.5kB", Some(1500)),
            ("GB", None),
            ("-1", None),
            ("1,5GB", None),
            ("2GBit", None),
            ("99999999TB", None),
        ];
        for (text, expected) in cases {
            assert_eq!(text.parse().ok(), expected.map(Size), "{text}");
        }
    }
}
