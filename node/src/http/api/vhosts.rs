//! Virtual hosts.

use warren_machine::catalog::{Command, Done, Permission, VhostUpdate};
use warren_replication::RpcAnswers;

use super::stats::{Stats, lacking, merged};
use crate::http::{Call, Reply, Role, Route, reply};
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
    let (stats, records) = (Stats::for_list(&call), call.gather(|_, vhost| vec![vhost.record().clone()]).await?);
    let RpcAnswers { found, missing } = call.broker().observer().vhosts(None, stats.sampling).await;
    let rows = records.iter().map(|record| merged(show::vhost(record), stats.vhost(found.get(&record.name))));
    lacking(&missing, call.list(rows.collect()).await)
}

async fn one(call: Call) -> Reply {
    let (stats, name) = (Stats::for_one(&call)?, call.name("name"));
    let object = call.find(|catalog| Some(show::vhost(catalog.vhost(name).ok()?.record()))).await?;
    let RpcAnswers { found, missing } = call.broker().observer().vhosts(Some(name), stats.sampling).await;
    lacking(&missing, call.one(merged(object, stats.vhost(found.get(name)))))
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
