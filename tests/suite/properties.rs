// SPDX-License-Identifier: Apache-2.0
//! Random sequences of calls, on random communicators, give what the reference gives.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};
use quoit::{Algorithm, Config};

use quoit_tests::call::{COLLECTIVES, Call, OPERATORS, REDUCTIONS};
use quoit_tests::number::TYPES;
use quoit_tests::script::{Script, ungrouped};
use quoit_tests::step::Case;
use quoit_tests::*;

fn any_case(ranks: usize) -> impl Strategy<Value = Case> {
    let collective = prop_oneof![3 => select(&COLLECTIVES[..]), 1 => select(&REDUCTIONS[..])];
    let count = prop_oneof![1 => 0..=ranks, 2 => 0..600usize, 2 => 0..if ON_GPU && !takes_turns() { 60_000 } else { 5_000usize }];
    let call = (collective, select(&TYPES[..]), select(&OPERATORS[..]), count, 0..ranks).prop_map(
        move |(collective, data_type, operator, count, root)| {
            let count = if collective.has_parts() && count > 600 { count / ranks } else { count };
            Call { collective, data_type, operator, count, root }
        },
    );
    (call, prop::option::of(0..17usize), any::<Option<bool>>(), any::<u64>())
        .prop_map(|(call, offset, in_place, seed)| Case { call, offset, in_place, seed })
}

fn any_config() -> impl Strategy<Value = Config> {
    let (blocks, threads) = (1..=if ON_GPU { 12 } else { 3usize }, prop_oneof![Just(1), 1..=4u32]);
    let scratch = prop_oneof![Just(128 << 10), Just(1 << 20), Just(32 << 20)];
    // Counters have 64 bits, call numbers 48 and stamps 31 or 32. All wrap soon after these.
    let short_of_wrap = prop_oneof![Just(0), 5..12u64];
    (blocks, threads, scratch, short_of_wrap, 0..30usize).prop_map(
        |(blocks, threads, scratch, short_of_wrap, unreachable)| {
            let config = config().max_blocks(blocks).scratch(scratch).testing_cpu_threads(threads);
            config.testing_counters_start(short_of_wrap.wrapping_neg()).testing_unreachable_rank(unreachable)
        },
    )
}

fn holds_for_any_calls(algorithm: Algorithm) {
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(algorithm as u64), None);
    // A process that shrank a failure would make its jobs without the others.
    let (cases, max_shrink_iters) = (share_of(0..30).len() as u32, if on_threads() { u32::MAX } else { 0 });
    let settings = ProptestConfig {
        cases,
        max_shrink_iters,
        rng_seed,
        failure_persistence,
        max_shrink_time: 10_000,
        ..Default::default()
    };
    let jobs =
        (1..=10usize).prop_flat_map(|ranks| (Just(ranks), any_config(), prop::collection::vec(any_case(ranks), 1..24)));
    let outcome = TestRunner::new(settings).run(&jobs, |(ranks, config, cases)| {
        let comms = job(ranks, &config.algorithm(algorithm));
        Script::of_cases(&comms, algorithm, &cases).run(&comms, ungrouped);
        Ok(())
    });
    outcome.unwrap();
}

macro_rules! properties {
    ($($name:ident $algorithm:ident)*) => {$(
        #[test]
        fn $name() {
            anywhere(|| holds_for_any_calls(Algorithm::$algorithm));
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
    any_calls_host_by_host Hierarchical
}
