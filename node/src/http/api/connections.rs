//! The connections of all nodes. Users who may not monitor see and close only their own.

use std::sync::Arc;

use serde_json::{Value, json};

use super::stats::{BYTES, StatsRenderer, merged, with_missing_nodes};
use crate::http::listing::{Row, field};
use crate::http::{Call, Failure, Reply, Role, Route, reply};
use crate::json::table_to_json;
use crate::observe::{ClientFilter, ConnectionState, Sampling};

const DEFAULT_REASON: &str = "Closed via management plugin";

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/api/connections", Role::Management, list),
        Route::get("/api/vhosts/{vhost}/connections", Role::Management, list).open_to_monitors(),
        Route::get("/api/connections/username/{user}", Role::Management, list),
        Route::delete("/api/connections/username/{user}", Role::Management, close),
        Route::get("/api/connections/{connection}", Role::Management, show),
        Route::delete("/api/connections/{connection}", Role::Management, close),
    ]
}

/// The filter for the connections that the path names. A caller without the role `others` gets only their own.
pub(super) fn client_filter(request: &Call, others: Role) -> Result<ClientFilter, Failure> {
    let named = |placeholder| request.optional_param(placeholder).map(str::to_owned);
    let user = match named("user") {
        user if request.has(others) => user,
        Some(user) if user != request.user().name() => {
            return Err(Failure::not_authorised("User not authorised to access object"));
        }
        _ => Some(request.user().name().to_owned()),
    };
    Ok(ClientFilter { vhost: named("vhost"), user, connection: named("connection"), ..ClientFilter::default() })
}

async fn list(request: Call) -> Reply {
    let listing = request.listing()?;
    let stats = Arc::new(StatsRenderer::for_list(&request));
    let all =
        request.broker().observer().connections(client_filter(&request, Role::Monitoring)?, Sampling::default()).await;
    let mut rows: Vec<_> = all.found.into_iter().map(|connection| ConnectionRow(connection, stats.clone())).collect();
    rows.sort_unstable_by(|a, b| a.name().cmp(b.name()));
    with_missing_nodes(
        &all.missing,
        listing.select(rows).await?.into_reply(|ConnectionRow(it, stats)| render(&it, &stats)),
    )
}

async fn show(request: Call) -> Reply {
    let stats = StatsRenderer::for_one(&request)?;
    let all = request.broker().observer().connections(client_filter(&request, Role::Monitoring)?, stats.sampling).await;
    with_missing_nodes(
        &all.missing,
        all.found.first().ok_or_else(Failure::not_found).and_then(|it| request.reply_object(render(it, &stats))),
    )
}

async fn close(request: Call) -> Reply {
    let filter = client_filter(&request, Role::Administrator)?;
    let reason = request.header("x-reason").unwrap_or(DEFAULT_REASON);
    let names_one = filter.connection.is_some();
    let closed = request.broker().observer().close(filter, reason.to_owned()).await;
    tracing::info!(user = request.user().name(), count = closed.found, reason, "asked to close connections");
    with_missing_nodes(
        &closed.missing,
        if names_one && closed.found == 0 { Err(Failure::not_found()) } else { reply::done() },
    )
}

struct ConnectionRow(ConnectionState, Arc<StatsRenderer>);

impl Row for ConnectionRow {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn other_name(&self) -> Option<&str> {
        self.0.profile.client_properties.get("connection_name")?.as_str()
    }

    fn field(&self, path: &str) -> Value {
        if path == "name" { self.name().into() } else { field(&render(&self.0, &self.1), path) }
    }
}

fn render(connection: &ConnectionState, stats: &StatsRenderer) -> Value {
    let profile = &connection.profile;
    let tls = connection.profile.tls.as_ref();
    let mut shown = json!({
        "name": connection.name,
        "node": connection.node,
        "type": "network",
        "state": if connection.blocked { "blocked" } else { "running" },
        "user": profile.user,
        "vhost": profile.vhost,
        "protocol": profile.protocol,
        "auth_mechanism": profile.mechanism,
        "connected_at": connection.since.0,
        "host": profile.local.ip(),
        "port": profile.local.port(),
        "peer_host": profile.peer.ip(),
        "peer_port": profile.peer.port(),
        "channels": connection.channel_count,
        "channel_max": profile.channel_max,
        "frame_max": profile.frame_max,
        "timeout": profile.heartbeat.as_secs(),
        "client_properties": table_to_json(&profile.client_properties),
        "ssl": tls.is_some(),
        "ssl_protocol": tls.map(|tls| &tls.protocol),
        "ssl_cipher": tls.map(|tls| &tls.cipher),
        "peer_cert_subject": tls.map(|tls| &tls.subject),
        "peer_cert_issuer": tls.map(|tls| &tls.issuer),
        "peer_cert_validity": tls.map(|tls| &tls.validity),
    });
    if let Some(name) = profile.client_properties.get("connection_name").and_then(|name| name.as_str()) {
        shown["user_provided_name"] = name.into();
    }
    merged(shown, stats.fields(BYTES, &connection.trends))
}
