//! Asks one node or all a question, over the links between them. Nothing is stored or replicated.
//!
//! Whoever has a new question defines it beside its use: a type that implements [`Rpc`], and one call of
//! [`Cluster::answer`] at the start. A node that is down is not asked, and one that goes down is not waited for.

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
use warren_raft::{GroupId, Note};

use crate::Cluster;
use crate::codec::{Codec, Unreadable};
use crate::context::NodeContext;
use crate::group_machine::{to_machine_id, to_raft_id};

/// What the notes of this module travel under. No queue ever has this id.
pub(crate) const GROUP: GroupId = GroupId(u64::MAX - 1);

const ANSWER_BYTES_MAX: usize = 64 << 20;
/// A node works on this many answers at once, and turns further questions away.
const ANSWERING_MAX: usize = 4096;

/// Something that one node can ask another. It is asked again if a link breaks, so it must be harmless to repeat.
pub trait Rpc: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Tells it from all other questions.
    const TOPIC: &'static str;
    /// How long a node that is up gets to answer.
    const LIMIT: Duration = Duration::from_secs(2);
    /// What comes back.
    type Answer: Serialize + DeserializeOwned + Send + 'static;
}

/// Why a node has given no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum RpcError {
    /// It was down, or went down.
    #[error("the node is down")]
    Down,
    /// [`Rpc::LIMIT`] has passed.
    #[error("the node has not answered in time")]
    Late,
    /// It is still starting, or runs a version that has no such question.
    #[error("the node cannot answer that")]
    NotUnderstood,
    /// It has too many other questions.
    #[error("the node is too busy to answer")]
    Busy,
    /// The answer is over 64 MiB.
    #[error("the answer is too large")]
    TooLarge,
}

/// What the nodes that answered had to say.
#[derive(Clone, Debug, Default)]
pub struct RpcAnswers<T> {
    /// Complete only if nobody is missing.
    pub found: T,
    /// The names of the others.
    pub missing: Vec<String>,
}

impl<T> RpcAnswers<T> {
    /// Makes something else of what was found.
    pub fn map<U>(self, make: impl FnOnce(T) -> U) -> RpcAnswers<U> {
        RpcAnswers { found: make(self.found), missing: self.missing }
    }
}

type Outcome = Result<Bytes, RpcError>;
type Answerer = Arc<dyn Fn(&[u8]) -> Result<BoxFuture<'static, Outcome>, Unreadable> + Send + Sync>;

/// What this node can answer, and what it has asked.
pub(crate) struct RpcService {
    answerers: RwLock<HashMap<&'static str, Answerer>>,
    answering: Arc<Semaphore>,
    askers: Mutex<HashMap<u64, oneshot::Sender<Outcome>>>,
}

impl Default for RpcService {
    fn default() -> Self {
        let (answerers, askers) = Default::default();
        Self { answerers, answering: Arc::new(Semaphore::new(ANSWERING_MAX)), askers }
    }
}

/// A question or an answer is the one body of its note.
#[derive(Serialize, Deserialize)]
pub(crate) enum RpcMessage {
    Rpc { inquiry: u64, topic: String },
    Answer { inquiry: u64, outcome: Result<(), RpcError> },
}

/// One asking of one question. An answer that comes after it is dropped is ignored.
struct Inquiry<'a> {
    hub: &'a NodeContext,
    number: u64,
}

impl Drop for Inquiry<'_> {
    fn drop(&mut self) {
        self.hub.inquiries.askers.lock().remove(&self.number);
    }
}

impl NodeContext {
    pub(crate) fn answer<Q: Rpc, A>(&self, answer: impl Fn(Q) -> A + Send + Sync + 'static)
    where
        A: Future<Output = Q::Answer> + Send + 'static,
    {
        let codec = self.codec.clone();
        let answerer = move |question: &[u8]| {
            let answer = answer(codec.decode(question)?);
            let codec = codec.clone();
            let work = async move {
                let answer = timeout(Q::LIMIT, answer).await.or(Err(RpcError::Late))?;
                let answer = encode(&codec, Q::TOPIC, &answer)?;
                if answer.len() > ANSWER_BYTES_MAX { Err(RpcError::TooLarge) } else { Ok(answer) }
            };
            Ok(work.boxed())
        };
        let earlier = self.inquiries.answerers.write().insert(Q::TOPIC, Arc::new(answerer));
        assert!(earlier.is_none(), "two questions have the topic {:?}", Q::TOPIC);
    }

    pub(crate) async fn ask<Q: Rpc>(self: &Arc<Self>, node: NodeId, question: &Q) -> Result<Q::Answer, RpcError> {
        let question = encode(&self.codec, Q::TOPIC, question)?;
        let answer = timeout(Q::LIMIT, self.keep_asking(to_raft_id(node), Q::TOPIC, question)).await;
        self.codec.decode(&answer.or(Err(RpcError::Late))??).map_err(|error| {
            self.report_unreadable(to_raft_id(node), Q::TOPIC, &error);
            RpcError::NotUnderstood
        })
    }

    pub(crate) async fn ask_all<Q: Rpc>(self: &Arc<Self>, question: &Q) -> RpcAnswers<Vec<(NodeId, Q::Answer)>> {
        let nodes: Vec<_> =
            self.view.borrow().members().map(|(node, it)| (to_machine_id(node), it.name.clone())).collect();
        let answers = join_all(nodes.iter().map(|(node, _)| self.ask(*node, question))).await;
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

    async fn keep_asking(self: &Arc<Self>, node: warren_raft::NodeId, topic: &str, question: Bytes) -> Outcome {
        let mut view = self.view.clone();
        let links = |view: &warren_raft::View| view.member(node).filter(|it| it.up).map(|it| it.links);
        loop {
            let asked_over = links(&view.borrow()).ok_or(RpcError::Down)?;
            let (inquiry, (asker, answer)) = (Inquiry { hub: self, number: rand::random() }, oneshot::channel());
            self.inquiries.askers.lock().insert(inquiry.number, asker);
            self.say(node, &RpcMessage::Rpc { inquiry: inquiry.number, topic: topic.to_owned() }, question.clone());
            tokio::select! {
                biased;
                Ok(outcome) = answer => return outcome,
                watching = view.wait_for(|view| links(view) != Some(asked_over)).map(|seen| seen.is_ok()) => {
                    watching.then_some(()).ok_or(RpcError::Down)?;
                }
            }
        }
    }

    /// Takes a note of this module. Answers are worked out on tasks of their own, so that no link waits for one.
    pub(crate) fn hear_inquiry(self: &Arc<Self>, from: warren_raft::NodeId, mut note: Note) {
        let body = note.bodies.pop().unwrap_or_default();
        match self.codec.decode(&note.head) {
            Ok(RpcMessage::Rpc { inquiry, topic }) => {
                if let Err(reason) = self.begin_answer(from, inquiry, &topic, body) {
                    self.conclude(from, inquiry, Err(reason));
                }
            }
            Ok(RpcMessage::Answer { inquiry, outcome }) => {
                let asker = self.inquiries.askers.lock().remove(&inquiry);
                asker.map(|asker| asker.send(outcome.map(|()| body)));
            }
            Err(error) => self.report_unreadable(from, "inquiry", &error),
        }
    }

    fn begin_answer(
        self: &Arc<Self>,
        asker: warren_raft::NodeId,
        inquiry: u64,
        topic: &str,
        question: Bytes,
    ) -> Result<(), RpcError> {
        let known = self.inquiries.answerers.read().get_key_value(topic).map(|(&topic, it)| (topic, it.clone()));
        let (topic, answerer) = known.ok_or(RpcError::NotUnderstood)?;
        let turn = self.inquiries.answering.clone().try_acquire_owned().or(Err(RpcError::Busy))?;
        let hub = self.clone();
        self.node.spawn(async move {
            let outcome = match answerer(&question) {
                Ok(work) => work.await,
                Err(error) => {
                    hub.report_unreadable(asker, topic, &error);
                    Err(RpcError::NotUnderstood)
                }
            };
            hub.conclude(asker, inquiry, outcome);
            drop(turn);
        });
        Ok(())
    }

    fn conclude(self: &Arc<Self>, asker: warren_raft::NodeId, inquiry: u64, outcome: Outcome) {
        let word = RpcMessage::Answer { inquiry, outcome: outcome.clone().map(drop) };
        self.say(asker, &word, outcome.unwrap_or_default());
    }

    fn say(self: &Arc<Self>, to: warren_raft::NodeId, word: &RpcMessage, body: Bytes) {
        let head = self.codec.encode(word).expect("every format has these words");
        self.send(to, GROUP, Note { head: head.into(), bodies: vec![body] });
    }
}

impl Cluster {
    /// Has this node answer a question from now on. Call it once for each.
    pub fn answer<Q: Rpc, A>(&self, answer: impl Fn(Q) -> A + Send + Sync + 'static)
    where
        A: Future<Output = Q::Answer> + Send + 'static,
    {
        self.hub.answer(answer);
    }

    /// Asks one node, which may be this one.
    pub async fn ask<Q: Rpc>(&self, node: NodeId, question: &Q) -> Result<Q::Answer, RpcError> {
        self.hub.ask(node, question).await
    }

    /// Asks all nodes at once, this one included.
    pub async fn ask_all<Q: Rpc>(&self, question: &Q) -> RpcAnswers<Vec<(NodeId, Q::Answer)>> {
        self.hub.ask_all(question).await
    }
}

fn encode(codec: &Codec, topic: &str, value: &impl Serialize) -> Outcome {
    codec.encode(value).map(Bytes::from).map_err(|error| {
        tracing::error!("a question or an answer on {topic:?} is not sent: {error}");
        RpcError::NotUnderstood
    })
}
