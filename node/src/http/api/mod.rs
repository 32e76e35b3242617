//! The routes. Each module lists its own.

mod definitions;
mod process;

use super::Route;

pub(super) fn routes() -> Vec<Route> {
    let modules = [
        definitions::routes(),
        process::routes(), //
    ];
    modules.concat()
}
