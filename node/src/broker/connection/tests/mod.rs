//! Drives a [`Connection`] as a front end would, on a single node that has no sockets.
//!
//! This file has that front end. Each line that a test expects is an event, after the number of its channel.

mod consuming;
mod publishing;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::{Ipv4Addr, SocketAddr};

use tempfile::TempDir;
use tokio::time::timeout;
use warren_machine::queue::Settlement;
use warren_machine::{ConsumerId, Table};
use warren_replication::{Cluster, QUORUM_TIMEOUT, Settings, Timeouts};

use super::*;
use crate::broker::{
    Address, BindingSpec, Broker, CertificateName, Draft, Envelope, GUEST, Hashing, Limits, LoginRules, Message,
    MessageRewriter, QueueSpec, Resource, User,
};
use crate::observe::{Observer, Profile, Setup};

const ONE: ChannelId = ChannelId(1);
const TWO: ChannelId = ChannelId(2);

/// How long a test waits for an event before it fails.
const DEADLINE: Duration = Duration::from_mins(1);

/// A front end that encodes each event as a line of text. It has channels [`ONE`] and [`TWO`] open.
struct FrontEnd {
    connection: Connection,
    /// What it tells the connection of its output.
    unsent_bytes: usize,
    lines: VecDeque<String>,
    /// Oldest first.
    unsettled: VecDeque<DeliveryRef>,
    last_consumer: Option<ConsumerId>,
    _data_dir: TempDir,
}

impl FrontEnd {
    async fn start(queues: &[&str]) -> Self {
        let data_dir = tempfile::tempdir().unwrap();
        let broker = start_broker(&data_dir).await;
        let client = broker.connect(User::operator(), "/").await.unwrap();
        let registration = broker.observer().register(client.id(), profile());
        let mut front = Self {
            connection: Connection::new(client, registration),
            unsent_bytes: 0,
            lines: VecDeque::new(),
            unsettled: VecDeque::new(),
            last_consumer: None,
            _data_dir: data_dir,
        };
        for name in queues {
            front.client().declare_queue(queue(name)).await.unwrap();
        }
        front.connection.open_channel(ONE);
        front.connection.open_channel(TWO);
        front.expect(&["1 done", "2 done"]).await;
        front
    }

    fn client(&self) -> Client {
        self.connection.client().clone()
    }

    async fn bind_to_fanout(&self, queue: &str) {
        let destination = Resource::Queue(queue.to_owned());
        let spec =
            BindingSpec { source: "amq.fanout".into(), destination, key: String::new(), arguments: Table::new() };
        self.client().bind(spec).await.unwrap();
    }

    async fn ready_in(&self, queue: &str) -> u64 {
        self.client().inspect_queue(queue).await.unwrap().ready
    }

    fn set_alarm(&self, is_raised: bool) {
        self.client().cluster().set_low_on_memory(is_raised);
    }

    async fn raise_alarm(&self) {
        self.set_alarm(true);
        let mut alarm = self.client().cluster().alarm();
        timeout(DEADLINE, alarm.wait_for(Option::is_some)).await.unwrap().unwrap();
    }

    /// Publishes on channel [`ONE`] to the default exchange, and waits until the queue has the messages.
    async fn fill(&mut self, queue: &str, bodies: &[&str]) {
        for body in bodies {
            self.connection.publish(ONE, message("", queue, body.as_bytes()), PublishOptions::default());
        }
        self.connection.flush(ONE);
        self.expect(&["1 done"]).await;
    }

    async fn subscribe(&mut self, queue: &str) {
        self.connection.subscribe(ONE, queue.to_owned(), ConsumerSpec::default());
        self.expect(&["1 subscribed"]).await;
    }

    fn settle_oldest(&mut self, how: Settlement) {
        self.connection.settle(ONE, self.unsettled.pop_front().unwrap(), how);
    }

    fn take_unsettled(&mut self) -> Vec<DeliveryRef> {
        self.unsettled.drain(..).collect()
    }

    /// Runs passes until there are this many lines, and compares them.
    async fn expect(&mut self, expected: &[&str]) {
        let lines = poll_fn(|cx| {
            self.pass(cx);
            if self.lines.len() >= expected.len() { Poll::Ready(()) } else { Poll::Pending }
        });
        let has_enough = timeout(DEADLINE, lines).await.is_ok();
        assert!(has_enough, "timed out waiting for {expected:?}, and got {:?}", self.lines);
        assert_eq!(self.lines.drain(..expected.len()).collect::<Vec<_>>(), expected);
    }

    /// Runs passes until the connection is in a state that no event tells of.
    async fn run_until(&mut self, holds: impl Fn(&Connection) -> bool) {
        let reached = poll_fn(|cx| {
            self.pass(cx);
            if holds(&self.connection) { Poll::Ready(()) } else { Poll::Pending }
        });
        timeout(DEADLINE, reached).await.unwrap();
    }

    async fn next_line(&mut self) -> String {
        let line = poll_fn(|cx| {
            self.pass(cx);
            self.lines.pop_front().map_or(Poll::Pending, Poll::Ready)
        });
        timeout(DEADLINE, line).await.unwrap()
    }

    /// Runs passes until a queue has this many ready messages.
    async fn run_until_ready(&mut self, queue: &str, count: u64) {
        let reached = async {
            while self.ready_in(queue).await != count {
                self.run_until(|_| true).await;
            }
        };
        timeout(DEADLINE, reached).await.unwrap();
    }

    /// Checks that one more pass yields nothing.
    async fn expect_nothing(&mut self) {
        self.run_until(|_| true).await;
        assert!(self.lines.is_empty(), "{:?}", self.lines);
    }

    fn pass(&mut self, cx: &mut Context<'_>) {
        let mut output = BytesMut::new();
        self.connection.begin_pass(cx, &mut output).unwrap();
        while let Poll::Ready(event) = self.connection.poll_event(cx, self.unsent_bytes) {
            match event {
                Event::Channel(channel, event) => self.encode(channel, event),
                Event::Blocked(_) => self.lines.push_back("blocked".to_owned()),
                Event::Unblocked => self.lines.push_back("unblocked".to_owned()),
            }
        }
        self.connection.end_pass(cx, InputSizes::default(), &mut output);
    }

    fn encode(&mut self, channel: ChannelId, event: ChannelEvent) {
        let text = match event {
            ChannelEvent::Confirmed(batch) => {
                for (id, outcome) in batch.outcomes {
                    self.lines.push_back(format!("{} confirm {} {outcome:?}", channel.0, id.0));
                }
                return;
            }
            ChannelEvent::Returned(stored) => format!("return {}", body_of(&stored)),
            ChannelEvent::Delivered(_, delivery) => format!("deliver {}", self.keep(delivery)),
            ChannelEvent::ConsumerEnded(_, ending) => format!("ended {ending:?}"),
            ChannelEvent::Answered(Answer::Done | Answer::Queue { .. } | Answer::Dropped(_)) => "done".to_owned(),
            ChannelEvent::Answered(Answer::Subscribed(consumer)) => {
                self.last_consumer = Some(consumer);
                "subscribed".to_owned()
            }
            ChannelEvent::Answered(Answer::Got { delivery, remaining }) => {
                format!("got {}, {remaining} left", self.keep(delivery))
            }
            ChannelEvent::Answered(Answer::QueueEmpty) => "empty".to_owned(),
            ChannelEvent::Answered(Answer::RolledBack(deliveries)) => {
                self.unsettled.extend(deliveries);
                "rolled back".to_owned()
            }
            ChannelEvent::Answered(Answer::Closed) => "closed".to_owned(),
            ChannelEvent::Failed(failed_in, error) => {
                let unsettled = self.take_unsettled();
                self.connection.abort_channel(channel, unsettled);
                format!("failed in {failed_in:?}: {error}")
            }
        };
        self.lines.push_back(format!("{} {text}", channel.0));
    }

    fn keep(&mut self, delivery: Delivery) -> String {
        self.unsettled.extend(delivery.unsettled);
        format!("{}{}", body_of(&delivery.bytes), if delivery.is_redelivered { " again" } else { "" })
    }
}

async fn start_broker(data_dir: &TempDir) -> Broker {
    let settings = Settings {
        name: "test".to_owned(),
        zone: None,
        data_dir: data_dir.path().to_owned(),
        peering: None,
        disk_free_bytes_min: 0,
        memory_bytes_max: None,
        waits: Timeouts { heal_after: Duration::from_hours(1), unload_after: Duration::from_hours(1) },
    };
    let cluster = Cluster::start(settings, MessageRewriter).await.unwrap();
    let data_dir = data_dir.path().to_owned();
    let setup = Setup { name: "test".to_owned(), listeners: Vec::new(), data_dir, memory_bytes_max: None };
    let certificate_name = CertificateName::default();
    let logins = LoginRules { hashing: Hashing::Sha256, loopback_users: Vec::new(), certificate_name };
    let broker = Broker::new(cluster.clone(), Limits::default(), logins, Observer::start(&cluster, setup));
    cluster.await_catalog().await.unwrap();
    broker.create_first_user(GUEST, GUEST).await.unwrap();
    broker
}

fn profile() -> Profile {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    Profile {
        user: GUEST.to_owned(),
        vhost: "/".to_owned(),
        protocol: "test".to_owned(),
        peer: address,
        local: address,
        tls: None,
        mechanism: String::new(),
        client_properties: Table::new(),
        heartbeat: Duration::ZERO,
        frame_max: 0,
        channel_max: 2,
    }
}

fn queue(name: &str) -> QueueSpec {
    QueueSpec { name: name.to_owned(), durable: true, exclusive: false, auto_delete: false, arguments: Table::new() }
}

fn message(exchange: &str, routing_key: &str, body: &[u8]) -> Message {
    let address = Address { exchange: exchange.as_bytes(), routing_key: routing_key.as_bytes() };
    let draft = Draft::from_table(&User::operator(), Limits::default(), address, &Table::new(), body.len() as u64);
    let mut draft = draft.unwrap();
    draft.append(body);
    draft.finish()
}

fn body_of(stored: &[u8]) -> String {
    String::from_utf8_lossy(Envelope::open(stored).unwrap().body).into_owned()
}

fn confirmed(id: u64) -> PublishOptions {
    PublishOptions { confirm: Some(PublishId(id)), ..PublishOptions::default() }
}

fn has_parked_deliveries(connection: &Connection) -> bool {
    connection.channels.waiting_output().parked_bytes > 0
}
