//! Checks that the modules of each crate form layers. Run it from the root of the workspace.
//!
//! `imports` reads what a crate's source names, and `rules` says which of that is not allowed.

mod imports;
mod rules;

use std::path::Path;
use std::process::ExitCode;

use rules::Ban;

/// Each crate's root file, with what its modules must not import.
const CRATES: [(&str, &[Ban]); 5] = [
    ("proto/src/lib.rs", &[]),
    ("raft/src/lib.rs", &[]),
    ("replication/machine/src/lib.rs", &[]),
    ("replication/src/lib.rs", &[]),
    (
        "node/src/lib.rs",
        // A front end reaches the cluster only through the broker, so that flow control is written once.
        &[
            Ban { module: "frontend", prefix: &["warren_replication"] },
            Ban { module: "frontend", prefix: &["warren_machine", "catalog"] },
        ],
    ),
];

fn main() -> anyhow::Result<ExitCode> {
    let mut exit_code = ExitCode::SUCCESS;
    for (root, bans) in CRATES {
        let imports = imports::read(Path::new(root))?;
        for violation in rules::violations(&imports, bans) {
            eprintln!("error: {violation}");
            exit_code = ExitCode::FAILURE;
        }
    }
    Ok(exit_code)
}
