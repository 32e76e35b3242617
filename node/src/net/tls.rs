//! The node's TLS certificate, and the authorities that may sign clients' certificates. Both are reloaded when their
//! files change.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tracing::{info, warn};

use super::Certificate;
use crate::text::read_text;

/// How often the files are read. Modification times are not enough, because a mounted secret changes by a swapped
/// symlink.
const RELOAD_PERIOD: Duration = Duration::from_secs(1);

/// The paths of the PEM files for TLS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFiles {
    /// The node's certificate, then any intermediate ones.
    pub certificate: PathBuf,
    /// The certificate's private key.
    pub key: PathBuf,
    /// The authorities that may sign clients' certificates. Without this file, clients are not asked for one.
    pub client_authorities: Option<PathBuf>,
    /// Whether a client that is asked for a certificate may decline.
    pub client_certificate_optional: bool,
}

/// What the files held at one moment.
#[derive(PartialEq)]
struct PemTexts {
    certificate: String,
    key: String,
    client_authorities: String,
}

/// The latest valid contents of the TLS files. Clones share them.
#[derive(Clone)]
pub struct Certificates(Arc<Mutex<Loaded>>);

struct Loaded {
    acceptor: TlsAcceptor,
    file: PathBuf,
    expiry: Timestamp,
}

impl Certificates {
    /// Reads the files. Also returns a future that reloads them and never ends. A reload affects only new connections.
    pub fn load(files: TlsFiles) -> anyhow::Result<(Self, impl Future<Output = ()> + Send)> {
        let texts = files.read()?;
        let certificates = Self(Arc::new(Mutex::new(files.load(&texts)?)));
        Ok((certificates.clone(), certificates.reload_forever(files, texts)))
    }

    /// The file that the node's certificate came from, and when the first certificate in it expires.
    pub fn validity(&self) -> (PathBuf, Timestamp) {
        let loaded = self.0.lock();
        (loaded.file.clone(), loaded.expiry)
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.0.lock().acceptor.clone()
    }

    async fn reload_forever(self, files: TlsFiles, first: PemTexts) {
        let files = Arc::new(files);
        let mut seen = Some(first);
        loop {
            sleep(RELOAD_PERIOD).await;
            let reader = files.clone();
            let Ok(texts) = spawn_blocking(move || reader.read()).await else { return };
            if texts.as_ref().ok() == seen.as_ref() {
                continue;
            }
            seen = None;
            match texts.and_then(|texts| files.load(seen.insert(texts))) {
                Ok(loaded) => {
                    *self.0.lock() = loaded;
                    info!("the TLS certificates are reloaded");
                }
                Err(error) => warn!("keeping the old TLS certificates: {error:#}"),
            }
        }
    }
}

impl TlsFiles {
    fn read(&self) -> anyhow::Result<PemTexts> {
        Ok(PemTexts {
            certificate: read_text(&self.certificate)?,
            key: read_text(&self.key)?,
            client_authorities: self.client_authorities.as_deref().map(read_text).transpose()?.unwrap_or_default(),
        })
    }

    fn load(&self, texts: &PemTexts) -> anyhow::Result<Loaded> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let builder = match &self.client_authorities {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                for authority in certificates(path, &texts.client_authorities)? {
                    roots.add(authority).with_context(|| format!("cannot use {}", path.display()))?;
                }
                let mut verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
                if self.client_certificate_optional {
                    verifier = verifier.allow_unauthenticated();
                }
                builder.with_client_cert_verifier(verifier.build()?)
            }
        };
        // The parser's own message may quote the key.
        let key = PrivateKeyDer::from_pem_slice(texts.key.as_bytes())
            .map_err(|_| anyhow!("{} holds no private key in PEM without a passphrase", self.key.display()))?;
        let chain = certificates(&self.certificate, &texts.certificate)?;
        let expiry = chain.iter().filter_map(|der| Some(Certificate::parse(der)?.not_after)).min();
        let config = builder.with_single_cert(chain, key).with_context(|| {
            format!(
                "cannot use the key in {} with the certificate in {}",
                self.key.display(),
                self.certificate.display()
            )
        })?;
        let expiry = expiry.unwrap_or(Timestamp::MAX);
        if expiry < Timestamp::now() {
            warn!("a certificate in {} expired at {expiry}", self.certificate.display());
        }
        Ok(Loaded { acceptor: Arc::new(config).into(), file: self.certificate.clone(), expiry })
    }
}

fn certificates(path: &Path, text: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    let found = found.map_err(|_| anyhow!("{} is cut short or damaged", path.display()))?;
    ensure!(!found.is_empty(), "{} holds no certificate in PEM", path.display());
    Ok(found)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn files_from_windows_load_and_an_error_names_the_invalid_file() {
        let directory = tempfile::tempdir().unwrap();
        let load = |certificate_text: &str, key_text: &str| {
            let [certificate, key] = ["cert.pem", "key.pem"].map(|name| directory.path().join(name));
            fs::write(&certificate, certificate_text).and(fs::write(&key, key_text)).unwrap();
            let files = TlsFiles { certificate, key, client_authorities: None, client_certificate_optional: false };
            Certificates::load(files).err().map(|error| error.to_string())
        };
        let [ours, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
        let certificate = ours.cert.pem();
        let key = ours.signing_key.serialize_pem();

        let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(load(&windows(&certificate), &windows(&key)), None);
        let cases = [
            (load(&certificate, &other.signing_key.serialize_pem()), "cannot use the key in"),
            (load(&certificate, &certificate), "key.pem holds no private key"),
            (load(&key, &key), "cert.pem holds no certificate"),
            (load(&certificate[..100], &key), "cert.pem is cut short"),
        ];
        for (error, expected) in cases {
            assert!(error.as_ref().is_some_and(|text| text.contains(expected)), "{error:?}");
        }
    }
}
