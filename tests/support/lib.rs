// SPDX-License-Identifier: Apache-2.0
//! What the whole-system tests share: layouts, jobs, inputs and a reference.
#![allow(missing_docs, clippy::macro_metavars_in_unsafe, reason = "only tests use this crate")]

#[cfg(not(feature = "cuda"))]
pub mod blocking_page;
pub mod call;
pub mod copying;
#[cfg(not(feature = "cuda"))]
mod cpu;
pub mod executor;
#[cfg(feature = "cuda")]
pub mod gpu;
pub mod guarded;
mod held;
mod job;
pub mod kernel;
mod layout;
mod limits;
pub mod number;
pub mod order;
pub mod reference;
mod registered;
pub mod reordering;
pub mod routes;
pub mod script;
pub mod step;
pub mod usage;
pub mod values;

use std::fmt::Debug;
use std::thread;
use std::time::Duration;

#[cfg(not(feature = "cuda"))]
pub use cpu::{Mapping, Stream, devices, read_from, write_to};
#[cfg(feature = "cuda")]
pub use gpu::{Mapping, Stream, devices, read_from, write_to};
pub use held::Held;
pub use job::*;
pub use layout::*;
pub use limits::{ON_GPU, eventually};
use quoit::{Algorithm, Buffer, Communicator, Config, DataType, Error, Op, Result, Routing};
pub use registered::Registrable;

pub const SCHEDULES: [Algorithm; 7] = {
    use Algorithm::*;
    [OneShot, TwoShot, Direct, Staged, Ring, RingLl, Hierarchical]
};

/// Deadlines that nothing healthy comes near, and that end what is broken before the time limit.
pub fn config() -> Config {
    let (call, start_up) = if ON_GPU { (5, 10) } else { (60, 60) };
    Config::default().timeout(Duration::from_secs(call)).join_timeout(Duration::from_secs(start_up))
}

/// The same, with several blocks a rank and, on the CPU too, several threads a block.
pub fn crowded(algorithm: Algorithm) -> Config {
    config().algorithm(algorithm).max_blocks(if ON_GPU { 16 } else { 2 }).testing_cpu_threads(3)
}

/// Waits for each rank, which must fail.
pub fn errors(comms: &[Communicator]) -> Vec<Error> {
    comms.iter().map(|comm| comm.synchronize().unwrap_err()).collect()
}

#[track_caller]
pub fn assert_refused<T: Debug>(outcome: Result<T>, reason: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(reason), "{message}");
}

/// Waits for a rank to learn of another's fault. Between threads it must know already.
pub fn news_of_a_fault(comm: &Communicator) -> Error {
    if !on_threads() {
        eventually(|| comm.check().is_err());
    }
    comm.check().unwrap_err()
}

/// Whether the values of all processes look the same.
pub fn all_alike<T: Debug>(values: &[T]) -> bool {
    gather(values.iter().map(|value| format!("{value:?}"))).windows(2).all(|pair| pair[0] == pair[1])
}

/// Gives queued calls time to reach their waits. No test's verdict may depend on their having done so.
pub fn settle() {
    thread::sleep(Duration::from_millis(20));
}

/// Small whole numbers, whose sums are exact in any order.
pub fn ramp(rank: usize, count: usize) -> Vec<f32> {
    (0..count).map(|index| (1 + rank + index % 251) as f32).collect()
}

pub fn ramp_sum(ranks: usize, count: usize) -> Vec<f32> {
    (0..count).map(|index| (ranks * (1 + index % 251) + ranks * (ranks - 1) / 2) as f32).collect()
}

/// Queues an all-reduce of this rank's ramp.
pub fn sum_ramp(comm: &Communicator, count: usize) -> Result<Buffer<f32>> {
    let mut values = comm.buffer_from(&ramp(comm.rank(), count))?;
    comm.all_reduce_in_place(&mut values, Op::Sum)?;
    Ok(values)
}

/// Sums the ramps of all ranks, and checks the result.
#[track_caller]
pub fn assert_sums(comms: &Job, count: usize) {
    for sum in comms.map(|comm| sum_ramp(comm, count).unwrap()).iter() {
        assert!(sum.to_vec().unwrap() == ramp_sum(comms.size(), count));
    }
}

/// A rank's ramp, its result and a stream, all owned by the caller.
pub struct Caller {
    pub input: Mapping,
    pub output: Mapping,
    pub stream: Stream,
    pub count: usize,
}

impl Caller {
    pub fn new(comm: &Communicator, count: usize) -> Caller {
        let mapping = |values: Vec<f32>| Mapping::new(comm, &values);
        let (input, output) = (mapping(ramp(comm.rank(), count)), mapping(vec![f32::NAN; count]));
        Caller { input, output, stream: Stream::new(comm), count }
    }

    pub fn for_each(comms: &Job, count: usize) -> Held<Caller> {
        comms.map(|comm| Caller::new(comm, count))
    }

    pub fn sum_on(&self, comm: &Communicator, stream: quoit::RawStream) -> Result<()> {
        let (input, output) = (self.input.address(), self.output.address());
        // SAFETY: each test keeps the mappings until its calls have ended.
        unsafe { comm.all_reduce_raw(input, output, self.count, DataType::F32, Op::Sum, stream) }
    }

    pub fn sum(&self, comm: &Communicator) -> Result<()> {
        self.sum_on(comm, self.stream.raw())
    }

    /// Does an all-to-all within the first `len` elements, by what `table` holds when the call runs.
    pub fn route(&self, comm: &Communicator, len: usize, table: &Mapping<u64>) -> Result<()> {
        let (input, output) = (self.input.address(), self.output.address());
        let row = |index: usize| table.address() + (index * comm.size() * size_of::<u64>()) as u64;
        // SAFETY: each test keeps the mappings until its calls have ended, and the table has four rows.
        unsafe {
            let routing = Routing::from_raw(row(0), row(1), row(2), row(3));
            comm.all_to_all_v_raw(input, len, output, len, &routing, DataType::F32, self.stream.raw())
        }
    }

    /// Whether the output begins with `expected`, and the rest of it was never written.
    pub fn holds(&self, expected: &[f32]) -> bool {
        let output = self.output.to_vec();
        output.starts_with(expected) && output[expected.len()..].iter().all(|value| value.is_nan())
    }
}
