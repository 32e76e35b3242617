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

async fn list(request: Call) -> Reply {
    let user = existing_user(&request).await?.map(str::to_owned);
    let found = request.collect_from_vhosts(move |_, vhost| match &user {
        Some(user) => vhost.permission(user).into_iter().map(show::permission).collect(),
        None => vhost.permissions().map(show::permission).collect(),
    });
    request.reply_list(found.await?).await
}

async fn one(request: Call) -> Reply {
    request.reply_object(
        request.find_in_vhost(|vhost| vhost.permission(request.name("user")).map(show::permission)).await?,
    )
}

async fn put(mut request: Call) -> Reply {
    let form: form::Permission = request.json().await?;
    request.administer(form.command(request.vhost(), request.name("user"))?).await
}

async fn delete(request: Call) -> Reply {
    request
        .administer(Command::DeletePermission { user: request.name("user").into(), vhost: request.vhost().into() })
        .await
}

async fn list_topics(request: Call) -> Reply {
    request.reply_list(topics(&request).await?).await
}

async fn some_topics(request: Call) -> Reply {
    let mut found = topics(&request).await?;
    found.retain(|permission| request.optional_param("exchange").is_none_or(|name| permission["exchange"] == name));
    if found.is_empty() { Err(Failure::not_found()) } else { request.reply_list(found).await }
}

async fn put_topic(mut request: Call) -> Reply {
    let form: form::TopicPermission = request.json().await?;
    request.administer(form.command(request.vhost(), request.name("user"))?).await
}

async fn delete_topics(request: Call) -> Reply {
    let user = request.name("user").into();
    let vhost = request.vhost().into();
    let exchange = request.optional_param("exchange");
    request.administer(Command::DeleteTopicPermissions { user, vhost, exchange: exchange.map(Into::into) }).await
}

async fn topics(request: &Call) -> Result<Vec<Value>, Failure> {
    let user = existing_user(request).await?.map(str::to_owned);
    let found = request.collect_from_vhosts(move |_, vhost| match &user {
        Some(user) => vhost.topic_permissions_of(user).map(show::topic_permission).collect(),
        None => vhost.topic_permissions().map(show::topic_permission).collect(),
    });
    found.await
}

/// The user that the path names, if it names one. An unknown user is a 404.
async fn existing_user(request: &Call) -> Result<Option<&str>, Failure> {
    let user = request.optional_param("user");
    if let Some(name) = user { request.find(|catalog| catalog.user(name).map(|_| user)).await } else { Ok(None) }
}
