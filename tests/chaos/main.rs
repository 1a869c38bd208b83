// SPDX-License-Identifier: Apache-2.0
//! Runs random calls on real processes while it kills, stops and hinders them. `docs/testing.md` is the manual.
//!
//! The conductor starts this program again for each worker, and talks to it through its standard input.

mod batch;
mod complaint;
mod conductor;
mod fault;
mod leaks;
mod messages;
mod options;
mod plan;
mod pool;
mod tally;
mod verdict;
mod worker;

use std::process::ExitCode;

use clap::Parser;

use crate::options::Options;

fn main() -> ExitCode {
    let options = Options::parse();
    if options.worker {
        worker::serve(&options);
    }
    match conductor::run(&options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
