//! What a client can do, whatever protocol it speaks: log in, declare, bind, publish, consume and delete.
//!
//! A front end turns a login into a [`Client`], and keeps a [`QueueBatcher`] for each stream of operations whose order matters.
//! Nothing here knows of reply codes, channels or delivery tags.

mod access;
mod admin;
mod browse;
mod budget;
mod capacity;
mod client;
mod connection;
mod error;
mod error_text;
mod message;
mod replies;
mod routing;
mod topology;
mod trace;

use std::future;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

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
pub use connection::backpressure::Obstacle;
pub use connection::batcher::{PublishOutcome, QueueBatcher, Window};
pub use connection::oneshot::{GetBatch, Published};
pub use connection::subscription::{Consumer, ConsumerSpec, Pending, Subscribed};
pub use connection::tap::Tap;
pub use connection::transaction::Transaction;
pub use error::{Error, ErrorKind};
pub use error_text::Subject;
pub use message::draft::{Draft, Message};
pub use message::envelope::Envelope;
pub use message::properties::encode_properties;
pub use message::rewrite::MessageRewriter;
pub use replies::DIRECT_REPLY_TO;
pub use routing::{Router, Routing, steps_of};
pub use topology::arguments::Problem;
pub use topology::exchanges::{BindingSpec, ExchangeSpec};
pub use topology::queues::{Queue, QueueSpec};
pub use trace::Via;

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

    /// The cluster that it serves.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// What is going on, here and on the other nodes.
    pub fn observer(&self) -> &Observer {
        &self.observer
    }

    /// As it was given them.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// What its clients share.
    pub fn capacity(&self) -> &Capacity {
        &self.capacity
    }

    /// Why publishes must wait, if they must.
    pub fn alarm(&self) -> Option<Alarm> {
        *self.alarm.borrow()
    }

    /// Resolves once there is no alarm.
    pub fn alarm_cleared(&self) -> impl Future<Output = ()> + Send + use<> {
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
