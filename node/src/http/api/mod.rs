//! The routes. Each module lists its own.

mod bindings;
mod content;
mod definitions;
mod exchanges;
mod features;
mod get;
mod limits;
mod messages;
mod parameters;
mod permissions;
mod policies;
mod process;
mod publish;
mod queues;
mod users;
mod vhosts;

use super::Route;

pub(super) fn routes() -> Vec<Route> {
    let modules = [
        bindings::routes(),
        definitions::routes(),
        exchanges::routes(),
        features::routes(),
        get::routes(),
        limits::routes(),
        messages::routes(),
        parameters::routes(),
        permissions::routes(),
        policies::routes(),
        process::routes(),
        publish::routes(),
        queues::routes(),
        users::routes(),
        vhosts::routes(),
    ];
    modules.concat()
}
