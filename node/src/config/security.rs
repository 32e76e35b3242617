//! The settings for TLS, logins and the first user.

use anyhow::{Context, bail, ensure};

use super::options::ClientCertificate;
use super::{Options, Secret};
use crate::broker::{GUEST, LoginRules};
use crate::net::TlsFiles;

/// The first user of a new cluster, in place of `guest`.
#[derive(Debug, PartialEq)]
pub(crate) struct DefaultUser {
    pub(crate) name: String,
    pub(crate) password: Secret,
}

impl Options {
    /// Refuses a TLS setting that would have no effect, so that no operator counts on protection that is not there.
    pub(super) fn tls_files(&self) -> anyhow::Result<Option<TlsFiles>> {
        ensure!(
            self.tls_client_ca.is_some() || (self.tls_client_cert.is_none() && self.tls_login.is_none()),
            "tls-client-cert and tls-login need tls-client-ca"
        );
        if self.amqps.is_none() && self.https.is_none() {
            let unused = [&self.tls_cert, &self.tls_key, &self.tls_client_ca].into_iter().any(Option::is_some);
            ensure!(!unused, "there are TLS files but no port for TLS: set amqps, https or both");
            return Ok(None);
        }
        let pair = self.tls_cert.clone().zip(self.tls_key.clone());
        let (certificate, key) = pair.context("amqps and https need tls-cert and tls-key")?;
        Ok(Some(TlsFiles {
            certificate,
            key,
            client_authorities: self.tls_client_ca.clone(),
            client_certificate_optional: self.tls_client_cert == Some(ClientCertificate::Optional),
        }))
    }

    pub(super) fn login_rules(&self) -> LoginRules {
        let listed = |names: &Vec<String>| names.iter().map(|name| name.trim().to_owned()).collect();
        LoginRules {
            hashing: self.password_hashing.unwrap_or_default(),
            loopback_users: self.loopback_users.as_ref().map_or_else(|| vec![GUEST.to_owned()], listed),
            certificate_name: self.tls_login.unwrap_or_default(),
        }
    }

    pub(super) fn first_user(&self) -> anyhow::Result<Option<DefaultUser>> {
        let name = self.default_user.clone().filter(|name| !name.is_empty());
        match Secret::either("default-pass", self.default_pass.clone(), self.default_pass_file.clone())? {
            None if name.is_some() => {
                bail!("default-user needs a password: set WARREN_DEFAULT_PASS or default-pass-file")
            }
            None => Ok(None),
            Some(password) if password.expose().is_empty() => bail!("default-pass must not be empty"),
            Some(password) => Ok(Some(DefaultUser { name: name.unwrap_or_else(|| GUEST.to_owned()), password })),
        }
    }
}
