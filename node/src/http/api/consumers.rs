//! The consumers of all nodes. Users who may not monitor see only their own.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use serde_json::{Value, json};
use warren_machine::QueueId;
use warren_replication::RpcAnswers;

use super::channels;
use super::connections::scope;
use super::stats::lacking;
use crate::broker::Broker;
use crate::http::listing::{Row, field};
use crate::http::{Call, Failure, Reply, Role, Route};
use crate::json::table_to_json;
use crate::observe::{ConnectionState, ConsumerState, Sampling, Scope};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/api/consumers", Role::Management, list),
        Route::get("/api/consumers/{vhost}", Role::Management, list).open_to_monitors(),
    ]
}

async fn list(call: Call) -> Reply {
    let listing = call.listing()?;
    let all = within(call.broker(), scope(&call, Role::Monitoring)?).await;
    lacking(&all.missing, listing.select(all.found).await?.answer(|consumer| consumer.render()))
}

/// The `consumer_details` of a queue.
pub(super) async fn of_queue(call: &Call, queue: QueueId) -> Result<RpcAnswers<Value>, Failure> {
    let all = within(call.broker(), Scope { queue: Some(queue), ..scope(call, Role::Monitoring)? }).await;
    Ok(all.map(|consumers| consumers.iter().map(Listed::render).collect()))
}

pub(super) async fn within(broker: &Broker, scope: Scope) -> RpcAnswers<Vec<Listed>> {
    let RpcAnswers { found: mut connections, missing } = broker.observer().consumers(scope).await;
    connections.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    let (mut listed, mut choosy) = (Vec::new(), BTreeSet::new());
    let catalog = broker.cluster().last_known_catalog().clone();
    for mut connection in connections {
        let (consumers, connection) = (mem::take(&mut connection.consumers), Arc::new(connection));
        for consumer in consumers {
            let Some(queue) = catalog.queue_by_id(consumer.profile.queue) else { continue };
            choosy.extend(queue.settings.single_active_consumer.then_some(queue.id));
            listed.push(Listed { queue: queue.name.clone(), chosen: None, consumer, connection: connection.clone() });
        }
    }
    if !choosy.is_empty() {
        let queues = broker.observer().queues(Vec::from_iter(choosy), Sampling::default()).await.found;
        for Listed { chosen, consumer, .. } in &mut listed {
            let active = queues.get(&consumer.profile.queue).and_then(|queue| queue.stats.active_consumer);
            *chosen = active.map(|active| active == consumer.id);
        }
    }
    RpcAnswers { found: listed, missing }
}

pub(super) struct Listed {
    queue: String,
    /// Whether it is the one, if its queue has a single active consumer.
    chosen: Option<bool>,
    consumer: ConsumerState,
    connection: Arc<ConnectionState>,
}

impl Listed {
    pub(super) fn render(&self) -> Value {
        let (consumer, connection) = (&self.consumer.profile, &*self.connection);
        json!({
            "consumer_tag": consumer.tag,
            "queue": { "name": self.queue, "vhost": connection.profile.vhost },
            "ack_required": consumer.prefetch.is_some(),
            "prefetch_count": consumer.prefetch.unwrap_or_default(),
            "exclusive": consumer.exclusive,
            "arguments": table_to_json(&consumer.arguments),
            "active": self.chosen != Some(false),
            "activity_status": self.chosen.map_or("up", |chosen| if chosen { "single_active" } else { "waiting" }),
            "channel_details": {
                "name": channels::name(connection, consumer.channel),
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

impl Row for Listed {
    fn name(&self) -> &str {
        &self.consumer.profile.tag
    }

    fn field(&self, path: &str) -> Value {
        field(&self.render(), path)
    }
}
