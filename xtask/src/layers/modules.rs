// SPDX-License-Identifier: Apache-2.0
//! Reads a crate's tree of modules: what each one defines, and which paths it writes.
//!
//! Every `cfg` but `test` counts as set, so the alternatives for one module are merged.

use std::collections::{BTreeMap, HashSet};
use std::ops::Index;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use syn::{Expr, ExprLit, ForeignItem, Item, ItemMod, Lit, Meta};

use super::paths::{self, Paths, Use, Written};

/// A module's place in [`Modules`].
pub(super) type Id = usize;

pub(super) const ROOT: Id = 0;

#[derive(Default)]
pub(super) struct Module {
    /// Its path, from `crate`.
    pub(super) name: String,
    pub(super) parent: Option<Id>,
    pub(super) children: BTreeMap<String, Id>,
    pub(super) items: HashSet<String>,
    /// What its `extern crate` lines bind.
    pub(super) crates: HashSet<String>,
    /// The names that it hands to macros outside any function, which may well define them.
    pub(super) macro_arguments: HashSet<String>,
    /// Each with the file that it is in.
    pub(super) uses: Vec<(PathBuf, Use)>,
    pub(super) paths: Vec<(PathBuf, Written)>,
}

pub(super) struct Modules {
    root: PathBuf,
    pub(super) all: Vec<Module>,
    /// Where each `macro_rules!` is. Other modules can call one without importing it.
    pub(super) macros: BTreeMap<String, Id>,
}

impl Index<Id> for Modules {
    type Output = Module;

    fn index(&self, id: Id) -> &Module {
        &self.all[id]
    }
}

impl Modules {
    /// Reads the crate that starts at the file `source`. Files are named from `root`.
    pub(super) fn read(root: &Path, source: &Path) -> Result<Self> {
        let top = Module { name: "crate".to_owned(), ..Module::default() };
        let mut modules = Self { root: root.to_owned(), all: vec![top], macros: BTreeMap::new() };
        modules.read_file(ROOT, source, &source.with_file_name(""))?;
        Ok(modules)
    }

    /// The modules from the crate's root down to `id`.
    pub(super) fn ancestry(&self, id: Id) -> Vec<Id> {
        let mut ancestry: Vec<Id> = std::iter::successors(Some(id), |&id| self[id].parent).collect();
        ancestry.reverse();
        ancestry
    }

    /// The files of the module's children are in `folder`.
    fn read_file(&mut self, id: Id, file: &Path, folder: &Path) -> Result<()> {
        let syntax = syn::parse_file(&fs_err::read_to_string(file)?)
            .map_err(|error| anyhow!("{}:{}: {error}", file.display(), error.span().start().line))?;
        self.add_items(id, &syntax.items, file, folder)
    }

    fn add_items(&mut self, id: Id, items: &[Item], file: &Path, folder: &Path) -> Result<()> {
        let shown = file.strip_prefix(&self.root).unwrap_or(file).to_owned();
        for item in items.iter().filter(|item| !paths::is_for_tests(item)) {
            if let Item::Mod(child) = item {
                self.add_child(id, child, file, folder)?;
                continue;
            }
            let found = Paths::of(item);
            let module = &mut self.all[id];
            module.items.extend(defined_names(item));
            if let Item::ExternCrate(line) = item {
                module.crates.insert(line.rename.as_ref().map_or(&line.ident, |(_, name)| name).to_string());
            }
            if let Item::Macro(call) = item {
                if let Some(name) = &call.ident {
                    self.macros.insert(name.to_string(), id);
                } else {
                    module.macro_arguments.extend(found.in_code.iter().map(|path| path.segments[0].clone()));
                }
            }
            module.uses.extend(found.uses.into_iter().map(|leaf| (shown.clone(), leaf)));
            module.paths.extend(found.in_code.into_iter().map(|path| (shown.clone(), path)));
        }
        Ok(())
    }

    fn add_child(&mut self, parent: Id, child: &ItemMod, file: &Path, folder: &Path) -> Result<()> {
        let name = child.ident.to_string();
        let unused = self.all.len();
        let id = *self.all[parent].children.entry(name.clone()).or_insert(unused);
        if id == unused {
            let name = format!("{}::{name}", self[parent].name);
            self.all.push(Module { name, parent: Some(parent), ..Module::default() });
        }

        let folder = folder.join(&name);
        if let Some((_, items)) = &child.content {
            return self.add_items(id, items, file, &folder);
        }
        let stated: Vec<String> = child.attrs.iter().flat_map(|attribute| stated_files(&attribute.meta)).collect();
        for path in &stated {
            let path = file.with_file_name(path);
            self.read_file(id, &path, &path.with_file_name(""))?;
        }
        match [folder.with_extension("rs"), folder.join("mod.rs")].iter().find(|path| path.exists()) {
            Some(path) => self.read_file(id, path, &folder),
            None => stated.first().map(drop).with_context(|| format!("{}: `mod {name}` has no file", file.display())),
        }
    }
}

/// The files that `#[path = ...]` names, alone or within `cfg_attr`.
fn stated_files(meta: &Meta) -> Vec<String> {
    match meta {
        Meta::NameValue(pair) if pair.path.is_ident("path") => match &pair.value {
            Expr::Lit(ExprLit { lit: Lit::Str(file), .. }) => vec![file.value()],
            _ => Vec::new(),
        },
        _ => paths::arguments(meta).iter().flat_map(stated_files).collect(),
    }
}

fn defined_names(item: &Item) -> Vec<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(syn::ItemMacro { ident: Some(name), .. }) => name,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        Item::Union(item) => &item.ident,
        Item::ForeignMod(block) => {
            let names = block.items.iter().filter_map(|item| match item {
                ForeignItem::Fn(item) => Some(item.sig.ident.to_string()),
                ForeignItem::Static(item) => Some(item.ident.to_string()),
                _ => None,
            });
            return names.collect();
        }
        _ => return Vec::new(),
    };
    vec![name.to_string()]
}
