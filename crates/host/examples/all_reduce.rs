// SPDX-License-Identifier: Apache-2.0
//! Sums a vector over all ranks, checks the result, and prints how long a call takes.
//!
//! Under `torchrun`, `mpirun` or `srun` each process is a rank. Alone, it runs four ranks itself.

mod placement;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use quoit::{Communicator, Config, Launcher, Op, Result};

const LOCAL_RANKS: usize = 4;
const COUNT: usize = 1 << 20;
const CALLS: u32 = 20;

fn value(rank: usize, index: usize) -> f32 {
    ((index + 7 * rank) % 1000) as f32
}

/// Makes this process's rank. Rank 0 prints where all of them are.
fn join(launcher: &Launcher) -> Result<Communicator> {
    let comm = Communicator::from_env(&Config::default())?;
    let devices = comm.bootstrap().all_gather(comm.device().to_string().as_bytes())?;
    if comm.rank() == 0 {
        let names: Vec<_> = devices.iter().map(|name| String::from_utf8_lossy(name)).collect();
        println!("{} ranks from {} on {}", comm.size(), launcher.name(), names.join(", "));
    }
    Ok(comm)
}

/// Every process's number.
fn gather(comm: &Communicator, number: u64) -> Result<Vec<u64>> {
    let messages = comm.bootstrap().all_gather(&number.to_le_bytes())?;
    Ok(messages.concat().as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
}

/// Returns how many elements came out wrong.
fn run() -> Result<u64> {
    let launcher = Launcher::detect()?;
    let comms = match &launcher {
        Some(launcher) => vec![join(launcher)?],
        None => Communicator::local(&placement::spread(LOCAL_RANKS)?, &Config::default())?,
    };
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
    let mut time = began.elapsed() / CALLS;

    let mut wrong = 0;
    for (_, output) in &buffers {
        let expected = |index| (0..comms[0].size()).map(|rank| value(rank, index)).sum::<f32>();
        wrong += output.to_vec()?.iter().enumerate().filter(|&(index, &sum)| sum != expected(index)).count() as u64;
    }
    if launcher.is_some() {
        wrong = gather(&comms[0], wrong)?.iter().sum();
        time = Duration::from_nanos(gather(&comms[0], time.as_nanos() as u64)?.into_iter().fold(0, u64::max));
    }
    if comms[0].rank() == 0 {
        println!("all-reduce of {COUNT} x f32: {time:.1?} a call, {wrong} elements wrong");
    }
    Ok(wrong)
}

fn main() -> ExitCode {
    let outcome = run().inspect_err(|error| eprintln!("error: {error}"));
    if outcome == Ok(0) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
