//! Checks the links of all Markdown pages under a folder. Links to other sites are not followed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::page::{Link, Page};

/// All Markdown pages under one folder.
pub(crate) struct Docs {
    root: PathBuf,
    /// The pages by their canonical paths.
    pages: BTreeMap<PathBuf, Page>,
}

impl Docs {
    pub(crate) fn read(root: &Path) -> Self {
        let root = root.canonicalize().expect("the folder exists");
        let mut pages = BTreeMap::new();
        let mut folders = vec![root.clone()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).expect("the folder is readable") {
                let entry = entry.expect("the folder is readable");
                let path = entry.path();
                if entry.file_type().expect("the entry has a type").is_dir() {
                    if !is_generated(&path) {
                        folders.push(path);
                    }
                } else if has_extension(&path, "md") {
                    let markdown = fs::read_to_string(&path).expect("the page is UTF-8");
                    pages.insert(path, Page::parse(&markdown));
                }
            }
        }
        Self { root, pages }
    }

    /// A line for each broken link, with its place and its fault.
    pub(crate) fn broken_links(&self) -> Vec<String> {
        let mut broken = Vec::new();
        for (path, page) in &self.pages {
            for link in page.links.iter().filter(|link| !is_external(link)) {
                if let Err(fault) = self.check(path, link) {
                    broken.push(format!("{}:{}: {}: {fault}", self.relative(path), link.line, link.destination));
                }
            }
        }
        broken
    }

    /// The pages under `docs/` that no chain of links leads to from the README.
    pub(crate) fn unreachable_pages(&self) -> Vec<String> {
        let mut reached = BTreeSet::new();
        let mut to_visit = vec![self.root.join("README.md")];
        while let Some(path) = to_visit.pop() {
            let Some(page) = self.pages.get(&path) else { continue };
            if reached.insert(path.clone()) {
                to_visit.extend(page.links.iter().filter_map(|link| self.target(&path, link).ok()));
            }
        }
        let manual = self.root.join("docs");
        let unreached = self.pages.keys().filter(|path| path.starts_with(&manual) && !reached.contains(*path));
        unreached.map(|path| self.relative(path)).collect()
    }

    fn check(&self, from: &Path, link: &Link) -> Result<(), String> {
        let target = self.target(from, link)?;
        if let Some((_, anchor)) = link.destination.split_once('#') {
            // An anchor in source code would be a line number, which goes stale without notice.
            let page = self.pages.get(&target).ok_or("only a Markdown page has anchors")?;
            if !page.anchors.contains(anchor) {
                return Err("no such heading".to_owned());
            }
        }
        if has_extension(&target, "rs")
            && let Some(name) = link.code.as_deref().and_then(item_name)
        {
            let source = fs::read_to_string(&target).expect("source code is UTF-8");
            if !source.split(|character| !is_word_character(character)).any(|word| word == name) {
                return Err(format!("the file does not contain `{name}`"));
            }
        }
        Ok(())
    }

    /// The canonical path of the file or folder that a link on the page `from` leads to.
    fn target(&self, from: &Path, link: &Link) -> Result<PathBuf, &'static str> {
        let file = link.destination.split_once('#').map_or(link.destination.as_str(), |(file, _)| file);
        if file.is_empty() {
            return Ok(from.to_owned());
        }
        let folder = from.parent().expect("a page is in a folder");
        let target = folder.join(file).canonicalize().map_err(|_| "no such file")?;
        if Path::new(file).is_absolute() || !target.starts_with(&self.root) {
            return Err("not a relative path within the repository");
        }
        Ok(target)
    }

    fn relative(&self, path: &Path) -> String {
        path.strip_prefix(&self.root).expect("the path is under the root").display().to_string()
    }
}

/// Whether a folder belongs to a tool: git's own, a Python environment, or a cache such as cargo's target directory.
fn is_generated(folder: &Path) -> bool {
    folder.ends_with(".git")
        || folder.ends_with("target")
        || folder.join("pyvenv.cfg").exists()
        || folder.join("CACHEDIR.TAG").exists()
}

fn is_external(link: &Link) -> bool {
    link.destination.contains("://") || link.destination.starts_with("mailto:")
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found == extension)
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The last segment of a Rust path such as `Type::function` or `function()`. `None` for other text, such as a file
/// name.
fn item_name(code: &str) -> Option<&str> {
    let name = code.trim_end_matches("()").rsplit("::").next()?;
    if name.chars().all(is_word_character) { Some(name) } else { None }
}
