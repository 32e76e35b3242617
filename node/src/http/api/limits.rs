//! The limits of virtual hosts and of users.

use serde::Deserialize;
use serde_json::{Value, json};
use warren_machine::catalog::{Catalog, LimitScope, Limits};

use crate::http::{Call, Reply, Role, Route};
use crate::json::{Whole, form, show};

pub(super) fn routes() -> Vec<Route> {
    let mut routes = vec![
        Route::get("/api/vhost-limits", Role::Management, of_vhosts).open_to_monitors(),
        Route::get("/api/vhost-limits/{vhost}", Role::Management, of_vhosts).open_to_monitors(),
        Route::get("/api/user-limits", Role::Management, of_users),
        Route::get("/api/user-limits/{user}", Role::Management, of_users),
    ];
    for path in ["/api/vhost-limits/{vhost}/{limit}", "/api/user-limits/{user}/{limit}"] {
        routes.extend([Route::put(path, Role::Administrator, set), Route::delete(path, Role::Administrator, clear)]);
    }
    routes
}

async fn of_vhosts(request: Call) -> Reply {
    let found = request
        .collect_from_vhosts(|_, vhost| render("vhost", vhost.name(), &vhost.record().limits).into_iter().collect());
    request.reply_list(found.await?).await
}

/// A caller who may not monitor sees only their own limits, and so does not learn other users' names.
async fn of_users(request: Call) -> Reply {
    let is_visible = |name: &str| request.has(Role::Monitoring) || name == request.user().name();
    let find = |catalog: &Catalog| {
        let users = match request.optional_param("user") {
            Some(name) => vec![catalog.user(name).filter(|_| is_visible(name))?],
            None => catalog.users().filter(|user| is_visible(&user.name)).collect(),
        };
        Some(users.into_iter().filter_map(|user| render("user", &user.name, &user.limits)).collect())
    };
    request.reply_list(request.find(find).await?).await
}

fn render(kind: &str, name: &str, limits: &Limits) -> Option<Value> {
    if limits.is_empty() {
        return None;
    }
    Some(json!({ kind: name, "value": show::limits(limits) }))
}

async fn set(mut request: Call) -> Reply {
    #[derive(Deserialize)]
    struct RequestBody {
        value: Whole,
    }
    let RequestBody { value } = request.json().await?;
    request.administer(form::limit(limit_scope(&request), request.name("limit"), Some(value.0))?).await
}

async fn clear(request: Call) -> Reply {
    request.administer(form::limit(limit_scope(&request), request.name("limit"), None)?).await
}

fn limit_scope(request: &Call) -> LimitScope {
    request
        .optional_param("user")
        .map_or_else(|| LimitScope::Vhost(request.vhost().into()), |user| LimitScope::User(user.into()))
}
