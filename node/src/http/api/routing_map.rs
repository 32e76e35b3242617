//! `/api/routing`: the paths that messages can take in a virtual host, as a graph that is small enough to draw.

use std::collections::{BTreeMap, VecDeque};

use itertools::Itertools;
use serde_json::{Value, json};
use warren_machine::catalog::{Catalog, RESERVED_PREFIX, Resource, Vhost};

use crate::http::request::DEFAULT_EXCHANGE;
use crate::http::{Call, Reply, Role, Route, reply};
use crate::json::{show, table_to_json};

const NODES_MAX: usize = 200;
const EDGES_MAX: usize = 1000;

pub(super) fn routes() -> Vec<Route> {
    vec![Route::get("/api/routing/{vhost}", Role::Management, show)]
}

/// With `?from=EXCHANGE`, only what lies downstream of that exchange.
async fn show(request: Call) -> Reply {
    let from = request.query("from").map(|name| if name == DEFAULT_EXCHANGE { "" } else { name });
    let draw = |catalog: &Catalog| {
        let vhost = catalog.vhost(request.vhost()).ok()?;
        let mut map = RoutingMap::new(catalog, vhost);
        if let Some(name) = from {
            map.explore([Resource::Exchange(vhost.exchange(name).ok()?.name.clone())]);
        } else {
            map.explore(exchanges_in_use(vhost));
            map.explore(catalog.queues_in(vhost).map(|queue| Resource::Queue(queue.name.clone())));
        }
        Some(map.render())
    };
    reply::json(&request.find(draw).await?)
}

/// Every exchange except the standard ones that have no bindings.
fn exchanges_in_use(vhost: &Vhost) -> impl Iterator<Item = Resource> {
    let is_standard = |name: &str| name.is_empty() || name.starts_with(RESERVED_PREFIX);
    let used = vhost.exchanges().filter(move |it| !is_standard(&it.name) || vhost.has_bindings_from(&it.name));
    used.map(|it| Resource::Exchange(it.name.clone()))
}

/// The map has reached [`NODES_MAX`] or [`EDGES_MAX`].
struct MapFull;

struct RoutingMap<'a> {
    catalog: &'a Catalog,
    vhost: &'a Vhost,
    /// Each queue and exchange, with its index in the answer. Edges refer to nodes by that index.
    nodes: BTreeMap<Resource, usize>,
    unexplored: VecDeque<Resource>,
    edges: Vec<Value>,
    is_truncated: bool,
}

impl<'a> RoutingMap<'a> {
    fn new(catalog: &'a Catalog, vhost: &'a Vhost) -> Self {
        Self {
            catalog,
            vhost,
            nodes: BTreeMap::new(),
            unexplored: VecDeque::new(),
            edges: Vec::new(),
            is_truncated: false,
        }
    }

    /// Adds `starts` and everything that they lead to, until the map is full.
    fn explore(&mut self, starts: impl IntoIterator<Item = Resource>) {
        if starts.into_iter().try_for_each(|start| self.explore_from(&start)).is_err() {
            self.is_truncated = true;
        }
    }

    fn explore_from(&mut self, start: &Resource) -> Result<(), MapFull> {
        self.node_index(start)?;
        while let Some(node) = self.unexplored.pop_front() {
            match &node {
                Resource::Exchange(name) => self.add_edges_of_exchange(&node, name)?,
                Resource::Queue(name) => self.add_edges_of_queue(&node, name)?,
            }
        }
        Ok(())
    }

    fn add_edges_of_exchange(&mut self, exchange: &Resource, name: &str) -> Result<(), MapFull> {
        let vhost = self.vhost;
        if let Some(alternate) = vhost.alternate_of(name) {
            self.add_edge(exchange, &Resource::Exchange(alternate.to_owned()), json!({ "kind": "alternate" }))?;
        }
        for binding in vhost.bindings_from(name) {
            let binding = binding.to_binding();
            let key = String::from_utf8_lossy(&binding.key);
            let edge = json!({ "kind": "binding", "routing_key": key, "arguments": table_to_json(&binding.arguments) });
            self.add_edge(exchange, &binding.destination, edge)?;
        }
        Ok(())
    }

    /// Adds a queue's dead-letter route. The default exchange's implied bindings are drawn only where dead letters take
    /// them.
    fn add_edges_of_queue(&mut self, queue: &Resource, name: &str) -> Result<(), MapFull> {
        let Ok(record) = self.catalog.queue_named(self.vhost.name(), name) else { return Ok(()) };
        let text = |argument| record.effective(argument).and_then(warren_machine::Value::as_str);
        let Some(exchange) = text("x-dead-letter-exchange") else { return Ok(()) };
        let key = text("x-dead-letter-routing-key");
        let target = Resource::Exchange(exchange.to_owned());
        self.add_edge(queue, &target, json!({ "kind": "dead_letter", "routing_key": key }))?;
        if let Some(key) = key
            && exchange.is_empty()
            && self.vhost.queue_id(key).is_some()
        {
            let edge = json!({ "kind": "binding", "routing_key": key });
            self.add_edge(&target, &Resource::Queue(key.to_owned()), edge)?;
        }
        Ok(())
    }

    fn add_edge(&mut self, from: &Resource, to: &Resource, mut edge: Value) -> Result<(), MapFull> {
        if self.edges.len() >= EDGES_MAX {
            return Err(MapFull);
        }
        edge["from"] = self.node_index(from)?.into();
        edge["to"] = self.node_index(to)?.into();
        self.edges.push(edge);
        Ok(())
    }

    /// The index of a node, which is added to the map if it is new.
    fn node_index(&mut self, node: &Resource) -> Result<usize, MapFull> {
        if !self.nodes.contains_key(node) && self.nodes.len() < NODES_MAX {
            self.nodes.insert(node.clone(), self.nodes.len());
            self.unexplored.push_back(node.clone());
        }
        self.nodes.get(node).copied().ok_or(MapFull)
    }

    /// An exchange that is named but does not exist has no `type`.
    fn render(self) -> Value {
        let render = |(node, _): (&Resource, _)| {
            let mut object = show::resource(node);
            if let Resource::Exchange(name) = node {
                object["type"] =
                    self.vhost.exchange(name).ok().map(warren_machine::catalog::ExchangeRecord::type_name).into();
            }
            object
        };
        let nodes: Value = self.nodes.iter().sorted_by_key(|&(_, node_index)| node_index).map(render).collect();
        json!({ "nodes": nodes, "edges": self.edges, "truncated": self.is_truncated })
    }
}
