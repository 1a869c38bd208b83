// SPDX-License-Identifier: Apache-2.0
//! One rank never calls. The others queue 500 calls behind it, are aborted, and say why.

mod placement;

use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use quoit::{Communicator, Config, Error, Op, Result};

const RANKS: usize = 4;
const CALLS: usize = 500;

/// Returns whether every waiting rank was aborted.
fn run() -> Result<bool> {
    let comms = Communicator::local(&placement::spread(RANKS)?, &Config::default())?;
    let waiting = &comms[..RANKS - 1];
    for comm in waiting {
        let mut values = comm.buffer::<f32>(256)?;
        for _ in 0..CALLS {
            comm.all_reduce_in_place(&mut values, Op::Sum)?;
        }
    }
    println!("rank {} never calls; the others have queued {CALLS} calls each", RANKS - 1);
    thread::sleep(Duration::from_millis(200));

    // A handle can go to any thread. Aborting one rank ends the calls that need it on all the others.
    let handle = comms[0].abort_handle();
    let began = Instant::now();
    handle.abort();
    let outcomes: Vec<_> = waiting.iter().map(Communicator::synchronize).collect();
    let time = began.elapsed();

    for (rank, outcome) in outcomes.iter().enumerate() {
        match outcome {
            Ok(()) => println!("rank {rank}: no error"),
            Err(error) => println!("rank {rank}: {error}"),
        }
    }
    println!("every queue was empty {time:.2?} after the abort");
    Ok(outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Aborted { .. }))))
}

fn main() -> ExitCode {
    let outcome = run().inspect_err(|error| eprintln!("error: {error}"));
    if outcome == Ok(true) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
