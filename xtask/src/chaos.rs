// SPDX-License-Identifier: Apache-2.0
//! `cargo xtask chaos`: builds the chaos program, and becomes it.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::cargo;

/// All arguments but `--gpu` are the program's.
pub(crate) fn run(root: &Path, arguments: &[OsString]) -> Result<()> {
    let (gpu, arguments): (Vec<_>, Vec<_>) = arguments.iter().partition(|argument| *argument == "--gpu");
    let mut cargo = cargo::command(root);
    cargo.args(["run", "--release", "--package=quoit-tests", "--bin=chaos"]);
    if !gpu.is_empty() {
        cargo::build_for_gpus(root, &mut cargo)?;
    }
    Err(cargo.arg("--").args(arguments).exec()).context("cannot start cargo")
}
