//! Checks the links in the repository's Markdown files. `page.rs` reads one file, and `links.rs` follows its links.
//!
//! The Python examples in the docs need pika, so `cluster-tests/interop/examples` runs those.

mod links;
mod page;

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use self::links::Docs;

fn repository() -> Docs {
    Docs::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join(".."))
}

/// A folder with these files, each given by its path and its content.
fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().expect("a temporary folder");
    for (path, content) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().expect("a file is in a folder")).expect("the folder can be made");
        fs::write(path, content).expect("the file can be written");
    }
    folder
}

#[test]
fn every_link_leads_to_its_file_heading_or_name() {
    let broken = repository().broken_links();
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}

#[test]
fn every_page_of_the_manual_can_be_reached_from_the_readme() {
    let unreachable = repository().unreachable_pages();
    assert!(unreachable.is_empty(), "no link leads to:\n{}", unreachable.join("\n"));
}

#[test]
fn each_kind_of_broken_link_is_reported_and_no_sound_one() {
    let readme = "\
# The node's `--name`
[a](#the-nodes---name) [b](docs/a.md#twice-1) [c](docs) <https://example.org> `[d](in-code.md)`
[`Queue::apply`](queue.rs) [`apply()`](queue.rs) [`queue.rs`](queue.rs) [missing](queue.rs)
[file](docs/missing.md)
![image](missing.png)
[heading](docs/a.md#twice-2)
[`Queue::app`](queue.rs)
[line](queue.rs#L1)
[outside](..)
[reference][undefined]

| Table |
| --- |
| [cell](#missing) |
";
    let folder = folder_with(&[
        ("README.md", readme),
        ("docs/a.md", "# Twice\n# Twice\n[up](../README.md)"),
        ("docs/orphan.md", "[a](a.md)"),
        ("queue.rs", "fn apply() {}"),
        ("target/generated.md", "[ignored](missing.md)"),
    ]);
    let docs = Docs::read(folder.path());

    assert_eq!(
        docs.broken_links(),
        [
            "README.md:4: docs/missing.md: no such file",
            "README.md:5: missing.png: no such file",
            "README.md:6: docs/a.md#twice-2: no such heading",
            "README.md:7: queue.rs: the file does not contain `app`",
            "README.md:8: queue.rs#L1: only a Markdown page has anchors",
            "README.md:9: ..: not a relative path within the repository",
            "README.md:10: undefined: no such file",
            "README.md:14: #missing: no such heading",
        ]
    );
    assert_eq!(docs.unreachable_pages(), ["docs/orphan.md"]);
}
