// SPDX-License-Identifier: Apache-2.0
//! `cargo xtask layers`: fails on an import that goes up a crate's layers, or that closes a cycle among modules.
//!
//! A crate lists its layers, lowest first, as `layers` under `[package.metadata.quoit]` in its `Cargo.toml`.
//! The check reads the sources and builds nothing, so it sees paths, but not which type a method belongs to.

mod imports;
mod modules;
mod paths;
mod rules;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use cargo_metadata::{MetadataCommand, Package};

use self::modules::Modules;

/// Checks the libraries and programs of the packages in `names`, or of the whole workspace if it is empty.
pub(crate) fn run(root: &Path, names: &[String]) -> Result<()> {
    let mut packages = MetadataCommand::new().current_dir(root).no_deps().exec()?.packages;
    for name in names {
        let all: Vec<&str> = packages.iter().map(|package| package.name.as_str()).collect();
        let exists = packages.iter().any(|package| is_called(package, name));
        ensure!(exists, "the workspace has no crate `{name}`, only {}", all.join(", "));
    }
    packages.retain(|package| names.is_empty() || names.iter().any(|name| is_called(package, name)));

    let mut problems = Vec::new();
    for package in &packages {
        let layers: Option<Vec<String>> = serde_json::from_value(package.metadata["quoit"]["layers"].clone())
            .with_context(|| format!("`layers` in {} must be a list of modules", package.manifest_path))?;
        let is_test_or_example = |target: &&cargo_metadata::Target| target.is_test() || target.is_example();
        for target in package.targets.iter().filter(|target| !is_test_or_example(target) && !target.is_custom_build()) {
            let found = check(root, target.src_path.as_std_path(), layers.as_deref())?;
            problems.extend(found.iter().map(|problem| format!("{}: {problem}", package.name)));
        }
    }
    ensure!(problems.is_empty(), "imports go upward or in a cycle\n\n{}", problems.join("\n\n"));
    Ok(())
}

/// A crate goes by its package's name or its folder's.
fn is_called(package: &Package, name: &str) -> bool {
    package.name == name || package.manifest_path.parent().is_some_and(|folder| folder.ends_with(name))
}

/// What is wrong with the crate that starts at the file `source`. Files are named from `root`.
fn check(root: &Path, source: &Path, layers: Option<&[String]>) -> Result<Vec<String>> {
    let modules = Modules::read(root, source)?;
    let imports = imports::find(&modules);
    let mut problems = layers.map_or_else(Vec::new, |layers| rules::upward_imports(&modules, &imports, layers));
    problems.extend(rules::cycles(&modules, &imports));
    Ok(problems)
}
