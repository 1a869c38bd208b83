// SPDX-License-Identifier: Apache-2.0
//! `cargo xtask api`: the lists of all that is public, and the check that no change to it goes unnoticed.

mod crates;
mod list;
mod programs;

use std::path::Path;

use anyhow::{Result, ensure};
use clap::ValueEnum;

const DIR: &str = "api";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Only these lists
    #[arg(ignore_case = true)]
    part: Option<Part>,
    /// Compare with the checked-in lists, without replacing them
    #[arg(long)]
    check: bool,
    /// Cargo's profile for the programs; `test` shares all that `cargo test` builds
    #[arg(long, default_value = "dev")]
    profile: String,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// The items of each Rust crate
    Crates,
    /// The C symbols, the command's flags and the variables
    Programs,
}

pub(crate) fn run(root: &Path, options: &Options) -> Result<()> {
    let mut lists = Vec::new();
    if options.part != Some(Part::Programs) {
        lists.extend(crates::list(root)?);
    }
    if options.part != Some(Part::Crates) {
        lists.extend(programs::list(root, &options.profile)?);
    }
    let mut differences = Vec::new();
    for list in &lists {
        ensure!(!list.lines.is_empty(), "found nothing to list for {}", list.name);
        let name = format!("{DIR}/{}.txt", list.name);
        if options.check {
            let stored = fs_err::read_to_string(root.join(&name))?;
            differences.extend(list.differences_from(&stored).iter().map(|line| format!("{name}: {line}")));
        } else {
            fs_err::write(root.join(&name), list.lines.join("\n") + "\n")?;
        }
    }
    ensure!(
        differences.is_empty(),
        "the public interface is not as listed:\n{}\nIf that is meant, run `cargo xtask api`. A name that the \
         user docs show may go or change only with an upgrade step in CHANGELOG.md.",
        differences.join("\n")
    );
    Ok(())
}
