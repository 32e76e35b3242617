//! The consumers of all nodes. Users who may not monitor see only their own.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use serde_json::{Value, json};
use warren_machine::QueueId;
use warren_replication::RpcAnswers;

use super::connections::client_filter;
use super::stats::with_missing_nodes;
use crate::broker::Broker;
use crate::http::listing::{Row, field};
use crate::http::{Call, Failure, Reply, Role, Route};
use crate::json::table_to_json;
use crate::observe::{ClientFilter, ConnectionState, ConsumerState, Sampling, channel_name};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/api/consumers", Role::Management, list),
        Route::get("/api/consumers/{vhost}", Role::Management, list).open_to_monitors(),
    ]
}

async fn list(request: Call) -> Reply {
    let listing = request.listing()?;
    let all = matching(request.broker(), client_filter(&request, Role::Monitoring)?).await;
    with_missing_nodes(&all.missing, listing.select(all.found).await?.into_reply(|consumer| consumer.render()))
}

/// The consumers of a queue that the caller may see.
pub(super) async fn of_queue(request: &Call, queue: QueueId) -> Result<RpcAnswers<Vec<ConsumerRow>>, Failure> {
    let filter = ClientFilter { queue: Some(queue), ..client_filter(request, Role::Monitoring)? };
    Ok(matching(request.broker(), filter).await)
}

/// The consumers that match `filter`, ordered by connection.
pub(super) async fn matching(broker: &Broker, filter: ClientFilter) -> RpcAnswers<Vec<ConsumerRow>> {
    let RpcAnswers { found: mut connections, missing } = broker.observer().consumers(filter).await;
    connections.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    let mut rows = Vec::new();
    let mut single_active = BTreeSet::new();
    let catalog = broker.cluster().last_known_catalog().clone();
    for mut connection in connections {
        let consumers = mem::take(&mut connection.consumers);
        let connection = Arc::new(connection);
        for consumer in consumers {
            let Some(queue) = catalog.queue_by_id(consumer.profile.queue) else { continue };
            if queue.effective("x-single-active-consumer") == Some(&true.into()) {
                single_active.insert(queue.id);
            }
            rows.push(ConsumerRow {
                queue: queue.name.clone(),
                is_active: None,
                consumer,
                connection: connection.clone(),
            });
        }
    }
    if !single_active.is_empty() {
        let queues = broker.observer().queues(Vec::from_iter(single_active), Sampling::default()).await.found;
        for ConsumerRow { is_active, consumer, .. } in &mut rows {
            let active = queues.get(&consumer.profile.queue).and_then(|queue| queue.stats.active_consumer);
            *is_active = active.map(|active| active == consumer.id);
        }
    }
    RpcAnswers { found: rows, missing }
}

pub(super) struct ConsumerRow {
    queue: String,
    /// Whether this consumer is the active one. `None` unless its queue has a single active consumer.
    is_active: Option<bool>,
    consumer: ConsumerState,
    connection: Arc<ConnectionState>,
}

impl ConsumerRow {
    pub(super) fn is_single_active(&self) -> bool {
        self.is_active == Some(true)
    }

    pub(super) fn is_exclusive(&self) -> bool {
        self.consumer.profile.exclusive
    }

    pub(super) fn render(&self) -> Value {
        let consumer = &self.consumer.profile;
        let connection = &*self.connection;
        let activity_status = match self.is_active {
            None => "up",
            Some(true) => "single_active",
            Some(false) => "waiting",
        };
        json!({
            "consumer_tag": consumer.tag,
            "queue": { "name": self.queue, "vhost": connection.profile.vhost },
            "ack_required": consumer.prefetch.is_some(),
            "prefetch_count": consumer.prefetch.unwrap_or_default(),
            "exclusive": consumer.exclusive,
            "arguments": table_to_json(&consumer.arguments),
            "active": self.is_active != Some(false),
            "activity_status": activity_status,
            "channel_details": {
                "name": channel_name(&connection.name, consumer.channel),
                "number": consumer.channel,
                "connection_name": connection.name,
                "node": connection.node,
                "user": connection.profile.user,
                "peer_host": connection.profile.peer.ip(),
                "peer_port": connection.profile.peer.port(),
            },
        })
    }
}

impl Row for ConsumerRow {
    fn name(&self) -> &str {
        &self.consumer.profile.tag
    }

    fn field(&self, path: &str) -> Value {
        field(&self.render(), path)
    }
}
