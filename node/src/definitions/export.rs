//! Writes the catalog as a definitions file.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value as Json, json};
use warren_machine::catalog::{Catalog, QueueRecord, RESERVED_PREFIX, Resource, Tier, Vhost};

use crate::blocking::run_blocking;
use crate::broker::{Broker, Error};
use crate::json::show;
use crate::rabbitmq;

/// The JSON text of each top-level field. Items are serialized one at a time, because a parsed item takes ten times the
/// memory of its text.
type File = BTreeMap<String, Box<RawValue>>;

/// The definitions of the whole cluster, or of one virtual host.
pub(crate) async fn export(broker: &Broker, vhost: Option<&str>) -> Result<Vec<u8>, Error> {
    let catalog = broker.snapshot().await?;
    let vhost = vhost.map(str::to_owned);
    let cluster = broker.cluster_name();
    let write = move || {
        let file = match vhost {
            Some(name) => of_vhost(&catalog, catalog.vhost(&name).map_err(|_| Error::NoVhost(name))?),
            None => of_cluster(&catalog, &cluster),
        };
        Ok(serde_json::to_vec(&file).expect("it holds only JSON"))
    };
    run_blocking(write).await
}

fn of_cluster(catalog: &Catalog, name: &str) -> File {
    let mut file = heading("cluster");
    file["original_cluster_name"] = name.into();
    file["users"] = catalog.users().map(show::user).collect();
    file["vhosts"] = catalog.vhosts().map(|vhost| without("tracing", show::vhost(vhost.record()))).collect();
    file["permissions"] = catalog.vhosts().flat_map(Vhost::permissions).map(show::permission).collect();
    file["topic_permissions"] =
        catalog.vhosts().flat_map(Vhost::topic_permissions).map(show::topic_permission).collect();
    file["global_parameters"] = catalog.global_parameters().map(show::global_parameter).collect();
    let mut file = to_file(&file);
    for (section, list) in CONTENTS {
        file.insert(section.to_owned(), to_list(catalog.vhosts().flat_map(|vhost| list(catalog, vhost))));
    }
    file
}

fn of_vhost(catalog: &Catalog, vhost: &Vhost) -> File {
    let mut file = heading("single_virtual_host");
    file["original_vhost_name"] = vhost.name().into();
    file["description"] = vhost.record().description.as_str().into();
    file["metadata"] = show::vhost(vhost.record())["metadata"].take();
    file["limits"] = show::limits(&vhost.record().limits);
    let mut file = to_file(&file);
    for (section, list) in CONTENTS {
        file.insert(section.to_owned(), to_list(list(catalog, vhost).map(|item| without("vhost", item))));
    }
    file
}

fn to_file(object: &Json) -> File {
    let fields = object.as_object().into_iter().flatten();
    fields.map(|(name, value)| (name.clone(), to_raw_value(value).expect("it is JSON"))).collect()
}

fn to_list(items: impl Iterator<Item = Json>) -> Box<RawValue> {
    RawValue::from_string(format!("[{}]", items.format(","))).expect("it is JSON")
}

fn heading(format: &str) -> Json {
    json!({
        "rabbit_version": rabbitmq::VERSION,
        "rabbitmq_version": rabbitmq::VERSION,
        "product_name": "Warren",
        "product_version": env!("CARGO_PKG_VERSION"),
        "rabbitmq_definition_format": format,
    })
}

type List = for<'a> fn(&'a Catalog, &'a Vhost) -> Box<dyn Iterator<Item = Json> + 'a>;

/// The sections that both a cluster's file and a single virtual host's file have.
const CONTENTS: [(&str, List); 5] = [
    ("parameters", |_, vhost| Box::new(show::parameters(vhost).into_iter())),
    ("policies", |_, vhost| Box::new(vhost.policies(Tier::Regular).map(show::policy))),
    ("queues", |catalog, vhost| Box::new(catalog.queues_in(vhost).filter(|it| is_replicated(it)).map(show::queue))),
    ("exchanges", |_, vhost| Box::new(vhost.exchanges().filter(|it| !is_built_in(&it.name)).map(show::exchange))),
    ("bindings", |catalog, vhost| {
        let exported = vhost.bindings().filter(|it| outlives_connections(catalog, vhost, it.destination()));
        Box::new(exported.map(|it| show::binding(&it.to_binding())))
    }),
];

fn is_built_in(exchange: &str) -> bool {
    exchange.is_empty() || exchange.starts_with(RESERVED_PREFIX)
}

fn is_replicated(queue: &QueueRecord) -> bool {
    queue.home.owner().is_none()
}

/// Whether a binding's destination outlives the connection that declared it.
fn outlives_connections(catalog: &Catalog, vhost: &Vhost, destination: &Resource) -> bool {
    match destination {
        Resource::Queue(name) => catalog.queue_named(vhost.name(), name).is_ok_and(is_replicated),
        Resource::Exchange(_) => true,
    }
}

fn without(field: &str, mut item: Json) -> Json {
    item.as_object_mut().map(|fields| fields.remove(field));
    item
}
