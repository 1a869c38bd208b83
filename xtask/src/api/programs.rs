// SPDX-License-Identifier: Apache-2.0
//! What programs in other languages, and scripts, rely on: libnccl's symbols, the command's flags and the variables.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use walkdir::WalkDir;

use super::list::List;
use crate::{cargo, install, process};

pub(super) fn list(root: &Path, profile: &str) -> Result<Vec<List>> {
    let artifacts = install::build(root, true, profile)?;
    Ok(vec![
        List { name: "libnccl", lines: symbols(&cargo::library(&artifacts, "nccl")?)? },
        List { name: "command", lines: flags(&cargo::program(&artifacts, "quoit")?, &[])? },
        List { name: "variables", lines: variables(root)? },
    ])
}

fn output(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8(process::capture(command)?.stdout)?)
}

fn symbols(library: &Path) -> Result<Vec<String>> {
    let names = output(Command::new("nm").args(["--dynamic", "--defined-only", "--just-symbols"]).arg(library))?;
    Ok(BTreeSet::from_iter(names.lines()).into_iter().map(String::from).collect())
}

/// A line for each argument of a subcommand, and of all below it.
fn flags(program: &Path, subcommand: &[&str]) -> Result<Vec<String>> {
    let help = output(Command::new(program).args(subcommand).arg("-h"))?;
    let name = [&["quoit"], subcommand].concat().join(" ");
    let arguments = ["Arguments:", "Options:"].into_iter().flat_map(|heading| entries(&help, heading));
    let mut lines = Vec::from_iter(arguments.map(|argument| format!("{name} {argument}")));
    for below in entries(&help, "Commands:").filter(|&below| below != "help") {
        lines.extend(flags(program, &[subcommand, &[below]].concat())?);
    }
    Ok(lines)
}

/// What clap lists under `heading`, without the descriptions, which follow two spaces or are further in.
fn entries<'a>(help: &'a str, heading: &'a str) -> impl Iterator<Item = &'a str> {
    let section = help.lines().skip_while(move |&line| line != heading).skip(1);
    let lines = section.take_while(|line| line.is_empty() || line.starts_with(' '));
    let names = lines.filter(|line| !line.is_empty() && !line.starts_with("        "));
    names.filter_map(|line| line.trim().split("  ").next())
}

fn variables(root: &Path) -> Result<Vec<String>> {
    let mut names = BTreeSet::new();
    for (folder, prefix) in
        [("host", "QUOIT_"), ("cli", "QUOIT_"), ("nccl", "QUOIT_"), ("host", "NCCL_"), ("nccl", "NCCL_")]
    {
        for entry in WalkDir::new(root.join("crates").join(folder).join("src")) {
            let path = entry?.into_path();
            if path.extension().is_some_and(|extension| extension == "rs") && !path.ends_with("tests.rs") {
                names.extend(quoted_names(&fs_err::read_to_string(path)?, prefix).map(String::from));
            }
        }
    }
    Ok(names.into_iter().collect())
}

/// The strings in `source`, before its tests, that are a variable's name and nothing more.
fn quoted_names<'a>(source: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    let is_name = |text: &str| text.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
    let code = source.split_once("\nmod tests {").map_or(source, |(code, _)| code);
    code.split('"').filter(move |text| text.starts_with(prefix) && !text.ends_with('_') && is_name(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_read_from_either_layout_of_the_help() {
        let help = "Usage: quoit\n\nCommands:\n  perf  Times\n\nOptions:\n  -b, --begin <SIZE>  The first\n      --json\n          \
                    --not-a-flag\n\n  -h, --help\n          Help\n\nMore:\n  --other\n";
        assert_eq!(Vec::from_iter(entries(help, "Commands:")), ["perf"]);
        assert_eq!(Vec::from_iter(entries(help, "Options:")), ["-b, --begin <SIZE>", "--json", "-h, --help"]);
    }

    #[test]
    fn prefixes_messages_and_tests_name_no_variable() {
        let source = "f(\"QUOIT_A1\", \"QUOIT_\", \"QUOIT_B is bad\");\nmod tests {\n\"QUOIT_C\"\n}";
        assert_eq!(Vec::from_iter(quoted_names(source, "QUOIT_")), ["QUOIT_A1"]);
    }
}
