//! Virtual hosts.

use serde_json::Value;
use warren_machine::catalog::{Command, Done, Permission, VhostUpdate};

use crate::http::{Call, Failure, Reply, Role, Route, reply};
use crate::json::{form, show};

pub(super) fn routes() -> Vec<Route> {
    // Not `{vhost}`, which has to exist.
    const ONE: &str = "/api/vhosts/{name}";
    const PROTECTION: &str = "/api/vhosts/{vhost}/deletion/protection";
    vec![
        Route::get("/api/vhosts", Role::Management, list).open_to_monitors(),
        Route::get(ONE, Role::Administrator, one),
        Route::put(ONE, Role::Administrator, put),
        Route::delete(ONE, Role::Administrator, delete),
        Route::post(PROTECTION, Role::Administrator, |call| protect(call, true)),
        Route::delete(PROTECTION, Role::Administrator, |call| protect(call, false)),
    ]
}

async fn list(call: Call) -> Reply {
    call.list(describe(&call).await?).await
}

async fn one(call: Call) -> Reply {
    call.one(describe(&call).await?.pop().ok_or_else(Failure::not_found)?)
}

/// As in RabbitMQ, whoever creates a virtual host over the network gets every right in it.
async fn put(mut call: Call) -> Reply {
    let command = call.json::<form::Vhost>().await?.command(call.name("name"))?;
    let is_new = call.broker().administer(command).await? == Done::Created;
    if is_new && !call.user().is_operator() {
        call.administer(Command::PutPermission(Permission::full(call.user().name(), call.name("name")))).await?;
    }
    reply::put(is_new)
}

async fn delete(call: Call) -> Reply {
    call.administer(Command::DeleteVhost(call.name("name").to_owned())).await
}

async fn protect(call: Call, protected: bool) -> Reply {
    let update = VhostUpdate { name: call.vhost().to_owned(), protected: Some(protected), ..VhostUpdate::default() };
    call.administer(Command::PutVhost(update)).await
}

/// The path's virtual host, or all that the user may see.
async fn describe(call: &Call) -> Result<Vec<Value>, Failure> {
    let named = call.optional_name("name");
    let records = call
        .gather(|_, vhost| {
            named.is_none_or(|name| name == vhost.name()).then(|| vhost.record().clone()).into_iter().collect()
        })
        .await?;
    let nodes = call.broker().cluster().nodes().into_iter();
    let cluster_state: Value = nodes.map(|node| (node.name, if node.up { "running" } else { "nodedown" })).collect();
    let render = |record| {
        let mut object = show::vhost(record);
        object["cluster_state"] = cluster_state.clone();
        object
    };
    Ok(records.iter().map(render).collect())
}
