//! Virtual hosts.

use warren_machine::catalog::{Command, Permission, VhostUpdate};
use warren_replication::RpcAnswers;

use super::stats::{StatsRenderer, merged, with_missing_nodes};
use crate::http::{Call, Reply, Role, Route, reply};
use crate::json::{form, show};

pub(super) fn routes() -> Vec<Route> {
    // The placeholder is not `{vhost}`, because a route with that requires the virtual host to exist.
    const ONE: &str = "/api/vhosts/{name}";
    const PROTECTION: &str = "/api/vhosts/{vhost}/deletion/protection";
    vec![
        Route::get("/api/vhosts", Role::Management, list).open_to_monitors(),
        Route::get(ONE, Role::Administrator, one),
        Route::put(ONE, Role::Administrator, put),
        Route::delete(ONE, Role::Administrator, delete),
        Route::post(PROTECTION, Role::Administrator, |request| protect(request, true)),
        Route::delete(PROTECTION, Role::Administrator, |request| protect(request, false)),
    ]
}

async fn list(request: Call) -> Reply {
    let stats = StatsRenderer::for_list(&request);
    let records = request.collect_from_vhosts(|_, vhost| vec![vhost.record().clone()]).await?;
    let RpcAnswers { found, missing } = request.broker().observer().vhosts(None, stats.sampling).await;
    let rows = records.iter().map(|record| merged(show::vhost(record), stats.vhost(found.get(&record.name))));
    with_missing_nodes(&missing, request.reply_list(rows.collect()).await)
}

async fn one(request: Call) -> Reply {
    let stats = StatsRenderer::for_one(&request)?;
    let name = request.name("name");
    let object = request.find(|catalog| Some(show::vhost(catalog.vhost(name).ok()?.record()))).await?;
    let RpcAnswers { found, missing } = request.broker().observer().vhosts(Some(name), stats.sampling).await;
    with_missing_nodes(&missing, request.reply_object(merged(object, stats.vhost(found.get(name)))))
}

/// As in RabbitMQ, whoever creates a virtual host over the network gets every right in it.
async fn put(mut request: Call) -> Reply {
    let mut form: form::Vhost = request.json().await?;
    let name = request.name("name");
    let mut more = form.take_limits(name)?;
    let is_new = request.read(|catalog| catalog.vhost(name).is_err()).await?;
    if is_new && !request.user().is_operator() {
        more.push(Command::PutPermission(Permission::full(request.user().name(), name)));
    }
    request.administer_together(form.command(name)?, more).await?;
    reply::put(is_new)
}

async fn delete(request: Call) -> Reply {
    request.administer(Command::DeleteVhost(request.name("name").to_owned())).await
}

async fn protect(request: Call, protected: bool) -> Reply {
    let update = VhostUpdate { name: request.vhost().to_owned(), protected: Some(protected), ..VhostUpdate::default() };
    request.administer(Command::PutVhost(update)).await
}
