//! The connections of all nodes. Users who may not monitor see and close only their own.

use std::sync::Arc;

use serde_json::{Value, json};

use super::stats::{BYTES, Stats, lacking, merged};
use crate::http::listing::{Row, field};
use crate::http::{Call, Failure, Reply, Role, Route, reply};
use crate::json::table_to_json;
use crate::observe::{ConnectionState, Sampling, Scope};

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

/// The connections that the path names. Unless the caller has the role `others`, they are only the caller's own.
pub(super) fn scope(call: &Call, others: Role) -> Result<Scope, Failure> {
    let named = |placeholder| call.optional_name(placeholder).map(str::to_owned);
    let user = match named("user") {
        user if call.has(others) => user,
        Some(user) if user != call.user().name() => {
            return Err(Failure::not_authorised("User not authorised to access object"));
        }
        _ => Some(call.user().name().to_owned()),
    };
    Ok(Scope { vhost: named("vhost"), user, connection: named("connection"), ..Scope::default() })
}

async fn list(call: Call) -> Reply {
    let (listing, stats) = (call.listing()?, Arc::new(Stats::for_list(&call)));
    let all = call.broker().observer().connections(scope(&call, Role::Monitoring)?, Sampling::default()).await;
    let mut rows: Vec<_> = all.found.into_iter().map(|connection| Listed(connection, stats.clone())).collect();
    rows.sort_unstable_by(|a, b| a.name().cmp(b.name()));
    lacking(&all.missing, listing.select(rows).await?.answer(|Listed(it, stats)| render(&it, &stats)))
}

async fn show(call: Call) -> Reply {
    let stats = Stats::for_one(&call)?;
    let all = call.broker().observer().connections(scope(&call, Role::Monitoring)?, stats.sampling).await;
    lacking(&all.missing, all.found.first().ok_or_else(Failure::not_found).and_then(|it| call.one(render(it, &stats))))
}

async fn close(call: Call) -> Reply {
    let (scope, reason) = (scope(&call, Role::Administrator)?, call.header("x-reason").unwrap_or(DEFAULT_REASON));
    let names_one = scope.connection.is_some();
    let closed = call.broker().observer().close(scope, reason.to_owned()).await;
    lacking(&closed.missing, if names_one && closed.found == 0 { Err(Failure::not_found()) } else { reply::done() })
}

struct Listed(ConnectionState, Arc<Stats>);

impl Row for Listed {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn field(&self, path: &str) -> Value {
        if path == "name" { self.name().into() } else { field(&render(&self.0, &self.1), path) }
    }
}

fn render(connection: &ConnectionState, stats: &Stats) -> Value {
    let (profile, tls) = (&connection.profile, connection.profile.tls.as_ref());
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
