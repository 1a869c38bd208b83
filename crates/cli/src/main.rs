// SPDX-License-Identifier: Apache-2.0
//! The `quoit` command.

mod exit;
mod perf;

use std::process::ExitCode;

use clap::Parser;

/// Tools for quoit, a collective communication library for GPUs.
#[derive(Parser)]
#[command(name = "quoit", version)]
enum Command {
    /// Times collectives over a range of sizes, and verifies their results.
    Perf(perf::Options),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        // SAFETY: no other thread has started.
        Command::Perf(options) => unsafe { perf::run(&options) },
    };
    outcome.map_or_else(|error| exit::failure(&error), |()| ExitCode::SUCCESS)
}
