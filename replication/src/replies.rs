//! Replies that go straight to a client's connection, on any node: no queue, no disk, at most once.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use warren_machine::queue::RequeueCount;
use warren_machine::queue::cost;
use warren_machine::{ConsumerId, DeliveryId};
use warren_raft::{GroupId, NodeId, PeerMessage};

use crate::context::NodeContext;
use crate::ids::to_raft_id;
use crate::rpc::{Rpc, RpcService};
use crate::session::{Delivery, Event, Mailbox};

/// The group id that marks a peer message as a direct reply. No queue ever has this id.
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
    /// The node of the requester's connection.
    pub node: warren_machine::NodeId,
    /// Which inbox on that node.
    pub secret: u128,
}

/// Receives replies until it is dropped. They come as [`Event::Deliveries`] under its id, in the order in which each
/// node sent them. There is nothing to settle, and their delivery ids mean nothing.
pub struct ReplyInbox {
    replies: Arc<Replies>,
    id: ConsumerId,
    secret: u128,
}

impl ReplyInbox {
    pub(crate) fn open(replies: &Arc<Replies>, mailbox: &Mailbox) -> Self {
        let id = replies.context.new_consumer_id();
        let secret = rand::random();
        replies.state.lock().inboxes.insert(secret, Recipient { id, mailbox: mailbox.clone(), waiting_bytes: 0 });
        Self { replies: replies.clone(), id, secret }
    }

    /// The id in this inbox's events. No consumer has the same.
    pub fn id(&self) -> ConsumerId {
        self.id
    }

    /// Where to send replies.
    pub fn address(&self) -> ReplyAddress {
        ReplyAddress { node: self.replies.context.origin.node, secret: self.secret }
    }

    /// Reports that a reply is going to the client. Call it for each: while too many are unreported, more are dropped.
    pub fn mark_sent(&self, reply: &Delivery) {
        let state = &mut *self.replies.state.lock();
        if let Some(recipient) = state.inboxes.get_mut(&self.secret) {
            let bytes = cost(reply.bytes.len() as u64).min(recipient.waiting_bytes);
            recipient.waiting_bytes -= bytes;
            state.waiting_bytes -= bytes;
        }
    }
}

impl Drop for ReplyInbox {
    fn drop(&mut self) {
        let mut state = self.replies.state.lock();
        if let Some(recipient) = state.inboxes.remove(&self.secret) {
            state.waiting_bytes -= recipient.waiting_bytes;
        }
    }
}

/// This node's reply inboxes, and what it has sent to those of others.
pub(crate) struct Replies {
    context: Arc<NodeContext>,
    rpc: Arc<RpcService>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    inboxes: HashMap<u128, Recipient>,
    flows: BTreeMap<NodeId, Flow>,
    /// The total of all inboxes.
    waiting_bytes: u64,
    budget_bytes: u64,
}

struct Recipient {
    id: ConsumerId,
    mailbox: Mailbox,
    waiting_bytes: u64,
}

/// Running totals of the bytes for one node: sent, sent when a receipt was last asked for, and known to be received.
#[derive(Default)]
struct Flow {
    links: u64,
    sent: u64,
    asked: u64,
    received: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ReplyMessage {
    /// The peer message's body is the reply. `receipt` is to be sent back in `Received`.
    Reply {
        secret: u128,
        receipt: Option<u64>,
    },
    Received(u64),
}

/// Asks whether the inbox with this secret is open.
#[derive(Serialize, Deserialize)]
pub(crate) struct IsOpen(u128);

impl Rpc for IsOpen {
    const TOPIC: &'static str = "reply box";
    const LIMIT: Duration = Duration::from_secs(5);
    type Answer = bool;
}

impl Replies {
    pub(crate) fn new(context: Arc<NodeContext>, rpc: Arc<RpcService>) -> Arc<Self> {
        let state = State { budget_bytes: context.node.admission().budget_bytes().into(), ..State::default() };
        Arc::new(Self { context, rpc, state: Mutex::new(state) })
    }

    /// Registers this module's RPC.
    pub(crate) fn serve(self: &Arc<Self>) {
        self.rpc.answer_with(self.clone(), |replies, IsOpen(secret)| std::future::ready(replies.has_inbox(secret)));
    }

    pub(crate) fn send(&self, ReplyAddress { node, secret }: ReplyAddress, bytes: Bytes) {
        let node = to_raft_id(node);
        let links = self.context.view.borrow().member(node).filter(|member| member.up).map(|member| member.links);
        let Some(links) = links else { return };
        let mut state = self.state.lock();
        let flow = state.flows.entry(node).or_default();
        // What was sent over an earlier link has arrived or is lost.
        if flow.links != links {
            flow.links = links;
            flow.received = flow.sent;
        }
        if flow.sent - flow.received >= WAITING_BYTES_MAX {
            return;
        }
        flow.sent += cost(bytes.len() as u64);
        let mut receipt = None;
        if flow.sent - flow.asked >= RECEIPT_BYTES {
            flow.asked = flow.sent;
            receipt = Some(flow.sent);
        }
        drop(state);
        self.send_message(node, &ReplyMessage::Reply { secret, receipt }, vec![bytes]);
    }

    fn send_message(&self, to: NodeId, head: &ReplyMessage, bodies: Vec<Bytes>) {
        let head = self.context.codec.encode(head).expect("every format has these variants");
        self.context.send(to, GROUP, PeerMessage { head: head.into(), bodies });
    }

    pub(crate) async fn is_open(&self, ReplyAddress { node, secret }: ReplyAddress) -> bool {
        if node == self.context.origin.node {
            self.has_inbox(secret)
        } else {
            self.rpc.ask(node, &IsOpen(secret)).await == Ok(true)
        }
    }

    fn has_inbox(&self, secret: u128) -> bool {
        self.state.lock().inboxes.contains_key(&secret)
    }

    pub(crate) fn receive(&self, from: NodeId, message: &PeerMessage) {
        let head = match self.context.codec.decode(&message.head) {
            Ok(head) => head,
            Err(error) => return self.context.report_unreadable(from, "direct reply", &error),
        };
        let answer = self.state.lock().receive(from, &head, &message.bodies);
        if let Some(answer) = answer {
            self.send_message(from, &answer, Vec::new());
        }
    }
}

impl State {
    /// Returns the receipt to send back, if the sender has asked for one.
    fn receive(&mut self, from: NodeId, head: &ReplyMessage, bodies: &[Bytes]) -> Option<ReplyMessage> {
        match *head {
            ReplyMessage::Reply { secret, receipt } => {
                if let Some(bytes) = bodies.first() {
                    self.deliver(secret, bytes);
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
    fn deliver(&mut self, secret: u128, bytes: &[u8]) {
        let Some(recipient) = self.inboxes.get_mut(&secret) else { return };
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
        let reply =
            Delivery { id: DeliveryId(0), returns: RequeueCount::default(), bytes: Bytes::copy_from_slice(bytes) };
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
            state.inboxes.insert(secret, Recipient { id: ConsumerId(0), mailbox: mailbox.clone(), waiting_bytes: 0 });
        }
        for secret in [0, 1, 2].repeat(100) {
            state.deliver(secret, &REPLY);
        }
        assert_eq!(events.len(), 10);
        state.deliver(3, &REPLY);
        assert_eq!(events.len(), 11);
    }
}
