//! The routes. Each module lists its own.

mod process;

use super::Route;

pub(super) fn routes() -> Vec<Route> {
    let modules = [
        process::routes(), //
    ];
    modules.concat()
}
