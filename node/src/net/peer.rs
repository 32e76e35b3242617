//! What is known about the client's end of a connection.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU16, Ordering};

use tokio_rustls::rustls::{ProtocolVersion, ServerConnection};

use super::Certificate;

/// The other end of a connection.
#[derive(Clone, Debug)]
pub struct Peer {
    /// The client's address, even if it came through a proxy. On a private socket, both ends are at `0.0.0.0`.
    pub address: SocketAddr,
    /// The address that the client connected to.
    pub local: SocketAddr,
    /// `None` if the connection is not encrypted.
    pub tls: Option<Tls>,
    locality: Locality,
}

/// Where a client is known to be. This decides whether it needs a password, and whether loopback users may log in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Locality {
    PrivateSocket,
    ThisMachine,
    Anywhere,
}

/// What a TLS handshake has negotiated.
#[derive(Clone, Debug)]
pub struct Tls {
    /// `tlsv1.2` or `tlsv1.3`.
    pub protocol: &'static str,
    /// The name of the cipher suite.
    pub cipher: String,
    /// The client's verified certificate, if it presented one.
    pub certificate: Option<Certificate>,
}

impl Peer {
    /// The other end of a plain connection with no proxy on its way.
    pub fn direct(address: SocketAddr, local: SocketAddr) -> Self {
        // A socket that listens on `::` reports IPv4 addresses in a form of its own.
        let [address, local] = [address, local].map(|end| SocketAddr::new(end.ip().to_canonical(), end.port()));
        let locality = if address.ip().is_loopback() { Locality::ThisMachine } else { Locality::Anywhere };
        Self { address, local, tls: None, locality }
    }

    pub(super) fn operator() -> Self {
        // The port is only a serial number. The local port is 0, by which the observer recognises a private socket.
        static NEXT_PORT: AtomicU16 = AtomicU16::new(1);
        let [address, local] =
            [NEXT_PORT.fetch_add(1, Ordering::Relaxed), 0].map(|port| (Ipv4Addr::UNSPECIFIED, port).into());
        Self { address, local, tls: None, locality: Locality::PrivateSocket }
    }

    /// The client that this proxy has `named`. It counts as local only if both it and the proxy are on loopback: an
    /// unnamed client could be anywhere, and another machine's loopback is not this machine's.
    pub(super) fn proxied_client(self, named: Option<Self>) -> Self {
        match named {
            Some(client) if self.is_loopback() => client,
            named => named.unwrap_or(self).without_local_trust(),
        }
    }

    /// The same client, no longer trusted to be on this machine.
    pub(crate) fn without_local_trust(self) -> Self {
        Self { locality: Locality::Anywhere, ..self }
    }

    /// The client's verified certificate, if it presented one.
    pub fn certificate(&self) -> Option<&Certificate> {
        self.tls.as_ref()?.certificate.as_ref()
    }

    /// Whether the client came through a private socket, which only someone with access to the data directory can open.
    pub fn is_operator(&self) -> bool {
        self.locality == Locality::PrivateSocket
    }

    /// Whether the client is known to be on this machine.
    pub fn is_loopback(&self) -> bool {
        self.locality != Locality::Anywhere
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_operator() { f.write_str("private socket") } else { self.address.fmt(f) }
    }
}

impl Tls {
    pub(super) fn of(session: &ServerConnection) -> Self {
        let is_old = session.protocol_version() == Some(ProtocolVersion::TLSv1_2);
        let cipher = session.negotiated_cipher_suite().and_then(|suite| suite.suite().as_str());
        Self {
            protocol: if is_old { "tlsv1.2" } else { "tlsv1.3" },
            cipher: cipher.unwrap_or_default().to_owned(),
            certificate: session.peer_certificates().and_then(<[_]>::first).and_then(|der| Certificate::parse(der)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_behind_a_proxy_is_on_loopback_only_if_both_are() {
        let at = |ip: &str| Peer::direct((ip.parse::<std::net::IpAddr>().unwrap(), 1).into(), ([0; 4], 2).into());
        let cases = [
            ("127.0.0.1", Some("::ffff:127.0.0.1"), true),
            ("127.0.0.1", Some("192.0.2.1"), false),
            ("127.0.0.1", None, false),
            ("192.0.2.1", Some("127.0.0.1"), false),
        ];
        for (proxy, client, expected) in cases {
            assert_eq!(at(proxy).proxied_client(client.map(at)).is_loopback(), expected, "{client:?} through {proxy}");
        }
    }
}
