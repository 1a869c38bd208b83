// SPDX-License-Identifier: Apache-2.0
//! `cargo xtask report` and `cargo xtask forecast`: builds the program in `xtask/report`, and becomes it.
//!
//! It is a crate of its own because it needs the library, which the other tasks should not have to build.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo;

/// All arguments but `--gpu` are the program's.
pub(crate) fn run(root: &Path, arguments: &[OsString]) -> Result<()> {
    let (gpu, arguments): (Vec<_>, Vec<_>) = arguments.iter().partition(|argument| *argument == "--gpu");
    let mut cargo = cargo::command(root);
    cargo.args(["build", "--package=quoit-report"]);
    if arguments.iter().any(|argument| argument.as_encoded_bytes().starts_with(b"--measure")) {
        cargo.args(["--package=quoit-cli", "--release"]);
    }
    if !gpu.is_empty() {
        cargo::build_for_gpus(root, &mut cargo)?;
    }
    let program = cargo::program(&cargo::artifacts(&mut cargo)?, "report")?;
    Err(Command::new(&program).args(arguments).exec()).with_context(|| format!("cannot start {}", program.display()))
}
