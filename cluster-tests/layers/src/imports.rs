//! Reads the paths that a crate's source names, in `use` items and in code. Test code is left out.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use syn::visit::{self, Visit};
use syn::{Attribute, Item, ItemMod, ItemUse, UseTree};

/// One path that a file names.
pub(crate) struct Import {
    pub(crate) file: PathBuf,
    /// The top-level module that the file belongs to.
    pub(crate) module: String,
    /// A path into the same crate starts with `crate` and the top-level module that defines the item.
    pub(crate) path: Vec<String>,
}

/// The imports of every module of the crate whose root file is `root`.
pub(crate) fn read(root: &Path) -> anyhow::Result<Vec<Import>> {
    let folder = root.parent().context("a crate's root is in a folder")?;
    let mut reader = Reader { folder: folder.to_owned(), ..Reader::default() };
    reader.read_file(root.to_owned());
    if let Some(error) = reader.error {
        return Err(error);
    }
    for import in &mut reader.imports {
        if let [first, name, ..] = import.path.as_mut_slice()
            && first == "crate"
            && let Some(module) = reader.reexports.get(name)
        {
            name.clone_from(module);
        }
    }
    Ok(reader.imports)
}

#[derive(Default)]
struct Reader {
    /// The folder of the crate's root file.
    folder: PathBuf,
    file: PathBuf,
    /// The path of the module that is being read. It is empty in the root.
    module: Vec<String>,
    imports: Vec<Import>,
    /// For each name that the root imports, the module that it comes from.
    reexports: BTreeMap<String, String>,
    /// The first file that could not be read. A visitor's methods cannot return it.
    error: Option<anyhow::Error>,
}

impl Reader {
    fn read_file(&mut self, file: PathBuf) {
        match parse(&file).with_context(|| format!("cannot read {}", file.display())) {
            Ok(syntax) => {
                let outer_file = std::mem::replace(&mut self.file, file);
                self.visit_file(&syntax);
                self.file = outer_file;
            }
            Err(error) => {
                self.error.get_or_insert(error);
            }
        }
    }

    /// The file of the module that is being read: `name.rs` or `name/mod.rs`.
    fn module_file(&self) -> PathBuf {
        let folder = self.folder.join(self.module.join("/"));
        let file = folder.with_extension("rs");
        if file.exists() { file } else { folder.join("mod.rs") }
    }

    fn add(&mut self, path: &[String]) {
        let path = self.resolve(path);
        if let Some(module) = self.module.first() {
            self.imports.push(Import { file: self.file.clone(), module: module.clone(), path });
        }
    }

    /// Rewrites a path that starts with `self` or `super` to start with `crate`.
    fn resolve(&self, path: &[String]) -> Vec<String> {
        let relative = path.iter().take_while(|&segment| segment == "self" || segment == "super").count();
        if relative == 0 {
            return path.to_vec();
        }
        let levels_up = path[..relative].iter().filter(|&segment| segment == "super").count();
        let base = &self.module[..self.module.len().saturating_sub(levels_up)];
        [&["crate".to_owned()], base, &path[relative..]].concat()
    }

    fn add_use_tree(&mut self, mut path: Vec<String>, tree: &UseTree) {
        let (ident, name) = match tree {
            UseTree::Path(tree) => {
                path.push(tree.ident.to_string());
                return self.add_use_tree(path, &tree.tree);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use_tree(path.clone(), tree);
                }
                return;
            }
            UseTree::Glob(_) => return self.add(&path),
            UseTree::Name(tree) => (&tree.ident, &tree.ident),
            UseTree::Rename(tree) => (&tree.ident, &tree.rename),
        };
        path.push(ident.to_string());
        self.add(&path);
        if self.module.is_empty()
            && let Some(module) = path.iter().find(|&segment| segment != "crate" && segment != "self")
        {
            self.reexports.insert(name.to_string(), module.clone());
        }
    }
}

impl Visit<'_> for Reader {
    fn visit_item(&mut self, item: &Item) {
        let attributes = match item {
            Item::Fn(item) => item.attrs.as_slice(),
            Item::Impl(item) => &item.attrs,
            Item::Mod(item) => &item.attrs,
            Item::Use(item) => &item.attrs,
            _ => &[],
        };
        if !attributes.iter().any(is_cfg_test) {
            visit::visit_item(self, item);
        }
    }

    fn visit_item_mod(&mut self, module: &ItemMod) {
        self.module.push(module.ident.to_string());
        if module.content.is_some() {
            visit::visit_item_mod(self, module);
        } else {
            self.read_file(self.module_file());
        }
        self.module.pop();
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use_tree(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments: Vec<_> = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
        self.add(&segments);
        visit::visit_path(self, path);
    }

    /// `pub(in crate::broker)` names a module, but imports nothing from it.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn parse(file: &Path) -> anyhow::Result<syn::File> {
    Ok(syn::parse_file(&fs::read_to_string(file)?)?)
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    attribute.path().is_ident("cfg") && attribute.parse_args::<syn::Ident>().is_ok_and(|ident| ident == "test")
}
