//! Bindings. Lists include the one that the default exchange implies for each queue.

use std::sync::Arc;

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde_json::Value;
use sha2::{Digest, Sha256};
use warren_machine::Table;
use warren_machine::catalog::{Binding, Catalog, Resource, Vhost};

use crate::broker::BindingSpec;
use crate::http::listing::{Row, field};
use crate::http::{Call, Failure, Reply, Role, Route, body, reply};
use crate::json::{form, show};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
const DIGEST_BYTES: usize = 12;

pub(super) fn routes() -> Vec<Route> {
    let lists = [
        Route::get("/api/bindings", Role::Management, all),
        Route::get("/api/bindings/{vhost}", Role::Management, all),
        Route::get("/api/exchanges/{vhost}/{source}/bindings/source", Role::Management, from),
        Route::get("/api/exchanges/{vhost}/{exchange}/bindings/destination", Role::Management, to),
        Route::get("/api/queues/{vhost}/{queue}/bindings", Role::Management, to),
    ];
    let pairs = [
        ("/api/bindings/{vhost}/e/{source}/q/{queue}", "/api/bindings/{vhost}/e/{source}/q/{queue}/{key}"),
        ("/api/bindings/{vhost}/e/{source}/e/{exchange}", "/api/bindings/{vhost}/e/{source}/e/{exchange}/{key}"),
    ];
    let pairs = pairs.into_iter().flat_map(|(pair, single)| {
        [
            Route::get(pair, Role::Management, to),
            Route::post(pair, Role::Management, bind),
            Route::get(single, Role::Management, one),
            Route::delete(single, Role::Management, unbind),
        ]
    });
    lists.into_iter().chain(pairs).collect()
}

async fn all(call: Call) -> Reply {
    let of = |catalog: &Catalog, vhost: &Vhost| implied(catalog, vhost).chain(vhost.bindings().cloned()).collect();
    list(&call, call.gather(of).await?).await
}

async fn from(call: Call) -> Reply {
    let of = |catalog: &Catalog, vhost: &Vhost| match call.exchange("source") {
        "" => implied(catalog, vhost).collect(),
        source => vhost.bindings_from(source).cloned().collect(),
    };
    list(&call, call.gather(of).await?).await
}

async fn to(call: Call) -> Reply {
    list(&call, to_destination(&call).await?).await
}

async fn one(call: Call) -> Reply {
    call.one(render(&*find(&call).await?))
}

async fn bind(mut call: Call) -> Reply {
    let form: form::Binding = call.json().await?;
    let spec = form.spec(call.exchange("source"), destination(&call));
    body::check_short("routing_key", &spec.key)?;
    let (Resource::Queue(name) | Resource::Exchange(name)) = &spec.destination;
    let key = properties_key(spec.key.as_bytes(), &spec.arguments);
    let location = [name, &key].map(|part| percent_encode(part.as_bytes(), ESCAPED).to_string().replace("%7E", "~"));
    call.client().await?.bind(spec).await?;
    Ok((StatusCode::CREATED, [(header::LOCATION, location.join("/"))]).into_response())
}

async fn unbind(call: Call) -> Reply {
    let Binding { source, destination, key, arguments, .. } = Arc::unwrap_or_clone(find(&call).await?);
    let key = String::from_utf8_lossy(&key).into_owned();
    call.client().await?.unbind(BindingSpec { source, destination, key, arguments }).await?;
    reply::done()
}

fn destination(call: &Call) -> Resource {
    match call.optional_name("queue") {
        Some(queue) => Resource::Queue(queue.to_owned()),
        None => Resource::Exchange(call.exchange("exchange").to_owned()),
    }
}

/// The bindings to the path's destination, from its source if it has one.
async fn to_destination(call: &Call) -> Result<Vec<Arc<Binding>>, Failure> {
    let (destination, source) = (destination(call), call.optional_name("source").map(|_| call.exchange("source")));
    call.gather(|_, vhost| {
        let queue = call.optional_name("queue").filter(|queue| vhost.queue_id(queue).is_some());
        let all =
            queue.map(|queue| implied_for(vhost, queue)).into_iter().chain(vhost.bindings_to(&destination).cloned());
        all.filter(|binding| source.is_none_or(|source| binding.source == source)).collect()
    })
    .await
}

async fn find(call: &Call) -> Result<Arc<Binding>, Failure> {
    let found = to_destination(call).await?.into_iter().find(|it| is_named(&it.key, &it.arguments, call.name("key")));
    found.ok_or_else(Failure::not_found)
}

fn implied<'a>(catalog: &'a Catalog, vhost: &'a Vhost) -> impl Iterator<Item = Arc<Binding>> {
    catalog.queues_in(vhost).map(|queue| implied_for(vhost, &queue.name))
}

fn implied_for(vhost: &Vhost, queue: &str) -> Arc<Binding> {
    let (vhost, destination) = (vhost.name().to_owned(), Resource::Queue(queue.to_owned()));
    Arc::new(Binding { vhost, source: String::new(), destination, key: queue.into(), arguments: Table::new() })
}

async fn list(call: &Call, bindings: Vec<Arc<Binding>>) -> Reply {
    call.listing()?.select(bindings).await?.answer(|binding| render(&binding))
}

impl Row for Arc<Binding> {
    fn name(&self) -> &str {
        let (Resource::Queue(name) | Resource::Exchange(name)) = &self.destination;
        name
    }

    fn field(&self, path: &str) -> Value {
        field(&render(self), path)
    }
}

fn render(binding: &Binding) -> Value {
    let mut object = show::binding(binding);
    object["properties_key"] = properties_key(&binding.key, &binding.arguments).into();
    object
}

/// What tells a binding from the others between its two ends: its key as a form encodes it, then `~` and a digest of
/// its arguments, if it has any.
fn properties_key(key: &[u8], arguments: &Table) -> String {
    let escaped = percent_encode(key, ESCAPED).to_string().replace("%20", "+");
    if arguments.is_empty() && !key.is_empty() { escaped } else { format!("{escaped}~{}", digest(arguments)) }
}

/// People write keys such as `order.*` without the escapes, and RabbitMQ takes them.
fn is_named(key: &[u8], arguments: &Table, properties_key: &str) -> bool {
    let (escaped, claimed) = properties_key.split_once('~').unwrap_or((properties_key, ""));
    percent_decode_str(&escaped.replace('+', " ")).eq(key.iter().copied()) && claimed == digest(arguments)
}

fn digest(arguments: &Table) -> String {
    if arguments.is_empty() {
        return String::new();
    }
    let bytes = postcard::to_stdvec(arguments).expect("a table can be encoded");
    BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(bytes)[..DIGEST_BYTES])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_escaped_as_rabbitmq_escapes_it() {
        for (key, expected) in [("", "~"), ("~", "%7E"), ("a b/c_~%é.*#-+", "a+b%2Fc_%7E%25%C3%A9.%2A%23-%2B")] {
            assert_eq!(properties_key(key.as_bytes(), &Table::new()), expected);
        }
        assert!(is_named(b"order.*", &Table::new(), "order.*"));
    }

    #[test]
    fn a_properties_key_names_its_own_binding_and_no_other() {
        let tables = [Table::new(), [("a".into(), 1.into())].into(), [("a".into(), "1".into())].into()];
        let bindings: Vec<_> = itertools::iproduct!(["", "~", "a b", "a+b", "%7E"], &tables).collect();
        for (one, other) in itertools::iproduct!(&bindings, &bindings) {
            let name = properties_key(one.0.as_bytes(), one.1);
            assert_eq!(is_named(other.0.as_bytes(), other.1, &name), one == other, "{name} against {other:?}");
        }
    }
}
