//! Logging a browser in and out, and telling it what its user may do.
//!
//! These routes guard themselves: an operator must be able to log in to a node that has no quorum.

use std::time::Duration;

use axum::Json;
use axum::http::{Method, header};
use axum::response::IntoResponse;
use serde_json::{Value, json};
use warren_machine::catalog::{Permission, Right};

use crate::broker::{TOKEN_LIFETIME, User};
use crate::http::{Anyone, Call, Failure, Reply, Role, Route, guard, reply};

pub(super) fn routes() -> Vec<Route> {
    const LOGIN: &str = "/api/login";
    vec![
        Route::public(LOGIN, current),
        Route::unguarded(Method::POST, LOGIN, Some(Role::Management), log_in),
        Route::unguarded(Method::DELETE, LOGIN, None, log_out),
        Route::get("/api/rights/{vhost}/{name}", Role::Management, rights),
    ]
}

/// Not to be logged in is no failure here: every visit starts so.
async fn current(call: Call<Anyone>) -> Reply {
    let user = guard::log_in_by_cookie(&call).ok().filter(|_| call.is_from_console());
    reply::json(&user.filter(|user| Role::Management.is_held_by(user)).map(|user| describe(&call, &user)))
}

/// It takes the password, so that no ticket can be traded for a longer one.
async fn log_in(call: Call<Anyone>) -> Reply {
    guard::refuse_other_sites(&call)?;
    let user = guard::log_in_by_password(&call).await?;
    if !Role::Management.is_held_by(&user) {
        return Err(Role::Management.refusal());
    }
    let ticket = call.broker().issue_token(&call.site().ticket_key, &user);
    let ticket = ticket.ok_or_else(|| Failure::bad_request("the private socket needs no login"))?;
    tracing::info!(user = user.name(), from = %call.peer(), "logged in to the console");
    Ok(([(header::SET_COOKIE, call.cookie(&ticket, TOKEN_LIFETIME))], Json(describe(&call, &user))).into_response())
}

/// The browser forgets its ticket even if there is no quorum to record that it has ended.
async fn log_out(call: Call<Anyone>) -> Reply {
    guard::refuse_other_sites(&call)?;
    let revoke = async {
        for ticket in call.tickets() {
            call.broker().revoke_token(&call.site().ticket_key, ticket).await?;
        }
        reply::json(&Value::Null)
    };
    Ok(([(header::SET_COOKIE, call.cookie("", Duration::ZERO))], revoke.await).into_response())
}

/// With the virtual hosts in which they have permissions, and whether they may declare anything there.
fn describe(call: &Call<Anyone>, user: &User) -> Value {
    let (broker, cluster_name) = (call.broker(), call.broker().cluster_name());
    let catalog = broker.cluster().last_known_catalog();
    let render = |it: &Permission| json!({ "name": it.vhost, "configure": !it.configure.as_str().is_empty() });
    let vhosts: Value =
        catalog.vhosts_of(user.name()).filter_map(|vhost| vhost.permission(user.name())).map(render).collect();
    json!({
        "name": user.name(),
        "tags": user.tags(),
        "vhosts": vhosts,
        "node": broker.observer().node_name(),
        "cluster_name": cluster_name,
    })
}

/// What the caller may do to the queue or the exchange of a name, which need not exist.
async fn rights(call: Call) -> Reply {
    let permission = call.find_in_vhost(|vhost| Some(vhost.permission(call.user().name()).cloned())).await?;
    let has =
        |right| call.user().is_operator() || permission.as_ref().is_some_and(|it| it.allows(right, call.name("name")));
    reply::json(&json!({ "configure": has(Right::Configure), "write": has(Right::Write), "read": has(Right::Read) }))
}
