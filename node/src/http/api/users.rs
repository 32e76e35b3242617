//! Users.

use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use warren_machine::catalog::{Catalog, Command, Vhost};

use crate::broker::Hashing;
use crate::http::{Call, Failure, Reply, Role, Route, reply};
use crate::json::{form, show};

pub(super) fn routes() -> Vec<Route> {
    const ONE: &str = "/api/users/{user}";
    vec![
        Route::get("/api/whoami", Role::Management, caller),
        Route::get("/api/users", Role::Administrator, list),
        Route::get("/api/users/without-permissions", Role::Administrator, without_permissions),
        Route::post("/api/users/bulk-delete", Role::Administrator, delete_many),
        Route::get(ONE, Role::Administrator, one),
        Route::put(ONE, Role::Administrator, put),
        Route::delete(ONE, Role::Administrator, delete),
        Route::post("/api/users/{user}/authenticate", Role::Administrator, authenticate),
        Route::get("/api/auth/hash_password/{password}", Role::Administrator, hash_password),
    ]
}

async fn caller(request: Call) -> Reply {
    request
        .reply_object(json!({ "name": request.user().name(), "tags": request.user().tags(), "is_internal_user": true }))
}

async fn list(request: Call) -> Reply {
    request.reply_list(request.scan(|catalog| catalog.users().map(show::user).collect()).await?).await
}

async fn without_permissions(request: Call) -> Reply {
    let read = |catalog: &Catalog| {
        let admitted: HashSet<_> = catalog.vhosts().flat_map(Vhost::permissions).map(|it| &it.user).collect();
        catalog.users().filter(|user| !admitted.contains(&user.name)).map(show::user).collect()
    };
    request.reply_list(request.scan(read).await?).await
}

async fn one(request: Call) -> Reply {
    request.reply_object(request.find(|catalog| catalog.user(request.name("user")).map(show::user)).await?)
}

async fn put(mut request: Call) -> Reply {
    let mut form: form::User = request.json().await?;
    let name = request.name("user");
    let more = [form.take_limits(name)?, form.take_permissions(name)?].concat();
    let is_new = request.read(|catalog| catalog.user(name).is_none()).await?;
    request.administer_together(form.command(request.broker(), name).await?, more).await?;
    reply::put(is_new)
}

async fn delete(request: Call) -> Reply {
    request.administer(Command::DeleteUser(request.name("user").to_owned())).await
}

async fn delete_many(mut request: Call) -> Reply {
    #[derive(Deserialize)]
    struct RequestBody {
        users: Vec<String>,
    }
    let RequestBody { mut users } = request.json().await?;
    request.read(|catalog| users.retain(|name| catalog.user(name).is_some())).await?;
    request.administer(Command::Batch(users.into_iter().map(Command::DeleteUser).collect())).await
}

/// Tells whether a password is a user's, whatever their tags and wherever they may log in from.
async fn authenticate(mut request: Call) -> Reply {
    #[derive(Deserialize)]
    struct RequestBody {
        /// Read as any JSON, because serde's error about a wrong type would quote the password.
        password: Value,
    }
    let RequestBody { password } = request.json().await?;
    let password = password.as_str().ok_or_else(|| Failure::bad_request("password: expected a string"))?;
    let authenticated = match request.read(|catalog| catalog.user(request.name("user"))?.password.clone()).await? {
        Some(hash) => request.broker().password_matches(&hash, password).await,
        None => false,
    };
    reply::json(&json!({ "authenticated": authenticated }))
}

/// RabbitMQ's answer names no algorithm, so its users expect SHA-256.
async fn hash_password(request: Call) -> Reply {
    reply::json(
        &json!({ "ok": BASE64_STANDARD.encode(Hashing::Sha256.hash(request.name("password").as_bytes()).hash) }),
    )
}
