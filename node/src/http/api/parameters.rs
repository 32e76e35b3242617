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
        // The only components are limits and operator policies, which are there to bind policymakers.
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

async fn list(call: Call) -> Reply {
    call.list(named(&call).await?).await
}

async fn one(call: Call) -> Reply {
    call.one(named(&call).await?.pop().ok_or_else(Failure::not_found)?)
}

async fn put(mut call: Call) -> Reply {
    let form: form::Parameter = call.json().await?;
    let command = form.command(call.name("component"), call.vhost(), call.name("name"))?;
    let is_new = named(&call).await?.is_empty();
    call.administer(command).await?;
    reply::put(is_new)
}

async fn delete(call: Call) -> Reply {
    if named(&call).await?.is_empty() {
        return Err(Failure::not_found());
    }
    call.administer(form::Parameter::removal(call.name("component"), call.vhost(), call.name("name"))?).await
}

/// The runtime parameters that have whatever names the path gives.
async fn named(call: &Call) -> Result<Vec<Value>, Failure> {
    let mut parameters = call.gather(|_, vhost| show::parameters(vhost)).await?;
    for field in ["component", "name"] {
        parameters.retain(|parameter| call.optional_name(field).is_none_or(|name| parameter[field] == name));
    }
    Ok(parameters)
}

async fn list_global(call: Call) -> Reply {
    let read = |catalog: &Catalog| catalog.global_parameters().map(show::global_parameter).collect();
    call.list(call.scan(read).await?).await
}

async fn one_global(call: Call) -> Reply {
    let name = call.name("name");
    let found = call.find(|catalog| catalog.global_parameters().find(|it| it.name == name).map(show::global_parameter));
    call.one(found.await?)
}

async fn put_global(mut call: Call) -> Reply {
    let form: form::Parameter = call.json().await?;
    call.administer(form.global(changeable(&call)?)?).await
}

async fn delete_global(call: Call) -> Reply {
    call.administer(Command::DeleteGlobalParameter(changeable(&call)?.to_owned())).await
}

/// The path's global parameter, unless it is a policymaker's way round the rule for the cluster's name.
fn changeable(call: &Call) -> Result<&str, Failure> {
    match call.name("name") {
        CLUSTER_NAME if !call.has(Role::Administrator) => Err(Role::Administrator.refusal()),
        name => Ok(name),
    }
}

async fn cluster_name(call: Call) -> Reply {
    call.one(json!({ "name": call.broker().cluster_name() }))
}

async fn rename_cluster(mut call: Call) -> Reply {
    #[derive(Deserialize)]
    struct Request {
        name: String,
    }
    let Request { name } = call.json().await?;
    let parameter = GlobalParameter { name: CLUSTER_NAME.to_owned(), value: name.as_str().into() };
    call.administer(Command::PutGlobalParameter(parameter)).await?;
    reply::done()
}
