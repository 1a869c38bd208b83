// SPDX-License-Identifier: Apache-2.0
//! The `quoit` command.

mod doctor;
mod exit;
mod files;
mod forecast;
mod log;
mod perf;
mod plot;
mod record;
mod report;
mod text;
mod variable;

use std::process::ExitCode;

use clap::Parser;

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
    /// Runs the sweeps behind the page on performance, and makes its tables and plots.
    #[command(hide = true)]
    Report(report::Options),
    /// Prints the times that the planner's model expects on 8 to 4,096 GPUs.
    #[command(hide = true)]
    Forecast,
}

fn main() -> ExitCode {
    let command = Command::parse();
    if let Err(error) = log::start() {
        return exit::failure(&error);
    }
    let outcome = match command {
        // SAFETY: no other thread has started.
        Command::Doctor(options) => return unsafe { doctor::run(options) },
        // SAFETY: no other thread has started.
        Command::Perf(options) => unsafe { perf::run(&options) },
        Command::Plot(options) => plot::run(&options),
        Command::Report(options) => report::run(&options),
        Command::Forecast => forecast::table().and_then(|table| files::print(&table)),
    };
    outcome.map_or_else(|error| exit::failure(&error), |()| ExitCode::SUCCESS)
}
