//! TLS 1.3 between nodes, with no certificates to manage.
//!
//! Every node derives the same Ed25519 key from the cluster secret, and accepts only a peer that proves it has that
//! key too (RFC 7250 raw public keys). The secret itself never crosses the wire.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use tokio_rustls::rustls::client::AlwaysResolvesClientRawPublicKeys;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls13_signature_with_raw_key};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use tokio_rustls::rustls::server::AlwaysResolvesServerRawPublicKeys;
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, PeerIncompatible, ServerConfig,
    SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use crate::{Network, SECRET_CHARS_MIN, Socket, StartError};

/// What stands before an Ed25519 seed in PKCS #8 (RFC 8410, section 7).
const PKCS8_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];
/// How much ciphertext may wait for the socket. More than the default saves system calls on bulk data.
const WRITE_BUFFER_BYTES: usize = 512 << 10;
/// The ALPN protocol that marks a connection for pings. A release that does not know it ignores it.
const PING_PROTOCOL: &[u8] = b"warren-pulse";

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Ping,
    Other,
}

impl Purpose {
    pub(super) fn of(connection: &server::TlsStream<Box<dyn Socket>>) -> Self {
        if connection.get_ref().1.alpn_protocol() == Some(PING_PROTOCOL) { Self::Ping } else { Self::Other }
    }
}

#[derive(Clone)]
pub(crate) struct Keys {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
    ping_connector: TlsConnector,
}

impl Keys {
    pub(crate) fn derive(secret: &str) -> Result<Self, StartError> {
        if secret.chars().count() < SECRET_CHARS_MIN {
            return Err(StartError::ShortSecret);
        }
        let seed = Sha256::new().chain_update("warren peer key 1\0").chain_update(secret).finalize();
        Ok(Self::from_seed(&seed).expect("any 32 bytes are an Ed25519 key"))
    }

    fn from_seed(seed: &[u8]) -> Result<Self, Error> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let key = aws_lc_rs::sign::any_eddsa_type(&[&PKCS8_PREFIX, seed].concat().into())?;
        let public = key.public_key().expect("an Ed25519 key has a public half").into_owned();
        let ours = Arc::new(CertifiedKey::new(vec![public.to_vec().into()], key));
        let verifier = Arc::new(SameKey { public, algorithms: provider.signature_verification_algorithms });
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(ours.clone())));
        let client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(ours)));
        let mut ping_client = client.clone();
        ping_client.alpn_protocols.push(PING_PROTOCOL.to_vec());
        server.alpn_protocols.push(PING_PROTOCOL.to_vec());
        Ok(Self {
            acceptor: Arc::new(server).into(),
            connector: Arc::new(client).into(),
            ping_connector: Arc::new(ping_client).into(),
        })
    }

    pub(super) async fn accept(&self, socket: Box<dyn Socket>) -> io::Result<server::TlsStream<Box<dyn Socket>>> {
        self.acceptor.accept_with(socket, |tls| tls.set_buffer_limit(Some(WRITE_BUFFER_BYTES))).await
    }

    /// Fails with `PermissionDenied` if the other end has another secret.
    pub(super) async fn connect(
        &self,
        network: &dyn Network,
        address: SocketAddr,
        purpose: Purpose,
    ) -> io::Result<client::TlsStream<Box<dyn Socket>>> {
        let socket = network.dial(address).await?;
        let name = ServerName::IpAddress(address.ip().into());
        let connector = if purpose == Purpose::Ping { &self.ping_connector } else { &self.connector };
        let connecting = connector.connect_with(name, socket, |tls| tls.set_buffer_limit(Some(WRITE_BUFFER_BYTES)));
        connecting.await.map_err(|error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(Error::InvalidCertificate(_)) => io::ErrorKind::PermissionDenied.into(),
            _ => error,
        })
    }
}

#[derive(Debug)]
struct SameKey {
    public: SubjectPublicKeyInfoDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl SameKey {
    fn expect(&self, theirs: &[u8]) -> Result<(), Error> {
        if theirs == &*self.public { Ok(()) } else { Err(CertificateError::ApplicationVerificationFailure.into()) }
    }
}

/// The methods that the verifiers of both directions have in common.
macro_rules! check_signatures {
    () => {
        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature_with_raw_key(message, &self.public, signature, &self.algorithms)
        }

        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(PeerIncompatible::Tls12NotOfferedOrEnabled.into())
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for SameKey {
    check_signatures!();

    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.expect(key).map(|()| ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for SameKey {
    check_signatures!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.expect(key).map(|()| ClientCertVerified::assertion())
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    const SECRET: &str = "a secret that is long enough";

    async fn handshake(client: Keys) -> (Result<(), io::ErrorKind>, bool) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let accept = async { Keys::derive(SECRET).unwrap().accept(listener.answer().await.unwrap()).await };
        let (connected, accepted) = tokio::join!(client.connect(&listener, address, Purpose::Other), accept);
        (connected.map(drop).map_err(|error| error.kind()), accepted.is_ok())
    }

    #[tokio::test]
    async fn only_a_node_with_the_same_secret_connects() {
        assert_eq!(handshake(Keys::derive(SECRET).unwrap()).await, (Ok(()), true));
        let foreign = Keys::derive("another secret, as long as that").unwrap();
        assert_eq!(handshake(foreign).await, (Err(io::ErrorKind::PermissionDenied), false));
    }

    #[tokio::test]
    async fn a_caller_that_trusts_us_but_has_another_key_is_refused() {
        let mut config = ClientConfig::clone(Keys::derive(SECRET).unwrap().connector.config());
        let foreign = Keys::derive("another secret, as long as that").unwrap();
        config.client_auth_cert_resolver = foreign.connector.config().client_auth_cert_resolver.clone();
        assert!(!handshake(Keys { connector: Arc::new(config).into(), ..foreign }).await.1);
    }
}
