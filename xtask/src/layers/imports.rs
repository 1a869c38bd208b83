// SPDX-License-Identifier: Apache-2.0
//! Follows each path through `use` lines and globs to the module that defines what it names.

use std::fmt;
use std::path::Path;

use super::modules::{Id, Modules, ROOT};
use super::paths::Written;

/// A place where the code of one module names an item of another.
pub(super) struct Import<'a> {
    pub(super) from: Id,
    pub(super) to: Id,
    file: &'a Path,
    path: &'a Written,
}

impl Import<'_> {
    /// Whether it only uses a name that `earlier` has already brought into the same file.
    pub(super) fn repeats(&self, earlier: &Import) -> bool {
        let is_same_name = earlier.path.segments.last() == self.path.segments.first();
        self.file == earlier.file && (is_same_name || self.path.segments == earlier.path.segments)
    }
}

impl fmt::Display for Import<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}: {}", self.file.display(), self.path.line, self.path.segments.join("::"))
    }
}

/// All imports within the crate, each module's `use` lines first.
pub(super) fn find(modules: &Modules) -> Vec<Import<'_>> {
    let mut resolver = Resolver { modules, pending: Vec::new() };
    let mut imports = Vec::new();
    for (from, module) in modules.all.iter().enumerate() {
        let uses = module.uses.iter().map(|(file, leaf)| (file, &leaf.path, leaf.is_re_export));
        let in_code = module.paths.iter().map(|(file, path)| (file, path, false));
        for (file, path, is_re_export) in uses.chain(in_code) {
            for target in resolver.resolve(from, &path.segments) {
                // Whoever imports a module depends only on the items that it then names.
                let Target::Item(to) = target else { continue };
                let only_publishes_a_child = is_re_export && modules.ancestry(to).contains(&from);
                if to != from && !only_publishes_a_child {
                    imports.push(Import { from, to, file, path });
                }
            }
        }
    }
    imports
}

/// What a path names. It can be several things: in different namespaces, or under different `cfg`s.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Module(Id),
    /// An item of that module, or a member of such an item.
    Item(Id),
    /// Something of another crate.
    Foreign,
}

struct Resolver<'a> {
    modules: &'a Modules,
    /// The look-ups under way. Globs may import each other, and must not be followed for ever.
    pending: Vec<(Id, &'a str)>,
}

impl<'a> Resolver<'a> {
    fn resolve(&mut self, from: Id, segments: &'a [String]) -> Vec<Target> {
        let mut targets = vec![Target::Module(from)];
        for (at, segment) in segments.iter().enumerate() {
            let modules = modules_among(&targets);
            if modules.is_empty() {
                break;
            }
            targets.clear();
            for module in modules {
                let found = self.look_up(module, segment, from);
                if !found.is_empty() {
                    targets.extend(found);
                } else if let Some(&home) = self.modules.macros.get(segment).filter(|_| at + 1 == segments.len()) {
                    targets.push(Target::Item(home));
                } else if at == 0 {
                    targets.push(Target::Foreign);
                } else {
                    targets.push(Target::Item(self.maker(module, segment)));
                }
            }
        }
        targets.sort();
        targets.dedup();
        targets
    }

    /// What `name` is in the module `id`, as seen from `viewer`.
    fn look_up(&mut self, id: Id, name: &'a str, viewer: Id) -> Vec<Target> {
        let module = &self.modules[id];
        match name {
            "crate" => return vec![Target::Module(ROOT)],
            "self" => return vec![Target::Module(id)],
            "super" => return module.parent.map(Target::Module).into_iter().collect(),
            _ if module.crates.contains(name) => return vec![Target::Foreign],
            _ => {}
        }
        let mut found: Vec<Target> = module.children.get(name).copied().map(Target::Module).into_iter().collect();
        if module.items.contains(name) {
            found.push(Target::Item(id));
        }
        if self.pending.contains(&(id, name)) {
            return found;
        }

        let is_inside = self.modules.ancestry(viewer).contains(&id);
        let visible = || module.uses.iter().filter(|(_, leaf)| is_inside || leaf.is_re_export);
        self.pending.push((id, name));
        for (_, leaf) in visible().filter(|(_, leaf)| leaf.name.as_deref() == Some(name)) {
            found.extend(self.resolve(id, &leaf.path.segments));
        }
        if found.is_empty() {
            for (_, glob) in visible().filter(|(_, leaf)| leaf.name.is_none()) {
                for source in modules_among(&self.resolve(id, &glob.path.segments)) {
                    found.extend(self.look_up(source, name, id));
                }
            }
        }
        self.pending.pop();
        found
    }

    /// The module whose macro made `name`, which `id` has although no definition is to be seen.
    fn maker(&mut self, id: Id, name: &str) -> Id {
        let globs = self.modules[id].uses.iter().filter(|(_, leaf)| leaf.name.is_none());
        let sources: Vec<Target> = globs.flat_map(|(_, glob)| self.resolve(id, &glob.path.segments)).collect();
        let maker =
            modules_among(&sources).into_iter().find(|&source| self.modules[source].macro_arguments.contains(name));
        maker.unwrap_or(id)
    }
}

fn modules_among(targets: &[Target]) -> Vec<Id> {
    targets.iter().filter_map(|target| if let Target::Module(id) = target { Some(*id) } else { None }).collect()
}
