// SPDX-License-Identifier: Apache-2.0
//! `cargo xtask rdma-test`: builds the tests with the `ib` feature, and runs them in a virtual machine with Soft-RoCE.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::{cargo, process};

/// The test targets, in the order in which the guest's script takes them.
const TARGETS: [&str; 3] = ["quoit_transport", "suite", "scenarios"];
const TIME_LIMIT_SECONDS: &str = "1200";

pub(crate) fn test(root: &Path, filters: &[OsString]) -> Result<()> {
    let scripts = root.join("xtask/rdma");
    let mut cargo = cargo::command(root);
    cargo.args(["test", "--no-run", "--package=quoit-transport", "--package=quoit-tests", "--features=quoit-tests/ib"]);
    cargo.args(["--lib", "--test=suite", "--test=scenarios"]);
    let built = cargo::artifacts(&mut cargo)?;
    let program = |target| {
        let mut named = built.iter().filter(|artifact| artifact.target.name == target);
        named
            .find_map(|artifact| artifact.executable.as_ref())
            .with_context(|| format!("cargo built no test `{target}`"))
    };
    let programs = TARGETS.into_iter().map(program).collect::<Result<Vec<_>>>()?;

    let mut machine = Command::new(scripts.join("rxe-vm"));
    machine
        .arg("run")
        .arg(scripts.join("guest"))
        .args(&programs)
        .args(filters)
        .env("RXE_VM_FILES", env::join_paths(programs)?);
    machine.env("RXE_VM_TIMEOUT", env::var_os("RXE_VM_TIMEOUT").unwrap_or_else(|| TIME_LIMIT_SECONDS.into()));
    process::run(&mut machine)
}
