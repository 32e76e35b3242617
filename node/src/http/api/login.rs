//! Logging a browser in and out, and telling it what its user may do.
//!
//! The login routes check the caller themselves, because an operator must be able to log in to a node that has no
//! quorum.

use std::time::Duration;

use axum::Json;
use axum::http::{Method, header};
use axum::response::IntoResponse;
use serde_json::{Value, json};
use warren_machine::catalog::{Permission, Right};

use crate::broker::{TOKEN_LIFETIME, User};
use crate::http::{Anonymous, Call, Failure, Reply, Role, Route, auth, reply};

pub(super) fn routes() -> Vec<Route> {
    const LOGIN: &str = "/api/login";
    vec![
        Route::public(LOGIN, current),
        Route::without_auth(Method::POST, LOGIN, Some(Role::Management), log_in),
        Route::without_auth(Method::DELETE, LOGIN, None, log_out),
        Route::get("/api/rights/{vhost}/{name}", Role::Management, rights),
    ]
}

/// The logged-in user, or null. Not being logged in is no error here, since every visit starts that way.
async fn current(request: Call<Anonymous>) -> Reply {
    let user = auth::log_in_by_cookie(&request).ok().filter(|_| request.is_from_console());
    reply::json(&user.filter(|user| Role::Management.is_held_by(user)).map(|user| describe_user(&request, &user)))
}

/// Requires the password, so that a token cannot be traded for one that lasts longer.
async fn log_in(request: Call<Anonymous>) -> Reply {
    auth::refuse_other_sites(&request)?;
    let user = auth::log_in_by_password(&request).await?;
    if !Role::Management.is_held_by(&user) {
        return Err(Role::Management.refusal());
    }
    let token = request.broker().issue_token(&request.process().token_key, &user);
    let token = token.ok_or_else(|| Failure::bad_request("the private socket needs no login"))?;
    tracing::info!(user = user.name(), from = %request.peer(), "logged in to the console");
    Ok(([(header::SET_COOKIE, request.cookie(&token, TOKEN_LIFETIME))], Json(describe_user(&request, &user)))
        .into_response())
}

/// Clears the cookie even if there is no quorum to record that its token is revoked.
async fn log_out(request: Call<Anonymous>) -> Reply {
    auth::refuse_other_sites(&request)?;
    let revoke = async {
        for token in request.tokens() {
            request.broker().revoke_token(&request.process().token_key, token).await?;
        }
        reply::json(&Value::Null)
    };
    Ok(([(header::SET_COOKIE, request.cookie("", Duration::ZERO))], revoke.await).into_response())
}

/// The user, with the virtual hosts in which they have permissions and whether they may declare anything there.
fn describe_user(request: &Call<Anonymous>, user: &User) -> Value {
    let broker = request.broker();
    let cluster_name = request.broker().cluster_name();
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
async fn rights(request: Call) -> Reply {
    let permission = request.find_in_vhost(|vhost| Some(vhost.permission(request.user().name()).cloned())).await?;
    let has = |right| {
        request.user().is_operator() || permission.as_ref().is_some_and(|it| it.allows(right, request.name("name")))
    };
    reply::json(&json!({ "configure": has(Right::Configure), "write": has(Right::Write), "read": has(Right::Read) }))
}
