// SPDX-License-Identifier: Apache-2.0
//! Sums a vector over four ranks, checks the result, and prints how long a call takes.

mod placement;

use std::process::ExitCode;
use std::time::Instant;

use quoit::{Communicator, Config, Op, Result};

const RANKS: usize = 4;
const COUNT: usize = 1 << 20;
const CALLS: u32 = 20;

fn value(rank: usize, index: usize) -> f32 {
    ((index + 7 * rank) % 1000) as f32
}

/// Returns how many elements came out wrong.
fn run() -> Result<usize> {
    let comms = Communicator::local(&placement::spread(RANKS)?, &Config::default())?;
    let mut buffers = Vec::new();
    for comm in &comms {
        let values: Vec<_> = (0..COUNT).map(|index| value(comm.rank(), index)).collect();
        buffers.push((comm.buffer_from(&values)?, comm.buffer(COUNT)?));
    }

    // Calls only queue their work, so one thread can drive every rank.
    let mut all_reduce = |calls| {
        for _ in 0..calls {
            for (comm, (input, output)) in comms.iter().zip(&mut buffers) {
                comm.all_reduce(&*input, output, Op::Sum)?;
            }
        }
        comms.iter().try_for_each(Communicator::synchronize)
    };
    all_reduce(1)?;
    let began = Instant::now();
    all_reduce(CALLS)?;
    let time = began.elapsed() / CALLS;

    let mut wrong = 0;
    for (_, output) in &buffers {
        let expected = |index| (0..RANKS).map(|rank| value(rank, index)).sum::<f32>();
        wrong += output.to_vec()?.iter().enumerate().filter(|&(index, &sum)| sum != expected(index)).count();
    }
    println!("all-reduce of {COUNT} x f32: {time:.1?} a call, {wrong} elements wrong");
    Ok(wrong)
}

fn main() -> ExitCode {
    let outcome = run().inspect_err(|error| eprintln!("error: {error}"));
    if outcome == Ok(0) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
