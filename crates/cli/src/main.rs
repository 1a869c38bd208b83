// SPDX-License-Identifier: Apache-2.0
//! The `quoit` command.

mod doctor;
mod log;
mod perf;
mod run;
mod variable;

use std::process::ExitCode;

use clap::Parser;
use quoit_cli::{exit, files, plot, record, text};

/// Tools for quoit, a collective communication library for GPUs.
#[derive(Parser)]
#[command(name = "quoit", version)]
enum Command {
    /// Checks this machine or, under a launcher, a job's hosts and the links between them, and says what to change.
    Doctor(doctor::Options),
    /// Times collectives over a range of sizes, and verifies their results.
    Perf(Box<perf::Options>),
    /// Draws what `quoit perf --json` printed.
    Plot(plot::Options),
    /// Runs a command with quoit's libnccl in place of NVIDIA's. It is no launcher.
    Run(run::Options),
}

fn main() -> ExitCode {
    let command = Command::parse();
    // Under `run`, QUOIT_LOG is the library's to read.
    if !matches!(command, Command::Run(_))
        && let Err(error) = log::start()
    {
        return exit::failure(&error);
    }
    let outcome = match command {
        // SAFETY: no other thread has started.
        Command::Doctor(options) => return unsafe { doctor::run(options) },
        // SAFETY: no other thread has started.
        Command::Perf(options) => unsafe { perf::run(&options) },
        Command::Plot(options) => plot::run(&options),
        Command::Run(options) => return run::run(&options),
    };
    outcome.map_or_else(|error| exit::failure(&error), |()| ExitCode::SUCCESS)
}
