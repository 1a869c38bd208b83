// SPDX-License-Identifier: Apache-2.0
//! Calls that succeed give the right bits, and write nothing else.

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use quoit::{Algorithm, Communicator, Config, DataType, Op, bf16, f16};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::support::reference::{self, Number, any_value, exact_value, first_difference};
use crate::support::*;

/// Elements on each side of an output, which must not change.
const GUARD: usize = 40;

#[derive(Clone, Debug)]
struct Call {
    data_type: DataType,
    count: usize,
    /// How far into its buffer each rank's range begins: the same everywhere, or else at random.
    offset: Option<usize>,
    in_place: bool,
    seed: u64,
}

impl Call {
    fn aligned(data_type: DataType, count: usize) -> Call {
        Call { data_type, count, offset: Some(0), in_place: false, seed: count as u64 }
    }

    /// Queues the call on every rank, and returns what checks it.
    fn queue(&self, comms: &[Communicator], algorithm: Algorithm) -> Box<dyn FnOnce()> {
        match self.data_type {
            DataType::F32 => self.queue_typed::<f32>(comms, algorithm),
            DataType::F16 => self.queue_typed::<f16>(comms, algorithm),
            DataType::Bf16 => self.queue_typed::<bf16>(comms, algorithm),
            other => panic!("no reference for {other}"),
        }
    }

    fn queue_typed<T: Number>(&self, comms: &[Communicator], algorithm: Algorithm) -> Box<dyn FnOnce()> {
        let random = &mut SmallRng::seed_from_u64(self.seed);
        let value = if matches!(algorithm, Algorithm::Ring | Algorithm::RingLl) { exact_value } else { any_value::<T> };
        let inputs: Vec<Vec<T>> = comms.iter().map(|_| (0..self.count).map(|_| value(random)).collect()).collect();
        let (expected, guard) = (reference::sum(&inputs), T::from_f32(-777.0));
        let guarded = |offset, values: &[T]| [&vec![guard; GUARD + offset], values, &[guard; GUARD]].concat();
        let range = |offset| GUARD + offset..GUARD + offset + self.count;

        // `compute-sanitizer` lets a kernel touch only what was allocated before its launch.
        let prepare = |(comm, values): (&Communicator, &Vec<T>)| {
            let [from, to] = [(); 2].map(|()| self.offset.unwrap_or_else(|| random.random_range(0..9)));
            let output = comm.buffer_from(&guarded(to, &vec![guard; self.count])).unwrap();
            (from, comm.buffer_from(&guarded(from, values)).unwrap(), to, output)
        };
        let buffers: Vec<_> = comms.iter().zip(&inputs).map(prepare).collect();

        let mut outcomes = Vec::new();
        for (comm, (from, mut input, to, mut output)) in comms.iter().zip(buffers) {
            if self.in_place {
                comm.all_reduce_in_place(input.slice_mut(range(from)).unwrap(), Op::Sum).unwrap();
                outcomes.push((input, guarded(from, &expected)));
            } else {
                let (source, target) = (input.slice(range(from)).unwrap(), output.slice_mut(range(to)).unwrap());
                comm.all_reduce(source, target, Op::Sum).unwrap();
                outcomes.extend([(output, guarded(to, &expected)), (input, guarded(from, &inputs[comm.rank()]))]);
            }
        }
        let call = self.clone();
        Box::new(move || {
            for (buffer, expected) in outcomes {
                assert_eq!(
                    first_difference(&buffer.to_vec().unwrap(), &expected).map(|d| format!("{d:?}")),
                    None,
                    "{call:?}"
                );
            }
        })
    }
}

/// Queues all calls before it checks any, so that quick ranks run ahead of slow ones.
fn check(ranks: usize, config: Config, algorithm: Algorithm, calls: &[Call]) {
    let comms = job(ranks, &config.algorithm(algorithm));
    let checks: Vec<_> = calls.iter().map(|call| call.queue(&comms, algorithm)).collect();
    checks.into_iter().for_each(|check| check());
    comms.iter().for_each(|comm| comm.synchronize().unwrap());
}

const TYPES: [DataType; 3] = [DataType::F32, DataType::F16, DataType::Bf16];

fn any_call() -> impl Strategy<Value = Call> {
    let count = prop_oneof![0..20usize, 0..600usize, 0..if ON_GPU { 60_000 } else { 5_000usize }];
    (prop::sample::select(&TYPES[..]), count, prop::option::of(0..9usize), any::<bool>(), any::<u64>())
        .prop_map(|(data_type, count, offset, in_place, seed)| Call { data_type, count, offset, in_place, seed })
}

fn any_config() -> impl Strategy<Value = (usize, Config)> {
    let (blocks, threads) = (1..=if ON_GPU { 12 } else { 3usize }, prop_oneof![Just(1), 1..=4u32]);
    let scratch = prop_oneof![Just(128 << 10), Just(1 << 20), Just(32 << 20)];
    // Counters have 64 bits, call numbers 48 and stamps 31 or 32. All wrap soon after these.
    let short_of_wrap = prop_oneof![Just(0), 5..12u64];
    (1..=10usize, blocks, threads, scratch, short_of_wrap, 0..30usize).prop_map(
        |(ranks, blocks, threads, scratch, short_of_wrap, unreachable)| {
            let config = config().max_blocks(blocks).scratch(scratch).testing_cpu_threads(threads);
            (ranks, config.testing_counters_start(short_of_wrap.wrapping_neg()).testing_unreachable_rank(unreachable))
        },
    )
}

fn holds_for_any_calls(algorithm: Algorithm) {
    limited(move || {
        let (rng_seed, failure_persistence) = (RngSeed::Fixed(algorithm as u64), None);
        let settings =
            ProptestConfig { cases: 40, rng_seed, failure_persistence, max_shrink_time: 10_000, ..Default::default() };
        let cases = (any_config(), prop::collection::vec(any_call(), 1..10));
        let outcome = TestRunner::new(settings).run(&cases, |((ranks, config), calls)| {
            check(ranks, config, algorithm, &calls);
            Ok(())
        });
        outcome.unwrap();
    });
}

macro_rules! properties {
    ($($name:ident $algorithm:ident)*) => {$(
        #[test]
        fn $name() {
            holds_for_any_calls(Algorithm::$algorithm);
        }
    )*};
}

properties! {
    any_calls_as_planned Auto
    any_calls_in_one_shot OneShot
    any_calls_in_two_shots TwoShot
    any_calls_direct Direct
    any_calls_staged Staged
    any_calls_round_the_ring Ring
    any_calls_round_the_ll_ring RingLl
}

/// Small enough to run under `compute-sanitizer`.
#[test]
fn every_schedule_at_two_ranks() {
    limited(|| {
        for algorithm in SCHEDULES {
            let ragged = Call { offset: None, in_place: true, ..Call::aligned(DataType::Bf16, 1001) };
            check(2, config(), algorithm, &[ragged, Call::aligned(DataType::F32, 300_001)]);
        }
    });
}

#[test]
fn large_calls_at_the_default_settings() {
    limited(|| {
        let count = if ON_GPU { 5 << 20 } else { 300_000 };
        for algorithm in SCHEDULES {
            let in_place = Call { in_place: true, ..Call::aligned(DataType::Bf16, count / 4 + 3) };
            check(3, config(), algorithm, &[Call::aligned(DataType::F32, count + 1), in_place]);
        }
    });
}

#[test]
fn sizes_on_both_sides_of_every_threshold() {
    limited(|| {
        let counts = (4..if ON_GPU { 20 } else { 13 }).flat_map(|shift| [1 << shift, (1 << shift) + 1]);
        let calls: Vec<_> = counts.map(|count| Call::aligned(DataType::F32, count)).collect();
        for (ranks, direct) in [(2, true), (4, false), (8, true)] {
            check(ranks, config().direct(direct), Algorithm::Auto, &calls);
        }
    });
}

#[test]
fn one_unreachable_rank_makes_all_of_them_stage() {
    limited(|| {
        for rank in 0..3 {
            let config = crowded(Algorithm::Direct).testing_unreachable_rank(rank);
            check(3, config, Algorithm::Direct, &[0, 5, 70_001].map(|count| Call::aligned(DataType::F32, count)));
        }
    });
}

#[test]
fn as_many_ranks_as_fit() {
    limited(|| {
        for algorithm in SCHEDULES {
            let calls = [1, 3000].map(|count| Call::aligned(DataType::F16, count));
            check(if ON_GPU { 24 } else { 64 }, config(), algorithm, &calls);
        }
    });
}

/// New scratch is full of zeroes, which is the stamp that comes up as the counters wrap.
#[test]
fn unused_lines_do_not_look_fresh_after_the_wrap() {
    limited(|| {
        for algorithm in [Algorithm::OneShot, Algorithm::TwoShot, Algorithm::RingLl] {
            for (short_of_wrap, small_calls) in [(5u64, 4), (7, 3), (8, 3), (9, 4)].repeat(3) {
                let mut calls = vec![Call::aligned(DataType::F32, 1); small_calls];
                calls.push(Call::aligned(DataType::F32, 60_000));
                check(2, config().testing_counters_start(short_of_wrap.wrapping_neg()), algorithm, &calls);
            }
        }
    });
}

#[test]
fn a_ring_gives_the_same_bits_on_every_rank_and_in_every_run() {
    limited(|| {
        for algorithm in [Algorithm::Ring, Algorithm::RingLl] {
            let random = &mut SmallRng::seed_from_u64(1);
            let inputs: Vec<Vec<f32>> = (0..5).map(|_| (0..9000).map(|_| random.random()).collect()).collect();
            let run = || {
                let comms = job(5, &crowded(algorithm));
                let mut buffers: Vec<_> =
                    comms.iter().map(|comm| comm.buffer_from(&inputs[comm.rank()]).unwrap()).collect();
                comms
                    .iter()
                    .zip(&mut buffers)
                    .for_each(|(comm, values)| comm.all_reduce_in_place(values, Op::Sum).unwrap());
                buffers.iter().map(|buffer| buffer.to_vec().unwrap()).collect::<Vec<_>>()
            };
            let results = [run(), run()].concat();
            assert!(results.iter().all(|result| *result == results[0]));
            assert!(
                results[0].iter().zip(reference::sum(&inputs)).all(|(got, expected)| (got - expected).abs() < 1e-5)
            );
        }
    });
}

#[test]
fn each_rank_on_a_thread_of_its_own() {
    limited(|| {
        let comms = job(8, &config());
        std::thread::scope(|scope| {
            for comm in &comms {
                scope.spawn(move || {
                    for count in (0..200).map(|call| call * 37) {
                        assert_eq!(sum_ramp(comm, count).unwrap().to_vec().unwrap(), ramp_sum(8, count));
                    }
                });
            }
        });
    });
}
