//! The PROXY protocol, versions 1 and 2: a load balancer sends its client's address before that client's first byte.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;
use ppp::{v1, v2};
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::sleep;

use super::Peer;

const TEXT_PREFIX: &[u8] = b"PROXY ";
const TEXT_BYTES_MAX: usize = 107;
/// The part of a binary header that ends with the length of the rest.
const BINARY_HEAD_BYTES: usize = 16;

/// How long to pause before peeking again at an incomplete header. A socket stays readable after a peek, so waiting for
/// readiness would spin.
const PEEK_PAUSE: Duration = Duration::from_millis(10);

/// An address, or a block of them such as `10.0.0.0/8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(IpNet);

impl Network {
    pub(super) fn contains(self, address: IpAddr) -> bool {
        self.0.contains(&address) || self.0.contains(&address.to_canonical())
    }
}

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let block = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        block.map(Self).map_err(|_| format!("{text:?} is neither an IP address nor a block such as 10.0.0.0/8"))
    }
}

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// What the first bytes of a connection turn out to be.
enum Preamble {
    Undecided,
    NoHeader,
    Text { bytes: usize },
    Binary { bytes: usize },
}

/// Reads a PROXY header if there is one, and no byte more. Returns the client that it names. A proxy's own health check
/// names none.
pub(super) async fn take_header(socket: &mut TcpStream) -> io::Result<Option<Peer>> {
    let mut start = [0; TEXT_BYTES_MAX];
    loop {
        let peeked = socket.peek(&mut start).await?;
        if peeked == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        match recognise(&start[..peeked]) {
            Preamble::Undecided => sleep(PEEK_PAUSE).await,
            Preamble::NoHeader => return Ok(None),
            Preamble::Text { bytes } => return parse_text(&take(socket, bytes).await?),
            Preamble::Binary { bytes } => return parse_binary(&take(socket, bytes).await?),
        }
    }
}

fn recognise(start: &[u8]) -> Preamble {
    let may_be = |prefix: &[u8]| prefix.iter().zip(start).all(|(expected, found)| expected == found);
    if may_be(TEXT_PREFIX) {
        match start.iter().position(|&byte| byte == b'\n') {
            None if start.len() < TEXT_BYTES_MAX => Preamble::Undecided,
            end => Preamble::Text { bytes: end.map_or(start.len(), |end| end + 1) },
        }
    } else if may_be(v2::PROTOCOL_PREFIX) {
        match start.first_chunk::<BINARY_HEAD_BYTES>() {
            Some(&[.., high, low]) => {
                Preamble::Binary { bytes: BINARY_HEAD_BYTES + usize::from(u16::from_be_bytes([high, low])) }
            }
            None => Preamble::Undecided,
        }
    } else {
        Preamble::NoHeader
    }
}

async fn take(socket: &mut TcpStream, bytes: usize) -> io::Result<Vec<u8>> {
    let mut header = vec![0; bytes];
    socket.read_exact(&mut header).await?;
    Ok(header)
}

fn parse_text(header: &[u8]) -> io::Result<Option<Peer>> {
    Ok(match v1::Header::try_from(header).map_err(malformed)?.addresses {
        v1::Addresses::Tcp4(ends) => Some(over_v4(ends)),
        v1::Addresses::Tcp6(ends) => Some(over_v6(ends)),
        v1::Addresses::Unknown => None,
    })
}

fn parse_binary(header: &[u8]) -> io::Result<Option<Peer>> {
    let header = v2::Header::try_from(header).map_err(malformed)?;
    Ok(match (header.command, header.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(ends)) => Some(over_v4(ends)),
        (v2::Command::Proxy, v2::Addresses::IPv6(ends)) => Some(over_v6(ends)),
        _ => None,
    })
}

fn over_v4(ends: v1::IPv4) -> Peer {
    let source = SocketAddr::from((ends.source_address, ends.source_port));
    Peer::direct(source, (ends.destination_address, ends.destination_port).into())
}

fn over_v6(ends: v1::IPv6) -> Peer {
    let source = SocketAddr::from((ends.source_address, ends.source_port));
    Peer::direct(source, (ends.destination_address, ends.destination_port).into())
}

fn malformed(error: impl std::error::Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("malformed PROXY header: {error}"))
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;
    use crate::net::{Listener, bind};

    /// Sends `sent` a byte at a time. Returns the client's address, whether it is local, and the bytes left for the
    /// protocol.
    async fn connect(proxies: &str, sent: &[u8]) -> Option<(IpAddr, bool, String)> {
        let port = bind(([127, 0, 0, 1], 0).into()).unwrap();
        let mut client = TcpStream::connect(port.local_addr().unwrap()).await.unwrap();
        let mut listener = Listener::with_proxies(&[proxies.parse().unwrap()]);
        listener.add_port(port, None);
        let write = async move {
            for byte in sent {
                let _ = client.write_u8(*byte).await; // It may have been refused already.
                tokio::task::yield_now().await;
            }
        };
        let receive = async {
            let (mut stream, peer) = listener.accept().await.establish().await?;
            let mut rest = String::new();
            stream.read_to_string(&mut rest).await.unwrap();
            Some((peer.address.ip(), peer.is_loopback(), rest))
        };
        tokio::join!(write, receive).1
    }

    #[tokio::test]
    async fn a_listed_proxy_names_its_client_and_never_passes_for_loopback() {
        let binary = |rest: &[u8]| [v2::PROTOCOL_PREFIX, rest].concat();
        let cases = [
            (b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n".to_vec(), "192.0.2.1"),
            (b"PROXY TCP6 2001:db8::1 2001:db8::2 1 2\r\n".to_vec(), "2001:db8::1"),
            (b"PROXY UNKNOWN\r\n".to_vec(), "127.0.0.1"),
            (binary(b"\x21\x11\0\x10\xc0\0\x02\x01\xc0\0\x02\x02\0\x01\0\x02\x04\0\x01x"), "192.0.2.1"),
            (binary(b"\x20\0\0\0"), "127.0.0.1"),
            (Vec::new(), "127.0.0.1"),
        ];
        for (header, client) in cases {
            let accepted = connect("127.0.0.0/8", &[&header[..], b"PUT /"].concat()).await;
            assert_eq!(accepted, Some((client.parse().unwrap(), false, "PUT /".into())), "{}", header.escape_ascii());
        }
    }

    #[tokio::test]
    async fn a_header_means_nothing_from_any_other_address() {
        let header = "PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n";
        assert_eq!(connect("10.0.0.1", header.as_bytes()).await, Some(([127, 0, 0, 1].into(), true, header.into())));
    }

    #[tokio::test]
    async fn a_malformed_header_is_refused() {
        let endless = format!("PROXY {}", "x".repeat(200));
        for header in [b"PROXY TCP4 here there 1 2\r\n", endless.as_bytes(), b"\r\n\r\n\0\r\nQUIT\n\x31\x11\0\0"] {
            assert_eq!(connect("127.0.0.1", header).await, None, "{}", header.escape_ascii());
        }
    }
}
