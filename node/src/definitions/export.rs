//! From the catalog to a file.

use serde_json::{Value as Json, json};
use warren_machine::catalog::{Binding, Catalog, QueueRecord, RESERVED_PREFIX, Resource, Tier, Vhost};

use crate::broker::{Broker, Error};
use crate::json::show;
use crate::rabbitmq;

/// The definitions of the whole cluster, or of one virtual host.
pub(crate) async fn export(broker: &Broker, vhost: Option<&str>) -> Result<Vec<u8>, Error> {
    // A copy is made far sooner than its JSON, and nothing waits for the rest.
    let (catalog, vhost, cluster) =
        (broker.read(Catalog::clone).await?, vhost.map(str::to_owned), broker.cluster_name());
    let write = move || {
        let file = match vhost {
            Some(name) => of_vhost(&catalog, catalog.vhost(&name).map_err(|_| Error::NoVhost(name))?),
            None => of_cluster(&catalog, &cluster),
        };
        Ok(file.to_string().into_bytes())
    };
    tokio::task::spawn_blocking(write).await.expect("writing JSON does not panic")
}

fn of_cluster(catalog: &Catalog, name: &str) -> Json {
    let mut file = heading("cluster");
    file["original_cluster_name"] = name.into();
    file["users"] = catalog.users().map(show::user).collect();
    file["vhosts"] = catalog.vhosts().map(|vhost| without("tracing", show::vhost(vhost.record()))).collect();
    file["permissions"] = catalog.vhosts().flat_map(Vhost::permissions).map(show::permission).collect();
    file["topic_permissions"] =
        catalog.vhosts().flat_map(Vhost::topic_permissions).map(show::topic_permission).collect();
    file["global_parameters"] = catalog.global_parameters().map(show::global_parameter).collect();
    for (section, list) in CONTENTS {
        file[section] = catalog.vhosts().flat_map(|vhost| list(catalog, vhost)).collect();
    }
    file
}

fn of_vhost(catalog: &Catalog, vhost: &Vhost) -> Json {
    let mut file = heading("single_virtual_host");
    file["original_vhost_name"] = vhost.name().into();
    file["description"] = vhost.record().description.as_str().into();
    file["metadata"] = show::vhost(vhost.record())["metadata"].take();
    file["limits"] = show::limits(&vhost.record().limits);
    for (section, list) in CONTENTS {
        file[section] = list(catalog, vhost).into_iter().map(|item| without("vhost", item)).collect();
    }
    file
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

type List = fn(&Catalog, &Vhost) -> Vec<Json>;

/// The sections that both kinds of file have.
const CONTENTS: [(&str, List); 5] = [
    ("parameters", |_, vhost| show::parameters(vhost)),
    ("policies", |_, vhost| vhost.policies(Tier::Regular).map(show::policy).collect()),
    ("queues", |catalog, vhost| catalog.queues_in(vhost).filter(|it| is_shared(it)).map(show::queue).collect()),
    ("exchanges", |_, vhost| vhost.exchanges().filter(|it| !is_built_in(&it.name)).map(show::exchange).collect()),
    ("bindings", |catalog, vhost| {
        vhost.bindings().filter(|it| lasts(catalog, it)).map(|it| show::binding(it)).collect()
    }),
];

fn is_built_in(exchange: &str) -> bool {
    exchange.is_empty() || exchange.starts_with(RESERVED_PREFIX)
}

fn is_shared(queue: &QueueRecord) -> bool {
    queue.home.owner().is_none()
}

/// Whether it outlives the connection that made it.
fn lasts(catalog: &Catalog, binding: &Binding) -> bool {
    match &binding.destination {
        Resource::Queue(name) => catalog.queue_named(&binding.vhost, name).is_ok_and(is_shared),
        Resource::Exchange(_) => true,
    }
}

fn without(field: &str, mut item: Json) -> Json {
    item.as_object_mut().map(|fields| fields.remove(field));
    item
}
