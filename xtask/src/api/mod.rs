// SPDX-License-Identifier: Apache-2.0
//! `cargo xtask api`: the lists of all that is public, and the check that no change to it goes unnoticed.

mod crates;
mod programs;

use std::collections::BTreeSet;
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

/// One file of the folder. Each line stands alone, so that their order does not matter.
struct List {
    name: &'static str,
    lines: Vec<String>,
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
            differences.extend(list.differences_from(&stored).map(|line| format!("{name}: {line}")));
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

impl List {
    fn differences_from(&self, stored: &str) -> impl Iterator<Item = String> {
        let (old, new) = (BTreeSet::from_iter(stored.lines()), BTreeSet::from_iter(self.lines.iter().map(|it| &**it)));
        let gone = old.difference(&new).map(|line| format!("gone or changed: {line}"));
        Vec::from_iter(gone.chain(new.difference(&old).map(|line| format!("new: {line}")))).into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_that_goes_comes_or_changes_is_named() {
        let list = List { name: "example", lines: ["fn a()", "fn b(u8)"].map(String::from).into() };
        let differences = |stored| Vec::from_iter(list.differences_from(stored));
        assert_eq!(differences("fn b(u8)\r\nfn a()"), [""; 0]);
        assert_eq!(differences("fn a()\nfn b(u8)\nfn c()\n"), ["gone or changed: fn c()"]);
        assert_eq!(differences("fn a()\n"), ["new: fn b(u8)"]);
        assert_eq!(differences("fn a()\nfn b(u16)\n"), ["gone or changed: fn b(u16)", "new: fn b(u8)"]);
    }
}
