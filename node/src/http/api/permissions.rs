//! Permissions and topic permissions.

use serde_json::Value;
use warren_machine::catalog::Command;

use crate::http::{Call, Failure, Reply, Role, Route};
use crate::json::{form, show};

pub(super) fn routes() -> Vec<Route> {
    const ONE: &str = "/api/permissions/{vhost}/{user}";
    const TOPICS: &str = "/api/topic-permissions/{vhost}/{user}";
    const ONE_TOPIC: &str = "/api/topic-permissions/{vhost}/{user}/{exchange}";
    vec![
        Route::get("/api/permissions", Role::Administrator, list),
        Route::get("/api/vhosts/{vhost}/permissions", Role::Administrator, list),
        Route::get("/api/users/{user}/permissions", Role::Administrator, list),
        Route::get(ONE, Role::Administrator, one),
        Route::put(ONE, Role::Administrator, put),
        Route::delete(ONE, Role::Administrator, delete),
        Route::get("/api/topic-permissions", Role::Administrator, list_topics),
        Route::get("/api/vhosts/{vhost}/topic-permissions", Role::Administrator, list_topics),
        Route::get("/api/users/{user}/topic-permissions", Role::Administrator, list_topics),
        Route::get(TOPICS, Role::Administrator, some_topics),
        Route::put(TOPICS, Role::Administrator, put_topic),
        Route::delete(TOPICS, Role::Administrator, delete_topics),
        Route::get(ONE_TOPIC, Role::Administrator, some_topics),
        Route::delete(ONE_TOPIC, Role::Administrator, delete_topics),
    ]
}

async fn list(call: Call) -> Reply {
    let user = existing_user(&call).await?.map(str::to_owned);
    let found = call.gather(move |_, vhost| match &user {
        Some(user) => vhost.permission(user).into_iter().map(show::permission).collect(),
        None => vhost.permissions().map(show::permission).collect(),
    });
    call.list(found.await?).await
}

async fn one(call: Call) -> Reply {
    call.one(call.find_in_vhost(|vhost| vhost.permission(call.name("user")).map(show::permission)).await?)
}

async fn put(mut call: Call) -> Reply {
    let form: form::Permission = call.json().await?;
    call.administer(form.command(call.vhost(), call.name("user"))?).await
}

async fn delete(call: Call) -> Reply {
    call.administer(Command::DeletePermission { user: call.name("user").into(), vhost: call.vhost().into() }).await
}

async fn list_topics(call: Call) -> Reply {
    call.list(topics(&call).await?).await
}

async fn some_topics(call: Call) -> Reply {
    let mut found = topics(&call).await?;
    found.retain(|permission| call.optional_name("exchange").is_none_or(|name| permission["exchange"] == name));
    if found.is_empty() { Err(Failure::not_found()) } else { call.list(found).await }
}

async fn put_topic(mut call: Call) -> Reply {
    let form: form::TopicPermission = call.json().await?;
    call.administer(form.command(call.vhost(), call.name("user"))?).await
}

async fn delete_topics(call: Call) -> Reply {
    let (user, vhost, exchange) = (call.name("user").into(), call.vhost().into(), call.optional_name("exchange"));
    call.administer(Command::DeleteTopicPermissions { user, vhost, exchange: exchange.map(Into::into) }).await
}

async fn topics(call: &Call) -> Result<Vec<Value>, Failure> {
    let user = existing_user(call).await?.map(str::to_owned);
    let found = call.gather(move |_, vhost| match &user {
        Some(user) => vhost.topic_permissions_of(user).map(show::topic_permission).collect(),
        None => vhost.topic_permissions().map(show::topic_permission).collect(),
    });
    found.await
}

/// The path's user, if it names one.
async fn existing_user(call: &Call) -> Result<Option<&str>, Failure> {
    let user = call.optional_name("user");
    call.find(|catalog| user.is_none_or(|name| catalog.user(name).is_some()).then_some(user)).await
}
