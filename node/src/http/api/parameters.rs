//! Runtime parameters, global parameters, and the cluster's name, which is one of those.

use serde::Deserialize;
use serde_json::{Value, json};
use warren_machine::catalog::{Catalog, Command, GlobalParameter};

use crate::broker::CLUSTER_NAME;
use crate::http::{Call, Failure, Reply, Role, Route, reply};
use crate::json::{form, show};

pub(super) fn routes() -> Vec<Route> {
    const ONE: &str = "/api/parameters/{component}/{vhost}/{name}";
    const GLOBAL: &str = "/api/global-parameters/{name}";
    vec![
        Route::get("/api/parameters", Role::Policymaker, list),
        Route::get("/api/parameters/{component}", Role::Policymaker, list),
        Route::get("/api/parameters/{component}/{vhost}", Role::Policymaker, list),
        Route::get(ONE, Role::Policymaker, one),
        // The only components are limits and operator policies, which exist to restrict policymakers.
        Route::put(ONE, Role::Administrator, put),
        Route::delete(ONE, Role::Administrator, delete),
        Route::get("/api/global-parameters", Role::Policymaker, list_global),
        Route::get(GLOBAL, Role::Policymaker, one_global),
        Route::put(GLOBAL, Role::Policymaker, put_global),
        Route::delete(GLOBAL, Role::Policymaker, delete_global),
        Route::get("/api/cluster-name", Role::Management, cluster_name),
        Route::put("/api/cluster-name", Role::Administrator, rename_cluster),
    ]
}

async fn list(request: Call) -> Reply {
    request.reply_list(named(&request).await?).await
}

async fn one(request: Call) -> Reply {
    request.reply_object(named(&request).await?.pop().ok_or_else(Failure::not_found)?)
}

async fn put(mut request: Call) -> Reply {
    let form: form::Parameter = request.json().await?;
    let command = form.command(request.name("component"), request.vhost(), request.name("name"))?;
    let is_new = named(&request).await?.is_empty();
    request.administer(command).await?;
    reply::put(is_new)
}

async fn delete(request: Call) -> Reply {
    if named(&request).await?.is_empty() {
        return Err(Failure::not_found());
    }
    request
        .administer(form::Parameter::removal(request.name("component"), request.vhost(), request.name("name"))?)
        .await
}

/// The runtime parameters that match the component, virtual host and name in the path, as far as it gives them.
async fn named(request: &Call) -> Result<Vec<Value>, Failure> {
    let mut parameters = request.collect_from_vhosts(|_, vhost| show::parameters(vhost)).await?;
    for field in ["component", "name"] {
        parameters.retain(|parameter| request.optional_param(field).is_none_or(|name| parameter[field] == name));
    }
    Ok(parameters)
}

async fn list_global(request: Call) -> Reply {
    let read = |catalog: &Catalog| catalog.global_parameters().map(show::global_parameter).collect();
    request.reply_list(request.scan(read).await?).await
}

async fn one_global(request: Call) -> Reply {
    let name = request.name("name");
    let found =
        request.find(|catalog| catalog.global_parameters().find(|it| it.name == name).map(show::global_parameter));
    request.reply_object(found.await?)
}

async fn put_global(mut request: Call) -> Reply {
    let form: form::Parameter = request.json().await?;
    request.administer(form.global(changeable(&request)?)?).await
}

async fn delete_global(request: Call) -> Reply {
    request.administer(Command::DeleteGlobalParameter(changeable(&request)?.to_owned())).await
}

/// The name of the path's global parameter. Only administrators may change the cluster's name, by this route too.
fn changeable(request: &Call) -> Result<&str, Failure> {
    match request.name("name") {
        CLUSTER_NAME if !request.has(Role::Administrator) => Err(Role::Administrator.refusal()),
        name => Ok(name),
    }
}

async fn cluster_name(request: Call) -> Reply {
    request.reply_object(json!({ "name": request.broker().cluster_name() }))
}

async fn rename_cluster(mut request: Call) -> Reply {
    #[derive(Deserialize)]
    struct RequestBody {
        name: String,
    }
    let RequestBody { name } = request.json().await?;
    let parameter = GlobalParameter { name: CLUSTER_NAME.to_owned(), value: name.as_str().into() };
    request.administer(Command::PutGlobalParameter(parameter)).await?;
    reply::done()
}
