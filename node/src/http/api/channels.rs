//! The channels of all nodes. Users who may not monitor see only their own.

use std::mem;
use std::sync::Arc;

use serde_json::{Value, json};

use super::connections::client_filter;
use super::consumers;
use super::stats::{MESSAGES, StatsRenderer, with_missing_nodes};
use crate::http::listing::{Row, field};
use crate::http::{Call, Failure, Reply, Role, Route};
use crate::observe::{ChannelState, ClientFilter, ConnectionState, Sampling, channel_name};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/api/channels", Role::Management, list),
        Route::get("/api/vhosts/{vhost}/channels", Role::Management, list).open_to_monitors(),
        Route::get("/api/connections/{connection}/channels", Role::Management, list),
        Route::get("/api/channels/{channel}", Role::Management, show),
    ]
}

async fn list(request: Call) -> Reply {
    let listing = request.listing()?;
    let stats = Arc::new(StatsRenderer::for_list(&request));
    let filter = client_filter(&request, Role::Monitoring)?;
    let observer = request.broker().observer();
    let mut all = observer.channels(filter.clone(), Sampling::default()).await;
    if all.found.is_empty() && filter.connection.is_some() {
        let connection = observer.connections(filter, Sampling::default()).await;
        if connection.found.is_empty() {
            return with_missing_nodes(&connection.missing, Err(Failure::not_found()));
        }
    }
    all.found.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    let rows = all.found.into_iter().flat_map(|connection| ChannelRow::all(connection, stats.clone())).collect();
    with_missing_nodes(&all.missing, listing.select(rows).await?.into_reply(|channel| channel.render()))
}

async fn show(request: Call) -> Reply {
    let (connection, number) = split(request.name("channel")).ok_or_else(Failure::not_found)?;
    let filter = ClientFilter {
        connection: Some(connection.to_owned()),
        channel: Some(number),
        ..client_filter(&request, Role::Monitoring)?
    };
    let stats = Arc::new(StatsRenderer::for_one(&request)?);
    let (all, consumers) = tokio::join!(
        request.broker().observer().channels(filter.clone(), stats.sampling),
        consumers::matching(request.broker(), filter),
    );
    let Some(channel) = all.found.into_iter().flat_map(|it| ChannelRow::all(it, stats.clone())).next() else {
        return with_missing_nodes(&all.missing, Err(Failure::not_found()));
    };
    let mut shown = channel.render();
    shown["consumer_details"] = consumers.found.iter().map(consumers::ConsumerRow::render).collect();
    with_missing_nodes(&all.missing, request.reply_object(shown))
}

/// Splits a [`channel_name`] into the connection's name and the channel's number.
fn split(name: &str) -> Option<(&str, u16)> {
    let (connection, number) = name.strip_suffix(')')?.rsplit_once(" (")?;
    Some((connection, number.parse().ok()?))
}

struct ChannelRow {
    name: String,
    channel: ChannelState,
    connection: Arc<ConnectionState>,
    stats: Arc<StatsRenderer>,
}

impl ChannelRow {
    fn all(mut connection: ConnectionState, stats: Arc<StatsRenderer>) -> impl Iterator<Item = Self> {
        let channels = mem::take(&mut connection.channels);
        let connection = Arc::new(connection);
        channels.into_iter().map(move |channel| Self {
            name: channel_name(&connection.name, channel.number),
            channel,
            connection: connection.clone(),
            stats: stats.clone(),
        })
    }

    fn render(&self) -> Value {
        let Self { name, channel, connection, stats } = self;
        let status = channel.status;
        let profile = &connection.profile;
        json!({
            "name": name,
            "number": channel.number,
            "node": connection.node,
            "user": profile.user,
            "vhost": profile.vhost,
            "state": if status.held { "flow" } else { "running" },
            "confirm": status.confirms,
            "transactional": status.transactional,
            "consumer_count": channel.consumer_count,
            "prefetch_count": status.prefetch_each,
            "global_prefetch_count": status.prefetch_shared,
            "messages_unacknowledged": status.unacked,
            "messages_unconfirmed": status.unconfirmed,
            "messages_uncommitted": status.uncommitted,
            "acks_uncommitted": status.acks_uncommitted,
            "message_stats": stats.fields(MESSAGES, &channel.trends),
            "connection_details": {
                "name": connection.name,
                "peer_host": profile.peer.ip(),
                "peer_port": profile.peer.port(),
            },
        })
    }
}

impl Row for ChannelRow {
    fn name(&self) -> &str {
        &self.name
    }

    fn field(&self, path: &str) -> Value {
        if path == "name" { self.name().into() } else { field(&self.render(), path) }
    }
}
