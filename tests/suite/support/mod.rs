// SPDX-License-Identifier: Apache-2.0
pub(crate) mod call;
#[cfg(not(feature = "cuda"))]
mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod gpu;
pub(crate) mod guarded;
pub(crate) mod number;
pub(crate) mod reference;
pub(crate) mod routes;
pub(crate) mod script;
pub(crate) mod step;
pub(crate) mod values;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{panic, thread};

#[cfg(not(feature = "cuda"))]
pub(crate) use cpu::{Mapping, Stream, devices};
#[cfg(feature = "cuda")]
pub(crate) use gpu::{Mapping, Stream, devices};
use quoit::{Algorithm, Buffer, Communicator, Config, DataType, Error, Op, Result, Routing};

pub(crate) const ON_GPU: bool = cfg!(feature = "cuda");

pub(crate) const SCHEDULES: [Algorithm; 6] =
    [Algorithm::OneShot, Algorithm::TwoShot, Algorithm::Direct, Algorithm::Staged, Algorithm::Ring, Algorithm::RingLl];

const TIME_LIMIT: Duration = Duration::from_secs(150);

/// Runs a test under a time limit. On a GPU tests take turns, as each needs all its kernels resident.
pub(crate) fn limited(test: impl FnOnce() + Send + 'static) {
    static GPU: Mutex<()> = Mutex::new(());
    let _turn = ON_GPU.then(|| GPU.lock().unwrap_or_else(PoisonError::into_inner));
    let (running, ended) = mpsc::channel::<()>();
    let test = thread::spawn(move || {
        let _running = running;
        test();
    });
    assert_eq!(ended.recv_timeout(TIME_LIMIT), Err(RecvTimeoutError::Disconnected), "no end after {TIME_LIMIT:?}");
    test.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
}

/// A deadline that no healthy call comes near, and that ends a broken one before the time limit.
pub(crate) fn config() -> Config {
    Config::default().timeout(Duration::from_secs(if ON_GPU { 5 } else { 60 }))
}

/// The same, with several blocks a rank and, on the CPU too, several threads a block.
pub(crate) fn crowded(algorithm: Algorithm) -> Config {
    config().algorithm(algorithm).max_blocks(if ON_GPU { 16 } else { 2 }).testing_cpu_threads(3)
}

pub(crate) fn job(ranks: usize, config: &Config) -> Vec<Communicator> {
    Communicator::local(&devices(ranks), config).unwrap()
}

/// Waits for each rank, which must fail.
pub(crate) fn errors(comms: &[Communicator]) -> Vec<Error> {
    comms.iter().map(|comm| comm.synchronize().unwrap_err()).collect()
}

/// Waits for something that is bound to happen. The time limit catches it if it does not.
pub(crate) fn eventually(mut happened: impl FnMut() -> bool) {
    let began = Instant::now();
    while !happened() {
        assert!(began.elapsed() < TIME_LIMIT);
        thread::sleep(Duration::from_micros(200));
    }
}

/// Gives queued calls time to reach their waits. No test's verdict may depend on their having done so.
pub(crate) fn settle() {
    thread::sleep(Duration::from_millis(20));
}

/// Small whole numbers, whose sums are exact in any order.
pub(crate) fn ramp(rank: usize, count: usize) -> Vec<f32> {
    (0..count).map(|index| (1 + rank + index % 251) as f32).collect()
}

pub(crate) fn ramp_sum(ranks: usize, count: usize) -> Vec<f32> {
    (0..count).map(|index| (ranks * (1 + index % 251) + ranks * (ranks - 1) / 2) as f32).collect()
}

/// Queues an all-reduce of this rank's ramp.
pub(crate) fn sum_ramp(comm: &Communicator, count: usize) -> Result<Buffer<f32>> {
    let mut values = comm.buffer_from(&ramp(comm.rank(), count))?;
    comm.all_reduce_in_place(&mut values, Op::Sum)?;
    Ok(values)
}

/// A rank's ramp, its result and a stream, all owned by the caller.
pub(crate) struct Caller {
    pub(crate) input: Mapping,
    pub(crate) output: Mapping,
    pub(crate) stream: Stream,
    pub(crate) count: usize,
}

impl Caller {
    pub(crate) fn new(comm: &Communicator, count: usize) -> Caller {
        let mapping = |values: Vec<f32>| Mapping::new(comm, &values);
        let (input, output) = (mapping(ramp(comm.rank(), count)), mapping(vec![f32::NAN; count]));
        Caller { input, output, stream: Stream::new(comm), count }
    }

    pub(crate) fn for_each(comms: &[Communicator], count: usize) -> Vec<Caller> {
        comms.iter().map(|comm| Caller::new(comm, count)).collect()
    }

    pub(crate) fn sum_on(&self, comm: &Communicator, stream: quoit::RawStream) -> Result<()> {
        let (input, output) = (self.input.address(), self.output.address());
        // SAFETY: each test keeps the mappings until its calls have ended.
        unsafe { comm.all_reduce_raw(input, output, self.count, DataType::F32, Op::Sum, stream) }
    }

    pub(crate) fn sum(&self, comm: &Communicator) -> Result<()> {
        self.sum_on(comm, self.stream.raw())
    }

    /// Does an all-to-all within the first `len` elements, by what `table` holds when the call runs.
    pub(crate) fn route(&self, comm: &Communicator, len: usize, table: &Mapping<u64>) -> Result<()> {
        let (input, output) = (self.input.address(), self.output.address());
        let row = |index: usize| table.address() + (index * comm.size() * size_of::<u64>()) as u64;
        // SAFETY: each test keeps the mappings until its calls have ended, and the table has four rows.
        unsafe {
            let routing = Routing::from_raw(row(0), row(1), row(2), row(3));
            comm.all_to_all_v_raw(input, len, output, len, &routing, DataType::F32, self.stream.raw())
        }
    }

    /// Whether the output begins with `expected`, and the rest of it was never written.
    pub(crate) fn holds(&self, expected: &[f32]) -> bool {
        let output = self.output.to_vec();
        output.starts_with(expected) && output[expected.len()..].iter().all(|value| value.is_nan())
    }
}
