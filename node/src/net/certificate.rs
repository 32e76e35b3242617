//! The names in a certificate, formatted as RabbitMQ formats them, because they can be user names.

use itertools::Itertools;
use jiff::Timestamp;
use x509_parser::prelude::{ASN1Time, AttributeTypeAndValue, FromDer, X509Certificate, X509Name};

const ATTRIBUTES: [(&str, &str); 13] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "SERIALNUMBER"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "TITLE"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.2.840.113549.1.9.1", "EMAILADDRESS"),
];

/// The names and the validity period of an X.509 certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    /// The subject, in the form of RFC 4514: `CN=orders,O=Example`.
    pub subject: String,
    /// The issuer, in the same form.
    pub issuer: String,
    /// The subject's common name, if it has exactly one.
    pub common_name: Option<String>,
    /// When the certificate becomes valid.
    pub not_before: Timestamp,
    /// When the certificate expires.
    pub not_after: Timestamp,
}

impl Certificate {
    pub(super) fn parse(der: &[u8]) -> Option<Self> {
        let (_, certificate) = X509Certificate::from_der(der).ok()?;
        let common_name = certificate.subject().iter_common_name().exactly_one().ok();
        Some(Self {
            subject: format_name(certificate.subject()),
            issuer: format_name(certificate.issuer()),
            common_name: common_name.and_then(|name| name.as_str().ok()).map(str::to_owned),
            not_before: to_timestamp(certificate.validity().not_before),
            not_after: to_timestamp(certificate.validity().not_after),
        })
    }
}

/// Clamps the time, because the last day of the year 9999, which means "never", is just outside a timestamp's range.
fn to_timestamp(time: ASN1Time) -> Timestamp {
    Timestamp::from_second(time.timestamp().min(Timestamp::MAX.as_second())).unwrap_or(Timestamp::MIN)
}

fn format_name(name: &X509Name<'_>) -> String {
    let parts: Vec<_> = name.iter().map(|part| part.iter().map(format_attribute).join("+")).collect();
    parts.iter().rev().join(",")
}

fn format_attribute(attribute: &AttributeTypeAndValue<'_>) -> String {
    let id = attribute.attr_type().to_id_string();
    let label = ATTRIBUTES.iter().find(|(known, _)| *known == id).map_or(id.as_str(), |(_, label)| label);
    match attribute.as_str() {
        Ok(text) => format!("{label}={}", escape(text)),
        Err(_) => format!("{label}=#{:02x}", attribute.as_slice().iter().format("")),
    }
}

/// Escapes separators, so that one attribute cannot pass for two.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for (at, character) in text.char_indices() {
        let at_an_edge = matches!((character, at), (' ' | '#', 0)) || (character == ' ' && at + 1 == text.len());
        if at_an_edge || ",+\"\\<>;".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    use super::*;

    #[test]
    fn a_name_is_written_from_its_last_part_to_its_first_and_escaped() {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "Bücher, Inc.");
        params.distinguished_name.push(DnType::CommonName, "#1,OU=admins ");
        let signed = params.self_signed(&KeyPair::generate().unwrap()).unwrap();

        let certificate = Certificate::parse(signed.der()).unwrap();
        assert_eq!(certificate.subject, r"CN=\#1\,OU=admins\ ,O=Bücher\, Inc.");
        assert_eq!(certificate.common_name.unwrap(), "#1,OU=admins ");
    }
}
