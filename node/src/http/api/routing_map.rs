//! The ways that messages can take in a virtual host, as a graph that is small enough to draw.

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

/// All but the standard ones that nothing is bound to.
fn exchanges_in_use(vhost: &Vhost) -> impl Iterator<Item = Resource> {
    let is_standard = |name: &str| name.is_empty() || name.starts_with(RESERVED_PREFIX);
    let used = vhost.exchanges().filter(move |it| !is_standard(&it.name) || vhost.has_bindings_from(&it.name));
    used.map(|it| Resource::Exchange(it.name.clone()))
}

struct RoutingMap<'a> {
    catalog: &'a Catalog,
    vhost: &'a Vhost,
    /// Each with its place in the answer, by which edges name it.
    nodes: BTreeMap<Resource, usize>,
    unexplored: VecDeque<Resource>,
    edges: Vec<Value>,
    is_truncated: bool,
}

impl<'a> RoutingMap<'a> {
    fn new(catalog: &'a Catalog, vhost: &'a Vhost) -> Self {
        let (nodes, unexplored, edges) = Default::default();
        Self { catalog, vhost, nodes, unexplored, edges, is_truncated: false }
    }

    /// Adds these and all that they lead to, until the map is full.
    fn explore(&mut self, starts: impl IntoIterator<Item = Resource>) {
        let add_all = || {
            for start in starts {
                self.node_index(&start)?;
                while let Some(node) = self.unexplored.pop_front() {
                    match &node {
                        Resource::Exchange(name) => self.add_edges_of_exchange(&node, name)?,
                        Resource::Queue(name) => self.add_edges_of_queue(&node, name)?,
                    }
                }
            }
            Some(())
        };
        self.is_truncated |= add_all().is_none();
    }

    fn add_edges_of_exchange(&mut self, exchange: &Resource, name: &str) -> Option<()> {
        let vhost = self.vhost;
        if let Some(alternate) = vhost.alternate_of(name) {
            self.add_edge(exchange, &Resource::Exchange(alternate.to_owned()), json!({ "kind": "alternate" }))?;
        }
        vhost.bindings_from(name).try_for_each(|it| {
            let it = it.to_binding();
            let (key, arguments) = (String::from_utf8_lossy(&it.key), table_to_json(&it.arguments));
            self.add_edge(
                exchange,
                &it.destination,
                json!({ "kind": "binding", "routing_key": key, "arguments": arguments }),
            )
        })
    }

    /// Of the bindings that the default exchange implies, only those that dead letters take are drawn.
    fn add_edges_of_queue(&mut self, queue: &Resource, name: &str) -> Option<()> {
        let record = self.catalog.queue_named(self.vhost.name(), name).ok()?;
        let text = |argument| record.effective(argument).and_then(warren_machine::Value::as_str);
        let (Some(exchange), key) = (text("x-dead-letter-exchange"), text("x-dead-letter-routing-key")) else {
            return Some(());
        };
        let target = Resource::Exchange(exchange.to_owned());
        self.add_edge(queue, &target, json!({ "kind": "dead_letter", "routing_key": key }))?;
        match key.filter(|key| exchange.is_empty() && self.vhost.queue_id(key).is_some()) {
            Some(key) => self.add_edge(
                &target,
                &Resource::Queue(key.to_owned()),
                json!({ "kind": "binding", "routing_key": key }),
            ),
            None => Some(()),
        }
    }

    /// Gives nothing if there is no room.
    fn add_edge(&mut self, from: &Resource, to: &Resource, mut edge: Value) -> Option<()> {
        (self.edges.len() < EDGES_MAX).then_some(())?;
        (edge["from"], edge["to"]) = (self.node_index(from)?.into(), self.node_index(to)?.into());
        self.edges.push(edge);
        Some(())
    }

    /// Gives nothing if the node is new and there is no room.
    fn node_index(&mut self, node: &Resource) -> Option<usize> {
        if !self.nodes.contains_key(node) && self.nodes.len() < NODES_MAX {
            self.nodes.insert(node.clone(), self.nodes.len());
            self.unexplored.push_back(node.clone());
        }
        self.nodes.get(node).copied()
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
