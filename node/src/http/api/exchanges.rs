//! Exchanges.

use serde_json::Value;
use warren_machine::catalog::{ExchangeRecord, Vhost};

use crate::http::listing::{Row, field};
use crate::http::{Call, Reply, Role, Route, reply};
use crate::json::{form, show};

pub(super) fn routes() -> Vec<Route> {
    const ONE: &str = "/api/exchanges/{vhost}/{exchange}";
    vec![
        Route::get("/api/exchanges", Role::Management, list),
        Route::get("/api/exchanges/{vhost}", Role::Management, list),
        Route::get(ONE, Role::Management, one),
        Route::put(ONE, Role::Management, declare),
        Route::delete(ONE, Role::Management, delete),
    ]
}

async fn list(call: Call) -> Reply {
    let listing = call.listing()?;
    let rows = call.gather(|_, vhost| vhost.exchanges().map(|record| Exchange::new(vhost, record)).collect()).await?;
    listing.select(rows).await?.answer(|exchange| exchange.render())
}

async fn one(call: Call) -> Reply {
    let name = call.exchange("exchange");
    let exchange = call.find_in_vhost(|vhost| Some(Exchange::new(vhost, vhost.exchange(name).ok()?))).await?;
    call.one(exchange.render())
}

async fn declare(mut call: Call) -> Reply {
    call.new_name("exchange")?;
    let spec = call.json::<form::Exchange>().await?.spec(call.exchange("exchange"));
    let is_new = call.find_in_vhost(|vhost| Some(vhost.exchange(&spec.name).is_err())).await?;
    call.client().await?.declare_exchange(spec).await?;
    reply::put(is_new)
}

async fn delete(call: Call) -> Reply {
    let name = call.find_in_vhost(|vhost| Some(vhost.exchange(call.exchange("exchange")).ok()?.name.clone())).await?;
    call.client().await?.delete_exchange(name, call.flag("if-unused")).await?;
    reply::done()
}

struct Exchange {
    record: ExchangeRecord,
    policy: Option<String>,
}

impl Exchange {
    fn new(vhost: &Vhost, record: &ExchangeRecord) -> Self {
        let policy = vhost.ruling_of_exchange(&record.name).and_then(|ruling| ruling.policy.clone());
        Self { record: record.clone(), policy }
    }

    fn render(&self) -> Value {
        let mut object = show::exchange(&self.record);
        if let Some(policy) = &self.policy {
            object["policy"] = policy.as_str().into();
        }
        object
    }
}

impl Row for Exchange {
    fn name(&self) -> &str {
        &self.record.name
    }

    fn field(&self, path: &str) -> Value {
        if path == "name" { self.name().into() } else { field(&self.render(), path) }
    }
}
