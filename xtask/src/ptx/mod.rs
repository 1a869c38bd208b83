// SPDX-License-Identifier: Apache-2.0
//! `cargo xtask ptx`: builds the kernels, holds them to the rules, and keeps the checked-in copy.

mod checked_in;
mod lint;
mod parse;
mod ptxas;
mod user_crate;
mod variant;

use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::toolchain::Toolchain;
use user_crate::UserCrate;
use variant::{ENTRY_CRATE, Module, VARIANTS, output_dir};

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Update,
    Check,
    Assemble,
}

/// Acts on one user's crate, or else on the library and on the workspace's other kernel crates.
pub(crate) fn run(root: &Path, action: Action, user_crate: Option<&Path>) -> Result<()> {
    let Some(dir) = user_crate else {
        match action {
            Action::Update => update(root)?,
            Action::Check => check(root)?,
            Action::Assemble => assemble(root)?,
        }
        return user_crate::IN_WORKSPACE.iter().try_for_each(|dir| run(root, action, Some(&root.join(dir))));
    };
    let user_crate = UserCrate::open(root, dir)?;
    match action {
        Action::Update => user_crate.update(),
        Action::Check => user_crate.check(),
        Action::Assemble => user_crate.assemble(),
    }
}

/// Rebuilds the PTX and, if it keeps the rules, replaces the checked-in copy.
fn update(root: &Path) -> Result<()> {
    // Taken first, so that an edit during the build leaves the result marked as stale.
    let sources_hash = checked_in::hash_sources(root)?;
    let packed = checked_in::pack(&build(root)?)?;
    println!("{} bytes compressed", packed.len());
    if let Some(problem) = lint::size(packed.len()) {
        bail!("the PTX breaks a rule in docs/toolchain.md: {problem}");
    }
    checked_in::write(root, &packed, &sources_hash)?;
    println!("wrote {}", checked_in::DIR);
    Ok(())
}

/// Rebuilds the PTX and fails unless the checked-in copy is the same.
fn check(root: &Path) -> Result<()> {
    checked_in::ensure_fresh(root)?;
    let stored = checked_in::read(root)?;
    for (built, stored) in build(root)?.iter().zip(&stored) {
        ensure!(
            built.text == stored.text,
            "the checked-in {} is not what its sources build: run `cargo xtask ptx`",
            built.variant.file_name()
        );
    }
    println!("{} matches its sources", checked_in::DIR);
    Ok(())
}

/// Holds the checked-in PTX to the rules, without the kernel compiler.
fn assemble(root: &Path) -> Result<()> {
    let modules = checked_in::read(root)?;
    let toolchain = Toolchain::locate(root)?;
    inspect(&toolchain, &modules, &output_dir(root).join("checked-in"))
}

fn build(root: &Path) -> Result<Vec<Module>> {
    let toolchain = Toolchain::locate(root)?;
    let dir = output_dir(root);
    // Cargo cannot tell one kernel toolchain from another, so each gets its own target folder.
    let target_dir = dir.join(format!("build-{}", crate::toolchain::key(root)?));
    let entry = root.join(ENTRY_CRATE);
    let mut modules = Vec::new();
    for variant in &VARIANTS {
        let options = ["--locked", "--features", variant.features].map(String::from);
        modules.push(variant.compile(&toolchain, &entry, &options, &target_dir, &dir)?);
    }
    inspect(&toolchain, &modules, &dir)?;
    Ok(modules)
}

/// Leaves plain copies in `dir`, prints what each kernel uses, and fails on any broken rule.
fn inspect(toolchain: &Toolchain, modules: &[Module], dir: &Path) -> Result<()> {
    fs_err::create_dir_all(dir)?;
    let mut problems = Vec::new();
    for Module { variant, text } in modules {
        let path = dir.join(variant.file_name());
        fs_err::write(&path, text)?;
        for finding in lint::instructions(text) {
            problems.push(format!("{}:{finding}", path.display()));
        }
        for &arch in variant.assembled_for {
            println!("{}", variant.file_name());
            let functions = ptxas::assemble(&toolchain.ptxas_for(arch)?, &path, arch)?;
            ptxas::print_kernels(arch, &functions, text);
            let found = functions.iter().filter_map(lint::resources);
            problems.extend(found.map(|problem| format!("sm_{arch}: {problem}")));
        }
    }
    ensure!(problems.is_empty(), "the PTX breaks the rules in docs/toolchain.md:\n  {}", problems.join("\n  "));
    Ok(())
}
