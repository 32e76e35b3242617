//! `warren` under another name. Cargo builds only a package's own programs for its tests, so this one is never stale.

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    warrenmq::cli::run()
}
