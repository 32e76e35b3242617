//! The queues that need attention: for each kind of trouble, how many have it, and the worst few.

use std::cmp::Reverse;

use serde_json::{Value, json};
use warren_machine::catalog::{self, QueueRecord};

use super::stats::lacking;
use crate::http::{Call, Reply, Role, Route};
use crate::observe::{Concern, Trouble, run_blocking};

const NAMED_MAX: usize = 5;

pub(super) fn routes() -> Vec<Route> {
    vec![Route::get("/api/attention", Role::Management, show).open_to_monitors()]
}

async fn show(call: Call) -> Reply {
    let concerns = call.broker().observer().concerns().await;
    run_blocking(move || lacking(&concerns.missing, call.one(summarize(&call, concerns.found)))).await
}

fn summarize(call: &Call, mut concerns: Vec<Concern>) -> Value {
    concerns.sort_unstable_by_key(|it| (Reverse(it.messages), it.queue));
    let members = call.broker().cluster().members();
    let catalog = call.broker().cluster().last_known_catalog().clone();
    let is_visible = |queue: &&QueueRecord| !queue.draining && call.covers(&queue.vhost);

    let troubled = |trouble| {
        let concerns = concerns.iter().filter(|it| it.trouble == trouble);
        group(concerns.filter_map(|it| Some((catalog.queue_by_id(it.queue).filter(is_visible)?, Some(it.messages)))))
    };
    let short_of_replicas = |has_majority| {
        let is_so = |queue: &&QueueRecord| {
            let nodes = queue.nodes();
            let up = nodes.iter().filter(|node| members.get(node).is_some_and(|it| it.up)).count();
            up < nodes.len() && (2 * up > nodes.len()) == has_majority
        };
        group(catalog.queues().filter(is_so).filter(is_visible).map(|queue| (queue, None)))
    };
    json!({
        "unavailable": short_of_replicas(false),
        "under_replicated": short_of_replicas(true),
        "waiting": troubled(Trouble::Stuck),
        "growing": troubled(Trouble::Growing),
    })
}

/// Takes each queue with the number of messages concerned, where that is known.
fn group<'a>(mut queues: impl Iterator<Item = (&'a QueueRecord, Option<u64>)>) -> Value {
    let render = |(queue, messages): (&QueueRecord, _)| {
        let kind = if queue.role == catalog::Role::Delay { "exchange" } else { "queue" };
        json!({ "kind": kind, "vhost": queue.vhost, "name": queue.name, "messages": messages })
    };
    let named: Vec<_> = queues.by_ref().take(NAMED_MAX).map(render).collect();
    json!({ "count": named.len() + queues.count(), "items": named })
}
