// SPDX-License-Identifier: Apache-2.0
//! `quoit run`: becomes another command, which then finds quoit's libnccl in place of NVIDIA's.

mod library;
mod variables;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::anyhow;

use crate::exit;

// As for `env`, so that a script can tell these from the command's own failures.
const CANNOT_PREPARE: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  quoit run -- torchrun --nproc-per-node 8 train.py")]
pub(crate) struct Options {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Returns only if the command could not be started.
pub(crate) fn run(Options { command }: &Options) -> ExitCode {
    let (error, status) = match library::folder() {
        Ok(folder) => {
            let error = Command::new(&command[0]).args(&command[1..]).envs(variables::switching_to(&folder)).exec();
            let status = if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
            (anyhow!(error).context(format!("cannot run `{}`", command[0].display())), status)
        }
        Err(error) => (error, CANNOT_PREPARE),
    };
    exit::failure(&error);
    ExitCode::from(status)
}
