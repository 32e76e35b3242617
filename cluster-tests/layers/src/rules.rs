//! The two rules: no circle of imports between top-level modules, and no import that is banned.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;

use crate::imports::Import;

/// A top-level module must name no path that starts with `prefix`.
pub(crate) struct Ban {
    pub(crate) module: &'static str,
    pub(crate) prefix: &'static [&'static str],
}

/// Describes each way in which a crate's imports break the rules.
pub(crate) fn violations(imports: &[Import], bans: &[Ban]) -> BTreeSet<String> {
    let mut found = circles(imports);
    for ban in bans {
        for import in imports.iter().filter(|import| import.module == ban.module) {
            if import.path.get(..ban.prefix.len()).is_some_and(|start| start == ban.prefix) {
                found.insert(format!("{} must not import {}", import.file.display(), ban.prefix.join("::")));
            }
        }
    }
    found
}

fn circles(imports: &[Import]) -> BTreeSet<String> {
    // For each pair of modules, one file in which the first imports the second.
    let mut edges: BTreeMap<(&str, &str), &Path> = BTreeMap::new();
    for import in imports {
        if let [first, imported, ..] = import.path.as_slice()
            && first == "crate"
            && *imported != import.module
        {
            edges.entry((&import.module, imported)).or_insert(&import.file);
        }
    }
    let graph = DiGraphMap::<&str, ()>::from_edges(edges.keys().copied());

    let mut found = BTreeSet::new();
    for circle in tarjan_scc(&graph).into_iter().filter(|modules| modules.len() > 1) {
        let mut text = "modules import each other in a circle:".to_owned();
        for ((from, to), file) in &edges {
            if circle.contains(from) && circle.contains(to) {
                write!(text, "\n  {from} imports {to}, in {}", file.display()).expect("a string takes any text");
            }
        }
        found.insert(text);
    }
    found
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::imports;

    /// The violations in a crate whose module `low` has this source, and is imported by `high`.
    fn check(low: &str) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("low")).unwrap();
        let files = [
            ("lib.rs", "mod high; mod low; pub use high::Inner as Handle;"),
            ("high.rs", "use crate::low::Part; pub struct Inner;"),
            ("low/mod.rs", low),
        ];
        for (name, source) in files {
            fs::write(folder.path().join(name), source).unwrap();
        }
        let imports = imports::read(&folder.path().join("lib.rs")).unwrap();
        let bans = [Ban { module: "low", prefix: &["machine", "catalog"] }];
        let prefix = format!("{}/", folder.path().display());
        violations(&imports, &bans).iter().map(|text| text.replace(&prefix, "")).collect()
    }

    #[test]
    fn a_circle_is_found_however_the_import_is_written() {
        let circle =
            "modules import each other in a circle:\n  high imports low, in high.rs\n  low imports high, in low/mod.rs";
        let sources = [
            "use crate::high::Inner;",
            "use crate::{Handle, low};",
            "use super::high::*;",
            "mod inner { use super::super::Handle; }",
            "fn make() -> Vec<crate::high::Inner> {}",
        ];
        for source in sources {
            assert_eq!(check(source), [circle], "{source}");
        }
    }

    #[test]
    fn tests_and_visibilities_make_no_circle() {
        for source in ["#[cfg(test)] mod tests { use crate::Handle; }", "pub(in crate::high) struct Part;"] {
            assert_eq!(check(source), [""; 0], "{source}");
        }
    }

    #[test]
    fn only_the_banned_part_of_a_crate_is_refused() {
        assert_eq!(check("use machine::{Table, catalog::Right};"), ["low/mod.rs must not import machine::catalog"]);
        assert_eq!(check("use machine::Table;"), [""; 0]);
    }
}
