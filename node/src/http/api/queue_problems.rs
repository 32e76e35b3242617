//! `/api/attention`: for each kind of problem, how many queues have it, and the worst few of them.

use std::cmp::Reverse;

use serde_json::{Value, json};
use warren_machine::catalog::{self, QueueRecord};

use super::stats::with_missing_nodes;
use crate::blocking::run_blocking;
use crate::http::{Call, Reply, Role, Route};
use crate::observe::{ProblemKind, QueueProblem};

const NAMED_MAX: usize = 5;

pub(super) fn routes() -> Vec<Route> {
    vec![Route::get("/api/attention", Role::Management, show).open_to_monitors()]
}

async fn show(request: Call) -> Reply {
    let problems = request.broker().observer().problems().await;
    run_blocking(move || {
        with_missing_nodes(&problems.missing, request.reply_object(summarize(&request, problems.found)))
    })
    .await
}

fn summarize(request: &Call, mut problems: Vec<QueueProblem>) -> Value {
    problems.sort_unstable_by_key(|it| (Reverse(it.messages), it.queue));
    let members = request.broker().cluster().members();
    let catalog = request.broker().cluster().last_known_catalog().clone();
    let is_visible = |queue: &&QueueRecord| !queue.draining && request.includes_vhost(&queue.vhost);

    let with_problem = |kind| {
        let problems = problems.iter().filter(|it| it.kind == kind);
        group(problems.filter_map(|it| Some((catalog.queue_by_id(it.queue).filter(is_visible)?, Some(it.messages)))))
    };
    let short_of_replicas = |has_majority| {
        let is_affected = |queue: &&QueueRecord| {
            let nodes = queue.nodes();
            let up = nodes.iter().filter(|node| members.get(node).is_some_and(|it| it.up)).count();
            up < nodes.len() && (2 * up > nodes.len()) == has_majority
        };
        group(catalog.queues().filter(is_affected).filter(is_visible).map(|queue| (queue, None)))
    };
    json!({
        "unavailable": short_of_replicas(false),
        "under_replicated": short_of_replicas(true),
        "waiting": with_problem(ProblemKind::Stuck),
        "growing": with_problem(ProblemKind::Growing),
    })
}

/// Counts `queues`, and names the first few. Each comes with the number of messages affected, if that is known.
fn group<'a>(mut queues: impl Iterator<Item = (&'a QueueRecord, Option<u64>)>) -> Value {
    let render = |(queue, messages): (&QueueRecord, _)| {
        let kind = if queue.role == catalog::Role::Delay { "exchange" } else { "queue" };
        json!({ "kind": kind, "vhost": queue.vhost, "name": queue.name, "messages": messages })
    };
    let named: Vec<_> = queues.by_ref().take(NAMED_MAX).map(render).collect();
    json!({ "count": named.len() + queues.count(), "items": named })
}
