//! Replies that go straight to a client's connection, on any node: no queue, no disk, at most once.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use warren_machine::queue::Returns;
use warren_machine::queue::cost;
use warren_machine::{ConsumerId, DeliveryId};
use warren_raft::{GroupId, NodeId, Note};

use crate::context::NodeContext;
use crate::group_machine::to_machine_id;
use crate::{Delivery, Event, Mailbox, Rpc};

/// What the notes of this module travel under. No queue ever has this id.
pub(crate) const GROUP: GroupId = GroupId(u64::MAX);

/// Replies are dropped while this much waits for one client, or is on its way to one node.
const WAITING_BYTES_MAX: u64 = 32 << 20;
/// A client may have this much waiting, whatever waits for others.
const FREE_BYTES: u64 = 64 << 10;
/// A sender asks for a receipt after this much.
const RECEIPT_BYTES: u64 = 1 << 20;

/// Names a [`ReplyInbox`] throughout the cluster. It cannot be guessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplyAddress {
    node: NodeId,
    secret: u128,
}

impl ReplyAddress {
    /// Reads what `to_string` wrote: 48 hexadecimal digits.
    pub fn parse(text: &str) -> Option<Self> {
        let (node, secret) = text.split_at_checked(16).filter(|(_, secret)| secret.len() == 32)?;
        Some(Self { node: NodeId(u64::from_str_radix(node, 16).ok()?), secret: u128::from_str_radix(secret, 16).ok()? })
    }
}

impl std::fmt::Display for ReplyAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:016x}{:032x}", self.node.0, self.secret)
    }
}

/// Takes replies until it is dropped. They come as [`Event::Deliveries`] under its id, in the order in which each node
/// sent them. There is nothing to settle, and their delivery ids mean nothing.
pub struct ReplyInbox {
    hub: Arc<NodeContext>,
    id: ConsumerId,
    secret: u128,
}

impl ReplyInbox {
    pub(crate) fn open(hub: &Arc<NodeContext>, mailbox: &Mailbox) -> Self {
        let (id, secret) = (hub.new_consumer(), rand::random());
        hub.replies.0.lock().boxes.insert(secret, Recipient { id, mailbox: mailbox.clone(), waiting_bytes: 0 });
        Self { hub: hub.clone(), id, secret }
    }

    /// How events name it. No consumer has the same.
    pub fn id(&self) -> ConsumerId {
        self.id
    }

    /// Where to send replies.
    pub fn address(&self) -> ReplyAddress {
        ReplyAddress { node: self.hub.node.id(), secret: self.secret }
    }

    /// Reports that a reply is going to the client. Call it for each: while too many are unreported, more are dropped.
    pub fn mark_sent(&self, reply: &Delivery) {
        let state = &mut *self.hub.replies.0.lock();
        if let Some(recipient) = state.boxes.get_mut(&self.secret) {
            let bytes = cost(reply.bytes.len() as u64).min(recipient.waiting_bytes);
            recipient.waiting_bytes -= bytes;
            state.waiting_bytes -= bytes;
        }
    }
}

impl Drop for ReplyInbox {
    fn drop(&mut self) {
        let mut state = self.hub.replies.0.lock();
        if let Some(recipient) = state.boxes.remove(&self.secret) {
            state.waiting_bytes -= recipient.waiting_bytes;
        }
    }
}

/// This node's reply boxes, and what it has sent to those of others.
pub(crate) struct Replies(Mutex<State>);

#[derive(Default)]
struct State {
    boxes: HashMap<u128, Recipient>,
    flows: BTreeMap<NodeId, Flow>,
    /// In all boxes.
    waiting_bytes: u64,
    budget_bytes: u64,
}

struct Recipient {
    id: ConsumerId,
    mailbox: Mailbox,
    waiting_bytes: u64,
}

/// Running totals of the bytes for one node.
#[derive(Default)]
struct Flow {
    links: u64,
    sent: u64,
    asked: u64,
    received: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ReplyMessage {
    /// The note's body is the reply. `receipt` is to be sent back.
    Reply {
        secret: u128,
        receipt: Option<u64>,
    },
    Received(u64),
}

/// Asks whether the box with this secret is open.
#[derive(Serialize, Deserialize)]
pub(crate) struct IsOpen(u128);

impl Rpc for IsOpen {
    const TOPIC: &'static str = "reply box";
    const LIMIT: Duration = Duration::from_secs(5);
    type Answer = bool;
}

pub(crate) fn serve(hub: &Arc<NodeContext>) {
    let asked = hub.clone();
    hub.answer(move |IsOpen(secret)| std::future::ready(asked.replies.has_box(secret)));
}

impl ReplyMessage {
    fn send(&self, hub: &Arc<NodeContext>, to: NodeId, bodies: Vec<Bytes>) {
        let head = hub.codec.encode(self).expect("every format has these words");
        hub.send(to, GROUP, Note { head: head.into(), bodies });
    }
}

impl Replies {
    pub(crate) fn new(budget_bytes: u64) -> Self {
        Self(Mutex::new(State { budget_bytes, ..State::default() }))
    }

    pub(crate) fn send(&self, hub: &Arc<NodeContext>, ReplyAddress { node, secret }: ReplyAddress, bytes: Bytes) {
        let Some(links) = hub.view.borrow().member(node).filter(|it| it.up).map(|it| it.links) else { return };
        let mut state = self.0.lock();
        let flow = state.flows.entry(node).or_default();
        if std::mem::replace(&mut flow.links, links) != links {
            flow.received = flow.sent;
        }
        if flow.sent - flow.received >= WAITING_BYTES_MAX {
            return;
        }
        flow.sent += cost(bytes.len() as u64);
        let receipt = (flow.sent - flow.asked >= RECEIPT_BYTES).then_some(flow.sent);
        flow.asked = receipt.unwrap_or(flow.asked);
        drop(state);
        ReplyMessage::Reply { secret, receipt }.send(hub, node, vec![bytes]);
    }

    pub(crate) async fn is_open(&self, hub: &Arc<NodeContext>, ReplyAddress { node, secret }: ReplyAddress) -> bool {
        if node == hub.node.id() {
            self.has_box(secret)
        } else {
            hub.ask(to_machine_id(node), &IsOpen(secret)).await == Ok(true)
        }
    }

    fn has_box(&self, secret: u128) -> bool {
        self.0.lock().boxes.contains_key(&secret)
    }

    pub(crate) fn receive(&self, hub: &Arc<NodeContext>, from: NodeId, note: &Note) {
        let word = match hub.codec.decode(&note.head) {
            Ok(word) => word,
            Err(error) => return hub.report_unreadable(from, "direct reply", &error),
        };
        let answer = self.0.lock().hear(from, &word, &note.bodies);
        answer.inspect(|answer| answer.send(hub, from, Vec::new()));
    }
}

impl State {
    fn hear(&mut self, from: NodeId, word: &ReplyMessage, bodies: &[Bytes]) -> Option<ReplyMessage> {
        match *word {
            ReplyMessage::Reply { secret, receipt } => {
                if let Some(bytes) = bodies.first() {
                    self.take(secret, bytes);
                }
                receipt.map(ReplyMessage::Received)
            }
            ReplyMessage::Received(total) => {
                let flow = self.flows.get_mut(&from)?;
                flow.received = total.clamp(flow.received, flow.sent);
                None
            }
        }
    }

    /// Copies the reply, which would otherwise keep alive the large buffer that it arrived in.
    fn take(&mut self, secret: u128, bytes: &[u8]) {
        let Some(recipient) = self.boxes.get_mut(&secret) else { return };
        let cost = cost(bytes.len() as u64);
        // Clients that are behind leave half of the budget to those that keep up.
        let node_bytes_max =
            if recipient.waiting_bytes < FREE_BYTES { self.budget_bytes } else { self.budget_bytes / 2 };
        let is_free = recipient.waiting_bytes + cost <= FREE_BYTES;
        if !is_free && (recipient.waiting_bytes >= WAITING_BYTES_MAX || self.waiting_bytes >= node_bytes_max) {
            return;
        }
        recipient.waiting_bytes += cost;
        self.waiting_bytes += cost;
        let reply = Delivery { id: DeliveryId(0), returns: Returns::default(), bytes: Bytes::copy_from_slice(bytes) };
        let _ = recipient.mailbox.send(Event::Deliveries { consumer: recipient.id, deliveries: vec![reply] });
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    #[test]
    fn clients_that_do_not_read_share_half_a_budget_and_cost_others_no_reply() {
        static REPLY: [u8; 100_000] = [0; 100_000];
        let mut state = State { budget_bytes: 2_000_000, ..State::default() };
        let (mailbox, events) = mpsc::unbounded_channel();
        for secret in 0..4 {
            state.boxes.insert(secret, Recipient { id: ConsumerId(0), mailbox: mailbox.clone(), waiting_bytes: 0 });
        }
        for secret in [0, 1, 2].repeat(100) {
            state.take(secret, &REPLY);
        }
        assert_eq!(events.len(), 10);
        state.take(3, &REPLY);
        assert_eq!(events.len(), 11);
    }
}
