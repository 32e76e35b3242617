//! One-off requests to one node or to all, over the links between them. Nothing is stored or replicated.
//!
//! A new RPC is defined beside its use: a type that implements [`Rpc`], and a handler that is registered at the start.
//! A node that is down is not asked, and one that goes down is not waited for.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;
use warren_machine::NodeId;
use warren_raft::{GroupId, PeerMessage, View};

use crate::codec::{Codec, Unreadable};
use crate::context::NodeContext;
use crate::ids::{to_machine_id, to_raft_id};
use crate::quorum_timeout::timeout_while;

/// The group id that marks a peer message as an RPC. No queue ever has this id.
pub(crate) const GROUP: GroupId = GroupId(u64::MAX - 1);

const ANSWER_BYTES_MAX: usize = 64 << 20;
/// A node works on this many answers at once, and refuses further requests.
const ANSWERING_MAX: usize = 4096;

/// A request that one node can send another. It is sent again if a link breaks, so it must be harmless to repeat.
pub trait Rpc: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Identifies this type of request on the wire. No two types may share a topic.
    const TOPIC: &'static str;
    /// How long a node that is up gets to answer.
    const LIMIT: Duration = Duration::from_secs(2);
    /// Whether the answer can be so large that its time on a slow link must not count towards [`Self::LIMIT`].
    const HAS_LARGE_ANSWER: bool = false;
    /// What comes back.
    type Answer: Serialize + DeserializeOwned + Send + 'static;
}

/// Why a node has given no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum RpcError {
    /// The node was down, or went down.
    #[error("the node is down")]
    Down,
    /// [`Rpc::LIMIT`] has passed.
    #[error("the node has not answered in time")]
    Late,
    /// The node is still starting, or runs a release that does not have this RPC.
    #[error("the node cannot answer that")]
    NotUnderstood,
    /// The node has too many other requests.
    #[error("the node is too busy to answer")]
    Busy,
    /// The answer is over 64 MiB.
    #[error("the answer is too large")]
    TooLarge,
}

/// The answers of all nodes to one request.
#[derive(Clone, Debug, Default)]
pub struct RpcAnswers<T> {
    /// What the nodes have answered. It is complete only if no node is missing.
    pub found: T,
    /// The names of the nodes that have not answered.
    pub missing: Vec<String>,
}

impl<T> RpcAnswers<T> {
    /// Transforms `found`, and keeps `missing`.
    pub fn map<U>(self, make: impl FnOnce(T) -> U) -> RpcAnswers<U> {
        RpcAnswers { found: make(self.found), missing: self.missing }
    }
}

type Outcome = Result<Bytes, RpcError>;
type Handler = Arc<dyn Fn(&[u8]) -> Result<BoxFuture<'static, Outcome>, Unreadable> + Send + Sync>;

/// This node's handlers, and its calls that wait for an answer.
pub(crate) struct RpcService {
    context: Arc<NodeContext>,
    /// By topic.
    handlers: RwLock<HashMap<&'static str, Handler>>,
    answering: Arc<Semaphore>,
    /// By the id of the call.
    callers: Mutex<HashMap<u64, oneshot::Sender<Outcome>>>,
}

/// The head of a peer message. Its one body is the encoded request or answer.
#[derive(Serialize, Deserialize)]
pub(crate) enum RpcMessage {
    Request { id: u64, topic: String },
    Answer { id: u64, outcome: Result<(), RpcError> },
}

/// One attempt at a request. An answer that comes after this is dropped is ignored.
struct Call<'a> {
    service: &'a RpcService,
    id: u64,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.service.callers.lock().remove(&self.id);
    }
}

impl RpcService {
    pub(crate) fn new(context: Arc<NodeContext>) -> Arc<Self> {
        Arc::new(Self {
            context,
            handlers: RwLock::default(),
            answering: Arc::new(Semaphore::new(ANSWERING_MAX)),
            callers: Mutex::default(),
        })
    }

    /// Registers the handler for one type of request.
    pub(crate) fn answer<Q: Rpc, A>(&self, answer: impl Fn(Q) -> A + Send + Sync + 'static)
    where
        A: Future<Output = Q::Answer> + Send + 'static,
    {
        let codec = self.context.codec.clone();
        let handler = move |request: &[u8]| {
            let answer = answer(codec.decode(request)?);
            let codec = codec.clone();
            let work = async move {
                let answer = timeout(Q::LIMIT, answer).await.or(Err(RpcError::Late))?;
                let answer = encode(&codec, Q::TOPIC, &answer)?;
                if answer.len() > ANSWER_BYTES_MAX { Err(RpcError::TooLarge) } else { Ok(answer) }
            };
            Ok(work.boxed())
        };
        let earlier = self.handlers.write().insert(Q::TOPIC, Arc::new(handler));
        assert!(earlier.is_none(), "two RPCs have the topic {:?}", Q::TOPIC);
    }

    /// Like [`Self::answer`], and gives the handler its own clone of `state` for each request.
    pub(crate) fn answer_with<S, Q: Rpc, A>(&self, state: S, answer: impl Fn(S, Q) -> A + Send + Sync + 'static)
    where
        S: Clone + Send + Sync + 'static,
        A: Future<Output = Q::Answer> + Send + 'static,
    {
        self.answer(move |request| answer(state.clone(), request));
    }

    /// Asks one node, which may be this one.
    pub(crate) async fn ask<Q: Rpc>(&self, node: NodeId, request: &Q) -> Result<Q::Answer, RpcError> {
        let node = to_raft_id(node);
        let request = encode(&self.context.codec, Q::TOPIC, request)?;
        let is_progressing = || Q::HAS_LARGE_ANSWER && self.is_in_transit(node);
        let (outcome, _) = timeout_while(Q::LIMIT, self.keep_asking(node, Q::TOPIC, request), is_progressing).await;
        let answer = outcome.unwrap_or(Err(RpcError::Late))?;
        self.context.codec.decode(&answer).map_err(|error| {
            self.context.report_unreadable(node, Q::TOPIC, &error);
            RpcError::NotUnderstood
        })
    }

    /// Whether requests or answers are still crossing a slow link between this node and `node`.
    pub(crate) fn is_in_transit(&self, node: warren_raft::NodeId) -> bool {
        self.context.node.is_in_transit(node, GROUP)
    }

    /// Asks all nodes at once, this one included.
    pub(crate) async fn ask_all<Q: Rpc>(&self, request: &Q) -> RpcAnswers<Vec<(NodeId, Q::Answer)>> {
        let mut nodes = Vec::new();
        for (node, member) in self.context.view.borrow().members() {
            nodes.push((to_machine_id(node), member.name.clone()));
        }
        let answers = join_all(nodes.iter().map(|(node, _)| self.ask(*node, request))).await;
        let mut gathered = RpcAnswers { found: Vec::new(), missing: Vec::new() };
        for ((node, name), answer) in nodes.into_iter().zip(answers) {
            match answer {
                Ok(answer) => gathered.found.push((node, answer)),
                Err(_) => gathered.missing.push(name),
            }
        }
        gathered.missing.sort_unstable();
        gathered
    }

    /// Sends the request, and sends it again over each new link, until the node answers or is down.
    async fn keep_asking(&self, node: warren_raft::NodeId, topic: &str, request: Bytes) -> Outcome {
        let mut view = self.context.view.clone();
        let links = |view: &View| view.member(node).filter(|member| member.up).map(|member| member.links);
        loop {
            let links_before = links(&view.borrow()).ok_or(RpcError::Down)?;
            let call = Call { service: self, id: rand::random() };
            let (caller, answer) = oneshot::channel();
            self.callers.lock().insert(call.id, caller);
            self.send(node, &RpcMessage::Request { id: call.id, topic: topic.to_owned() }, request.clone());
            let link_change = view.wait_for(|view| links(view) != Some(links_before));
            tokio::select! {
                biased;
                Ok(outcome) = answer => return outcome,
                is_stopping = link_change.map(|seen| seen.is_err()) => {
                    if is_stopping {
                        return Err(RpcError::Down);
                    }
                }
            }
        }
    }

    /// Receives a request or an answer. Each handler runs in a task of its own, so that no link waits for it.
    pub(crate) fn receive(self: &Arc<Self>, from: warren_raft::NodeId, mut message: PeerMessage) {
        let body = message.bodies.pop().unwrap_or_default();
        match self.context.codec.decode(&message.head) {
            Ok(RpcMessage::Request { id, topic }) => {
                if let Err(reason) = self.spawn_handler(from, id, &topic, body) {
                    self.send_answer(from, id, Err(reason));
                }
            }
            Ok(RpcMessage::Answer { id, outcome }) => {
                let caller = self.callers.lock().remove(&id);
                if let Some(caller) = caller {
                    let _ = caller.send(outcome.map(|()| body)); // The caller may have stopped waiting.
                }
            }
            Err(error) => self.context.report_unreadable(from, "RPC", &error),
        }
    }

    fn spawn_handler(
        self: &Arc<Self>,
        caller: warren_raft::NodeId,
        id: u64,
        topic: &str,
        request: Bytes,
    ) -> Result<(), RpcError> {
        let known = self.handlers.read().get_key_value(topic).map(|(&topic, handler)| (topic, handler.clone()));
        let (topic, handler) = known.ok_or(RpcError::NotUnderstood)?;
        let permit = self.answering.clone().try_acquire_owned().or(Err(RpcError::Busy))?;
        let service = self.clone();
        self.context.node.spawn(async move {
            let outcome = match handler(&request) {
                Ok(work) => work.await,
                Err(error) => {
                    service.context.report_unreadable(caller, topic, &error);
                    Err(RpcError::NotUnderstood)
                }
            };
            service.send_answer(caller, id, outcome);
            drop(permit);
        });
        Ok(())
    }

    fn send_answer(&self, caller: warren_raft::NodeId, id: u64, outcome: Outcome) {
        match outcome {
            Ok(answer) => self.send(caller, &RpcMessage::Answer { id, outcome: Ok(()) }, answer),
            Err(error) => self.send(caller, &RpcMessage::Answer { id, outcome: Err(error) }, Bytes::new()),
        }
    }

    fn send(&self, to: warren_raft::NodeId, head: &RpcMessage, body: Bytes) {
        let head = self.context.codec.encode(head).expect("every format has these variants");
        self.context.send(to, GROUP, PeerMessage { head: head.into(), bodies: vec![body] });
    }
}

fn encode(codec: &Codec, topic: &str, value: &impl Serialize) -> Outcome {
    codec.encode(value).map(Bytes::from).map_err(|error| {
        tracing::error!("a request or an answer of the RPC {topic:?} is not sent: {error}");
        RpcError::NotUnderstood
    })
}
