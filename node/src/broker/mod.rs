//! What a client can do, whatever protocol it speaks: log in, declare, bind, publish, consume and delete.
//!
//! A front end turns a login (`access`) into a [`Client`], which declares, binds and deletes (`topology`). It gives
//! that client to a [`Connection`], which publishes and consumes, and which owns all flow control. Nothing here knows
//! of frames, reply codes or delivery tags: a refusal is an [`Error`], and each protocol maps its [`ErrorKind`] to a
//! code.
//!
//! `message` has the stored form of a message, and `routing` finds its queues. `replies` and `trace` send it to two
//! other places: straight to a requester, and to the trace exchange. The connections of a node share its [`Capacity`],
//! through a [`Budget`] for each direction. `admin`, `browse` and `events` are for operators.

mod access;
mod admin;
mod browse;
mod budget;
mod capacity;
mod client;
mod connection;
mod error;
mod error_text;
mod events;
mod message;
mod replies;
mod routing;
mod topology;
mod trace;

use std::future;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use futures_util::future::BoxFuture;
use tokio::sync::watch;
use warren_replication::{Alarm, Cluster};

use self::access::Logins;
use crate::observe::Observer;

pub use access::{
    CertificateName, Denial, GUEST, Hashing, LimitedResource, LoginError, LoginRules, TOKEN_LIFETIME, TokenKey, User,
    check_hash,
};
pub use admin::{CLUSTER_NAME, check_command, keys_without_a_feature};
pub use browse::{Browser, CHOSEN_MAX, Choice, HandoffDelay, Page, Preview, Query, Tally};
pub use budget::{Budget, FREE_BYTES, Share};
pub use capacity::Capacity;
pub use client::Client;
pub use connection::{
    Answer, ChannelEvent, ChannelId, ConfirmBatch, Connection, ConnectionFailure, ConsumerSpec, Delivery, DeliveryRef,
    Event, FailedIn, GetBatch, InputSizes, Prefetch, PublishId, PublishOptions, PublishOutcome, Tap, TxStep,
};
pub use error::{Error, ErrorKind};
pub use error_text::Subject;
pub use events::{BrokerEvent, SYSTEM_USER};
pub use message::{Address, Draft, Envelope, Message, MessageRewriter, WireFormat, table_from_amqp091};
pub use replies::DIRECT_REPLY_TO;
pub use routing::steps_of;
pub use topology::{BindingSpec, ExchangeSpec, Queue, QueueSpec};
pub use warren_machine::arguments::Problem;
pub use warren_machine::catalog::Resource;
pub use warren_replication::ConsumerEnd;

/// Resolves when the cluster has carried out a change, or has agreed to it.
pub type Pending = BoxFuture<'static, Result<(), Error>>;

/// What a node's operator may bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The largest body that may be published.
    pub body_bytes_max: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { body_bytes_max: 16 << 20 }
    }
}

impl Limits {
    /// The size that a publisher has announced, if a body may be that large.
    fn check_body(self, size: u64) -> Result<usize, Error> {
        match usize::try_from(size) {
            Ok(bytes) if bytes <= self.body_bytes_max => Ok(bytes),
            _ => Err(Error::BodyTooLarge { size, max: self.body_bytes_max }),
        }
    }
}

/// The cluster as the clients of this node see it.
#[derive(Clone)]
pub struct Broker {
    cluster: Cluster,
    limits: Limits,
    capacity: Arc<Capacity>,
    alarm: watch::Receiver<Option<Alarm>>,
    next_client: Arc<AtomicU64>,
    logins: Arc<Logins>,
    observer: Observer,
}

impl Broker {
    /// There must be only one for each node, since it numbers the node's clients.
    pub fn new(cluster: Cluster, limits: Limits, logins: LoginRules, observer: Observer) -> Self {
        let logins = Arc::new(Logins::new(logins));
        let capacity = Arc::new(Capacity::within(observer.memory_bytes_max(), cluster.budget_bytes()));
        Self { alarm: cluster.alarm(), cluster, limits, capacity, next_client: Arc::default(), logins, observer }
    }

    /// The cluster that this node is a member of.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// What is going on, here and on the other nodes.
    pub fn observer(&self) -> &Observer {
        &self.observer
    }

    /// The limits that the node's operator has set.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// The memory and the connections that this node's clients share.
    pub fn capacity(&self) -> &Capacity {
        &self.capacity
    }

    /// Why publishes must wait, if they must.
    fn alarm(&self) -> Option<Alarm> {
        *self.alarm.borrow()
    }

    /// Resolves once there is no alarm.
    fn alarm_cleared(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut alarm = self.alarm.clone();
        async move {
            if alarm.wait_for(Option::is_none).await.is_err() {
                future::pending::<()>().await; // The node is stopping.
            }
        }
    }
}

/// A name for something that a client left unnamed: `prefix`, then 128 random bits.
pub fn unique_name(prefix: &str) -> String {
    use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
    format!("{prefix}{}", BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 16]>()))
}
