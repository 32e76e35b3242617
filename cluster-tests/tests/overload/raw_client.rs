//! An AMQP client that does nothing unless it is told to: it reads no socket and sends no heartbeat by itself.

use std::net::Ipv4Addr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;
use warren_cluster_tests::{Node, in_time};
use warren_proto::amqp091::protocol::{AMQPClass, basic, channel, confirm, connection};
use warren_proto::amqp091::types::FieldTable;
use warren_proto::amqp091::{FrameKind, FrameWriter, Method, PROTOCOL_HEADER};

const FRAME_MAX: u32 = 128 << 10;
pub(crate) const CHANNEL: u16 = 1;
/// With its default buffers, the kernel would hold megabytes for each client that the node should have to hold.
const SOCKET_BUFFER_BYTES: u32 = 128 << 10;
/// A write that makes no progress for this long counts as held up. A test must pass even if that guess is wrong.
const HELD_UP_AFTER: Duration = Duration::from_secs(2);

pub(crate) struct RawClient(BufReader<TcpStream>);

/// A message whose body is its number, over and over.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Delivered {
    pub(crate) number: u64,
    pub(crate) redelivered: bool,
}

impl RawClient {
    /// A socket on which nothing has been sent.
    pub(crate) async fn dial(port: u16) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES).unwrap();
        socket.set_send_buffer_size(SOCKET_BUFFER_BYTES).unwrap();
        let stream = in_time("a connection", socket.connect((Ipv4Addr::LOCALHOST, port).into())).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self(BufReader::with_capacity(1024, stream))
    }

    /// A connection with one channel and no heartbeats.
    pub(crate) async fn open(node: &Node) -> Self {
        Self::try_open(node, "guest", 0).await.unwrap()
    }

    /// The user's password is their name. The error is the code with which the node has refused.
    pub(crate) async fn try_open(node: &Node, user: &str, heartbeat: u16) -> Result<Self, u16> {
        use connection::AMQPMethod::{Close, Open, StartOk, TuneOk};
        let mut raw = Self::dial(node.amqp_port).await;
        raw.write(&PROTOCOL_HEADER).await;
        raw.next_method().await;
        let hello = connection::StartOk {
            client_properties: FieldTable::default(),
            mechanism: "PLAIN".into(),
            response: format!("\0{user}\0{user}").into(),
            locale: "en_US".into(),
        };
        raw.call(0, AMQPClass::Connection(StartOk(hello))).await;
        let tuning = connection::TuneOk { channel_max: CHANNEL, frame_max: FRAME_MAX, heartbeat };
        raw.send(0, AMQPClass::Connection(TuneOk(tuning))).await;
        let open = Open(connection::Open { virtual_host: "/".into() });
        if let AMQPClass::Connection(Close(close)) = raw.call(0, AMQPClass::Connection(open)).await {
            return Err(close.reply_code);
        }
        raw.call(CHANNEL, AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {}))).await;
        Ok(raw)
    }

    pub(crate) async fn select_confirms(&mut self) {
        let select = confirm::AMQPMethod::Select(confirm::Select { nowait: false });
        self.call(CHANNEL, AMQPClass::Confirm(select)).await;
    }

    /// Starts a consumer without a prefetch limit, and waits for no answer.
    pub(crate) async fn consume(&mut self, queue: &str) {
        let consume = basic::Consume { queue: queue.into(), nowait: true, ..basic::Consume::default() };
        self.send(CHANNEL, AMQPClass::Basic(basic::AMQPMethod::Consume(consume))).await;
    }

    /// Asks for a message, and waits for no answer.
    pub(crate) async fn get(&mut self, queue: &str) {
        let get = basic::Get { queue: queue.into(), no_ack: false };
        self.send(CHANNEL, AMQPClass::Basic(basic::AMQPMethod::Get(get))).await;
    }

    pub(crate) async fn write(&mut self, bytes: &[u8]) {
        in_time("the node to read", self.0.write_all(bytes)).await.unwrap();
    }

    /// Writes until all is written, which returns true, or until the node has stopped reading.
    pub(crate) async fn try_write(&mut self, bytes: &[u8]) -> bool {
        for piece in bytes.chunks(SOCKET_BUFFER_BYTES as usize) {
            if !matches!(timeout(HELD_UP_AFTER, self.0.write_all(piece)).await, Ok(Ok(()))) {
                return false;
            }
        }
        true
    }

    pub(crate) async fn await_confirm(&mut self) {
        let (kind, payload) = self.next_frame().await;
        assert!(kind == FrameKind::Method as u8 && payload.starts_with(b"\0\x3c\0\x50"), "{}", payload.escape_ascii());
    }

    /// The next message, by `basic.deliver` or `basic.get-ok`.
    pub(crate) async fn receive(&mut self) -> Delivered {
        let redelivered = match self.next_method().await {
            AMQPClass::Basic(basic::AMQPMethod::Deliver(deliver)) => deliver.redelivered,
            AMQPClass::Basic(basic::AMQPMethod::GetOk(got)) => got.redelivered,
            other => panic!("instead of a message: {other:?}"),
        };
        let (_, header) = self.next_frame().await;
        let size = u64::from_be_bytes(header[4..12].try_into().unwrap());
        let mut body = Vec::new();
        while (body.len() as u64) < size {
            body.append(&mut self.next_frame().await.1);
        }
        assert!(body[8..] == body[..body.len() - 8], "a body is corrupt");
        Delivered { number: u64::from_be_bytes(body[..8].try_into().unwrap()), redelivered }
    }

    /// The code of the `connection.close` that comes next.
    pub(crate) async fn closed_with(&mut self) -> u16 {
        match self.next_method().await {
            AMQPClass::Connection(connection::AMQPMethod::Close(close)) => close.reply_code,
            other => panic!("instead of a close: {other:?}"),
        }
    }

    /// Reads up to the end of this text.
    pub(crate) async fn await_text(&mut self, text: &str) {
        let mut received = Vec::new();
        while !received.ends_with(text.as_bytes()) {
            received.push(in_time(text, self.0.read_u8()).await.unwrap());
        }
    }

    /// Waits until the node has closed the socket, and returns what it sent before that.
    pub(crate) async fn read_until_closed(mut self) -> String {
        let mut text = Vec::new();
        let _ = in_time("the node to close a socket", self.0.read_to_end(&mut text)).await; // A reset is an end too.
        String::from_utf8_lossy(&text).into_owned()
    }

    pub(crate) async fn call(&mut self, channel: u16, method: AMQPClass) -> AMQPClass {
        self.send(channel, method).await;
        self.next_method().await
    }

    async fn send(&mut self, channel: u16, method: AMQPClass) {
        let mut out = FrameWriter::new(FRAME_MAX);
        out.method(channel, &method);
        self.write(out.buffer()).await;
    }

    pub(crate) async fn next_method(&mut self) -> AMQPClass {
        match Method::parse(&self.next_frame().await.1).unwrap() {
            (_, Method::Other(method)) => method,
            (id, _) => panic!("an unexpected method: {id:?}"),
        }
    }

    /// The kind and the payload of the next frame that is not a heartbeat.
    async fn next_frame(&mut self) -> (u8, Vec<u8>) {
        loop {
            let mut head = [0; 7];
            in_time("a frame", self.0.read_exact(&mut head)).await.unwrap();
            let [kind, _, _, size @ ..] = head;
            let mut payload = vec![0; u32::from_be_bytes(size) as usize + 1];
            in_time("the rest of a frame", self.0.read_exact(&mut payload)).await.unwrap();
            payload.pop();
            if kind != FrameKind::Heartbeat as u8 {
                return (kind, payload);
            }
        }
    }
}

/// The frame of a method on the client's channel.
pub(crate) fn method(method: &AMQPClass) -> Vec<u8> {
    let mut out = FrameWriter::new(FRAME_MAX);
    out.method(CHANNEL, method);
    out.buffer().to_vec()
}

/// The frames of a mandatory message for a queue.
pub(crate) fn message(queue: &str, number: u64, body_bytes: usize) -> Vec<u8> {
    let publish = basic::Publish { routing_key: queue.into(), mandatory: true, ..basic::Publish::default() };
    let mut frames = method(&AMQPClass::Basic(basic::AMQPMethod::Publish(publish)));
    let mut add = |kind: FrameKind, payload: &[u8]| {
        let size = u32::try_from(payload.len()).unwrap().to_be_bytes();
        for part in [&[kind as u8][..], &CHANNEL.to_be_bytes(), &size, payload, b"\xce"] {
            frames.extend_from_slice(part);
        }
    };
    add(FrameKind::Header, &[&b"\0\x3c\0\0"[..], &(body_bytes as u64).to_be_bytes(), b"\0\0"].concat());
    for piece in number.to_be_bytes().repeat(body_bytes / 8).chunks(FRAME_MAX as usize - 8) {
        add(FrameKind::Body, piece);
    }
    frames
}
