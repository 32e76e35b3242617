//! Policies and operator policies.

use warren_machine::catalog::{Command, Tier};

use crate::http::{Call, Reply, Role, Route};
use crate::json::{form, show};

pub(super) fn routes() -> Vec<Route> {
    const REGULAR: &str = "/api/policies/{vhost}/{name}";
    const OPERATOR: &str = "/api/operator-policies/{vhost}/{name}";
    vec![
        Route::get("/api/policies", Role::Management, |request| list(request, Tier::Regular)),
        Route::get("/api/policies/{vhost}", Role::Management, |request| list(request, Tier::Regular)),
        Route::get(REGULAR, Role::Policymaker, |request| one(request, Tier::Regular)),
        Route::put(REGULAR, Role::Policymaker, |request| put(request, Tier::Regular)),
        Route::delete(REGULAR, Role::Policymaker, |request| delete(request, Tier::Regular)),
        Route::get("/api/operator-policies", Role::Management, |request| list(request, Tier::Operator)),
        Route::get("/api/operator-policies/{vhost}", Role::Management, |request| list(request, Tier::Operator)),
        Route::get(OPERATOR, Role::Administrator, |request| one(request, Tier::Operator)),
        Route::put(OPERATOR, Role::Administrator, |request| put(request, Tier::Operator)),
        Route::delete(OPERATOR, Role::Administrator, |request| delete(request, Tier::Operator)),
    ]
}

async fn list(request: Call, tier: Tier) -> Reply {
    request
        .reply_list(
            request.collect_from_vhosts(move |_, vhost| vhost.policies(tier).map(show::policy).collect()).await?,
        )
        .await
}

async fn one(request: Call, tier: Tier) -> Reply {
    request
        .reply_object(request.find_in_vhost(|vhost| vhost.policy(tier, request.name("name")).map(show::policy)).await?)
}

async fn put(mut request: Call, tier: Tier) -> Reply {
    let form: form::Policy = request.json().await?;
    let command = form.command(request.vhost(), tier, request.name("name"))?;
    if let Command::PutPolicy(policy) = &command {
        request.broker().authorize_policy(request.user(), policy).await?;
    }
    request.administer(command).await
}

async fn delete(request: Call, tier: Tier) -> Reply {
    request
        .administer(Command::DeletePolicy { vhost: request.vhost().into(), tier, name: request.name("name").into() })
        .await
}
