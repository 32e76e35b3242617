//! Queues.

use serde::Deserialize;
use serde_json::Value;
use warren_machine::catalog::QueueRecord;

use crate::http::listing::{Row, field};
use crate::http::{Call, Failure, Reply, Role, Route, reply};
use crate::json::{self, form, show};

pub(super) fn routes() -> Vec<Route> {
    const ONE: &str = "/api/queues/{vhost}/{queue}";
    vec![
        Route::get("/api/queues", Role::Management, list),
        Route::get("/api/queues/detailed", Role::Management, list),
        Route::get("/api/queues/{vhost}", Role::Management, list),
        Route::get(ONE, Role::Management, one),
        Route::put(ONE, Role::Management, declare),
        Route::delete(ONE, Role::Management, delete),
        Route::delete("/api/queues/{vhost}/{queue}/contents", Role::Management, purge),
        Route::post("/api/queues/{vhost}/{queue}/actions", Role::Administrator, act),
    ]
}

async fn list(call: Call) -> Reply {
    let listing = call.listing()?;
    let rows = call.gather(|catalog, vhost| catalog.queues_in(vhost).cloned().collect()).await?;
    listing.select(rows).await?.answer(|queue| render(&queue))
}

async fn one(call: Call) -> Reply {
    call.one(render(&find(&call).await?))
}

async fn declare(mut call: Call) -> Reply {
    let spec = call.json::<form::Queue>().await?.spec(call.new_name("queue")?);
    let is_new = call.find_in_vhost(|vhost| Some(vhost.queue_id(&spec.name).is_none())).await?;
    call.client().await?.declare_queue(spec).await?;
    reply::put(is_new)
}

async fn delete(call: Call) -> Reply {
    let name = find(&call).await?.name;
    call.client().await?.delete_queue(&name, call.flag("if-empty"), call.flag("if-unused")).await?;
    reply::done()
}

async fn purge(call: Call) -> Reply {
    let name = find(&call).await?.name;
    call.client().await?.queue(&name).await?.purge().await?;
    reply::done()
}

/// RabbitMQ has refused every action since it gave up mirroring, and so does this.
async fn act(mut call: Call) -> Reply {
    #[derive(Deserialize)]
    struct Request {
        action: String,
    }
    find(&call).await?;
    let Request { action } = call.json().await?;
    Err(Failure::bad_request(format!("unknown action '{action}': replicas keep in step by themselves")))
}

async fn find(call: &Call) -> Result<QueueRecord, Failure> {
    call.find(|catalog| catalog.queue_named(call.vhost(), call.name("queue")).ok().cloned()).await
}

fn render(queue: &QueueRecord) -> Value {
    let mut object = show::queue(queue);
    object["type"] = queue.queue_type().name().into();
    object["exclusive"] = queue.home.owner().is_some().into();
    object["policy"] = queue.ruling.policy.clone().into();
    object["operator_policy"] = queue.ruling.operator_policy.clone().into();
    object["effective_policy_definition"] = json::table_to_json(&queue.ruling.definition);
    object
}

impl Row for QueueRecord {
    fn name(&self) -> &str {
        &self.name
    }

    fn field(&self, path: &str) -> Value {
        field(&render(self), path)
    }
}
