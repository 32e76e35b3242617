//! The routes of the management API.
//!
//! Most files cover one kind of object, and list their routes in a `routes` function, which is collected here. Four
//! files have no routes: `stats`, `queue_stats` and `queue_details` render live numbers as RabbitMQ's fields, and
//! `content` renders a message.

mod bindings;
mod channels;
mod cluster;
mod connections;
mod consumers;
mod content;
mod definitions;
mod exchanges;
mod features;
mod get;
mod health_checks;
mod limits;
mod login;
mod messages;
mod metrics;
mod nodes;
mod overview;
mod parameters;
mod permissions;
mod policies;
mod process;
mod publish;
mod queue_details;
mod queue_problems;
mod queue_stats;
mod queues;
mod recovery;
mod routing_map;
mod stats;
mod trace;
mod users;
mod vhosts;

use super::Route;

pub(super) fn routes() -> Vec<Route> {
    let modules = [
        queue_problems::routes(),
        bindings::routes(),
        channels::routes(),
        health_checks::routes(),
        cluster::routes(),
        recovery::routes(),
        connections::routes(),
        consumers::routes(),
        definitions::routes(),
        metrics::routes(),
        nodes::routes(),
        overview::routes(),
        exchanges::routes(),
        features::routes(),
        get::routes(),
        limits::routes(),
        login::routes(),
        routing_map::routes(),
        messages::routes(),
        parameters::routes(),
        permissions::routes(),
        policies::routes(),
        process::routes(),
        publish::routes(),
        queues::routes(),
        trace::routes(),
        users::routes(),
        vhosts::routes(),
    ];
    modules.concat()
}
