// SPDX-License-Identifier: Apache-2.0
//! Running other programs, with errors that name them.

use std::io;
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};

/// Runs `command` with all its output on stderr, which keeps stdout for what scripts read.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    capture(command.stdout(io::stderr()).stderr(io::stderr())).map(drop)
}

/// Runs `command` and returns what it wrote to the streams that the caller did not redirect.
pub(crate) fn capture(command: &mut Command) -> Result<Output> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot start {program}"))?;
    let message = format!("{program} failed ({})\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{}", message.trim_end());
    Ok(output)
}
