//! Policies and operator policies.

use warren_machine::catalog::{Command, Tier};

use crate::http::{Call, Reply, Role, Route};
use crate::json::{form, show};

pub(super) fn routes() -> Vec<Route> {
    const REGULAR: &str = "/api/policies/{vhost}/{name}";
    const OPERATOR: &str = "/api/operator-policies/{vhost}/{name}";
    vec![
        Route::get("/api/policies", Role::Management, |call| list(call, Tier::Regular)),
        Route::get("/api/policies/{vhost}", Role::Management, |call| list(call, Tier::Regular)),
        Route::get(REGULAR, Role::Policymaker, |call| one(call, Tier::Regular)),
        Route::put(REGULAR, Role::Policymaker, |call| put(call, Tier::Regular)),
        Route::delete(REGULAR, Role::Policymaker, |call| delete(call, Tier::Regular)),
        Route::get("/api/operator-policies", Role::Management, |call| list(call, Tier::Operator)),
        Route::get("/api/operator-policies/{vhost}", Role::Management, |call| list(call, Tier::Operator)),
        Route::get(OPERATOR, Role::Administrator, |call| one(call, Tier::Operator)),
        Route::put(OPERATOR, Role::Administrator, |call| put(call, Tier::Operator)),
        Route::delete(OPERATOR, Role::Administrator, |call| delete(call, Tier::Operator)),
    ]
}

async fn list(call: Call, tier: Tier) -> Reply {
    call.list(call.gather(move |_, vhost| vhost.policies(tier).map(show::policy).collect()).await?).await
}

async fn one(call: Call, tier: Tier) -> Reply {
    call.one(call.find_in_vhost(|vhost| vhost.policy(tier, call.name("name")).map(show::policy)).await?)
}

async fn put(mut call: Call, tier: Tier) -> Reply {
    let form: form::Policy = call.json().await?;
    let command = form.command(call.vhost(), tier, call.name("name"))?;
    if let Command::PutPolicy(policy) = &command {
        call.broker().permit_policy(call.user(), policy).await?;
    }
    call.administer(command).await
}

async fn delete(call: Call, tier: Tier) -> Reply {
    call.administer(Command::DeletePolicy { vhost: call.vhost().into(), tier, name: call.name("name").into() }).await
}
