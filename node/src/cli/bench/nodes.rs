//! The nodes that the user has named, and how to connect to each.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use amq_protocol::uri::{AMQPScheme, AMQPUri, SASLMechanism};
use anyhow::{Context, ensure};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::connection::{Connection, Stream, within};
use crate::cli::exit::Exit;
use crate::text::read_text;

pub(super) struct Nodes {
    uris: Vec<AMQPUri>,
    /// `None` if no URL asks for TLS.
    tls: Option<TlsConnector>,
    pub(super) timeout: Duration,
}

impl Nodes {
    pub(super) fn new(given: &[String], ca_file: Option<&Path>, timeout: Duration) -> anyhow::Result<Self> {
        let uris = given.iter().map(|url| parse(url)).collect::<anyhow::Result<Vec<_>>>()?;
        let tls = uris.iter().any(|uri| uri.scheme == AMQPScheme::AMQPS).then(|| connector(ca_file)).transpose()?;
        Ok(Self { uris, tls, timeout })
    }

    pub(super) fn count(&self) -> usize {
        self.uris.len()
    }

    /// Connects to a node and logs in. `index` wraps around, so clients are spread over the nodes.
    pub(super) async fn connect(&self, index: usize) -> anyhow::Result<Connection> {
        let uri = &self.uris[index % self.count()];
        let host = &uri.authority.host;
        let port = uri.authority.port;
        let node = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let dialling = async { self.dial(uri).await.map_err(|error| Exit::Unavailable.because(error)) };
        let stream = within(self.timeout, dialling).await.with_context(|| format!("cannot reach {node}"))?;
        Connection::open(stream, node, uri, self.timeout).await
    }

    async fn dial(&self, uri: &AMQPUri) -> anyhow::Result<Box<dyn Stream>> {
        let socket = TcpStream::connect((uri.authority.host.as_str(), uri.authority.port)).await?;
        socket.set_nodelay(true)?;
        let Some(tls) = self.tls.as_ref().filter(|_| uri.scheme == AMQPScheme::AMQPS) else {
            return Ok(Box::new(socket));
        };
        let name = ServerName::try_from(uri.authority.host.clone())?;
        Ok(Box::new(tls.connect(name, socket).await.context("TLS has failed")?))
    }
}

/// An error does not quote the URL, which may hold a password.
fn parse(url: &str) -> anyhow::Result<AMQPUri> {
    let invalid =
        |why| Exit::Usage.because(format_args!("a URL must be like amqp://user:password@host:5672/vhost: {why}"));
    let mut uri: AMQPUri = url.parse().map_err(invalid)?;
    let is_plain = uri.query.auth_mechanism.unwrap_or_default() == SASLMechanism::Plain;
    ensure!(is_plain, Exit::Usage.because("the only auth_mechanism of this command is plain"));
    // By the specification, a URL that ends in a slash names the empty virtual host, which no broker has.
    if uri.vhost.is_empty() {
        uri.vhost.push('/');
    }
    Ok(uri)
}

fn connector(ca_file: Option<&Path>) -> anyhow::Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    if let Some(path) = ca_file {
        let pem = read_text(path).map_err(|error| Exit::NoInput.because(error))?;
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        ensure!(!roots.is_empty(), Exit::Config.because("the CA file holds no certificate in PEM form"));
    } else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
    Ok(Arc::new(config).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invalid_url_is_refused_without_its_password() {
        for url in
            ["http://u:hunter2@h", "u:hunter2@h", "amqp://u:hunter2@h:x", "amqp://u:hunter2@h?auth_mechanism=external"]
        {
            let error = parse(url).unwrap_err();
            assert!(Exit::of(&error) == Exit::Usage && !format!("{error:#}").contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn the_default_virtual_host_can_be_written_in_every_usual_way() {
        for url in ["amqp://h", "amqp://h/", "amqp://h//", "amqp://h/%2F"] {
            assert_eq!(parse(url).unwrap().vhost, "/", "{url}");
        }
    }
}
