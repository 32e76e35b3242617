//! Bindings. Lists include the one that the default exchange implies for each queue.

use std::sync::Arc;

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde_json::Value;
use sha2::{Digest, Sha256};
use warren_machine::Table;
use warren_machine::catalog::{Binding, BindingRef, Catalog, QueueRecord, Resource, Vhost};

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

/// One row of a list of bindings. It shares its memory with the catalog.
enum BindingRow {
    Stored(BindingRef),
    /// The default exchange's binding to this queue.
    Implied(Arc<QueueRecord>),
}

impl BindingRow {
    fn to_binding(&self) -> Binding {
        match self {
            Self::Stored(binding) => binding.to_binding(),
            Self::Implied(queue) => Binding {
                vhost: queue.vhost.clone(),
                source: String::new(),
                destination: Resource::Queue(queue.name.clone()),
                key: queue.name.clone().into(),
                arguments: Table::new(),
            },
        }
    }
}

async fn all(request: Call) -> Reply {
    let of = |catalog: &Catalog, vhost: &Vhost| {
        implied(catalog, vhost).chain(vhost.bindings().map(BindingRow::Stored)).collect()
    };
    list(&request, request.collect_from_vhosts(of).await?).await
}

async fn from(request: Call) -> Reply {
    let source = request.exchange("source").to_owned();
    let of = move |catalog: &Catalog, vhost: &Vhost| match source.as_str() {
        "" => implied(catalog, vhost).collect(),
        source => vhost.bindings_from(source).map(BindingRow::Stored).collect(),
    };
    list(&request, request.collect_from_vhosts(of).await?).await
}

/// The bindings to the path's destination, from its source if it has one.
async fn to(request: Call) -> Reply {
    let destination = destination(&request);
    let source = request.optional_param("source").map(|_| request.exchange("source").to_owned());
    let of = move |catalog: &Catalog, vhost: &Vhost| {
        let implied = implied_to(catalog, vhost, &destination).into_iter();
        match source.as_deref() {
            None => implied.chain(vhost.bindings_to(&destination).map(BindingRow::Stored)).collect(),
            Some("") => implied.collect(),
            Some(source) => vhost.bindings_between(source, &destination).map(BindingRow::Stored).collect(),
        }
    };
    list(&request, request.collect_from_vhosts(of).await?).await
}

async fn one(request: Call) -> Reply {
    request.reply_object(render(&find(&request).await?))
}

async fn bind(mut request: Call) -> Reply {
    let form: form::Binding = request.json().await?;
    let spec = form.spec(request.exchange("source"), destination(&request));
    body::check_short("routing_key", &spec.key)?;
    let (Resource::Queue(name) | Resource::Exchange(name)) = &spec.destination;
    let key = properties_key(spec.key.as_bytes(), &spec.arguments);
    let location = [name, &key].map(|part| percent_encode(part.as_bytes(), ESCAPED).to_string().replace("%7E", "~"));
    request.client().await?.bind(spec).await?;
    Ok((StatusCode::CREATED, [(header::LOCATION, location.join("/"))]).into_response())
}

async fn unbind(request: Call) -> Reply {
    let Binding { source, destination, key, arguments, .. } = find(&request).await?;
    let key = String::from_utf8_lossy(&key).into_owned();
    request.client().await?.unbind(BindingSpec { source, destination, key, arguments }).await?;
    reply::done()
}

fn destination(request: &Call) -> Resource {
    match request.optional_param("queue") {
        Some(queue) => Resource::Queue(queue.to_owned()),
        None => Resource::Exchange(request.exchange("exchange").to_owned()),
    }
}

async fn find(request: &Call) -> Result<Binding, Failure> {
    let source = request.exchange("source").to_owned();
    let destination = destination(request);
    let name = request.name("key").to_owned();
    let of = move |catalog: &Catalog, vhost: &Vhost| {
        let implied = implied_to(catalog, vhost, &destination).filter(|_| source.is_empty());
        let stored = vhost.bindings_with_key(&source, &destination, &parse_name(&name).0);
        let candidates = implied.into_iter().chain(stored.into_iter().map(BindingRow::Stored));
        Vec::from_iter(candidates.map(|it| it.to_binding()).find(|it| is_named(&it.key, &it.arguments, &name)))
    };
    request.collect_from_vhosts(of).await?.pop().ok_or_else(Failure::not_found)
}

fn implied<'a>(catalog: &'a Catalog, vhost: &'a Vhost) -> impl Iterator<Item = BindingRow> {
    catalog.shared_queues_in(vhost).cloned().map(BindingRow::Implied)
}

fn implied_to(catalog: &Catalog, vhost: &Vhost, destination: &Resource) -> Option<BindingRow> {
    let Resource::Queue(name) = destination else { return None };
    Some(BindingRow::Implied(Arc::new(catalog.queue_named(vhost.name(), name).ok()?.clone())))
}

async fn list(request: &Call, bindings: Vec<BindingRow>) -> Reply {
    request.listing()?.select(bindings).await?.into_reply(|binding| render(&binding.to_binding()))
}

impl Row for BindingRow {
    fn name(&self) -> &str {
        match self {
            Self::Stored(binding) => {
                let (Resource::Queue(name) | Resource::Exchange(name)) = binding.destination();
                name
            }
            Self::Implied(queue) => &queue.name,
        }
    }

    fn field(&self, path: &str) -> Value {
        field(&render(&self.to_binding()), path)
    }
}

fn render(binding: &Binding) -> Value {
    let mut object = show::binding(binding);
    object["properties_key"] = properties_key(&binding.key, &binding.arguments).into();
    object
}

/// RabbitMQ's id for a binding among those with the same two ends: its form-encoded routing key, then `~` and a digest
/// of its arguments, if it has any.
fn properties_key(key: &[u8], arguments: &Table) -> String {
    let escaped = percent_encode(key, ESCAPED).to_string().replace("%20", "+");
    if arguments.is_empty() && !key.is_empty() { escaped } else { format!("{escaped}~{}", digest(arguments)) }
}

fn is_named(key: &[u8], arguments: &Table, properties_key: &str) -> bool {
    let (claimed_key, claimed_digest) = parse_name(properties_key);
    claimed_key == key && claimed_digest == digest(arguments)
}

/// Splits a properties key into the routing key and the digest. Unescaped keys such as `order.*` are accepted, as in
/// RabbitMQ.
fn parse_name(properties_key: &str) -> (Vec<u8>, &str) {
    let (escaped, digest) = properties_key.split_once('~').unwrap_or((properties_key, ""));
    (percent_decode_str(&escaped.replace('+', " ")).collect(), digest)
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
