// SPDX-License-Identifier: Apache-2.0
//! Calls that are issued together never deadlock, and give what they would give alone.

use quoit::{Algorithm, Communicator, DataType, Error, Group, Op};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use quoit_tests::call::{COLLECTIVES, Call, OPERATORS};
use quoit_tests::number::TYPES;
use quoit_tests::script::{Script, grouped, ungrouped};
use quoit_tests::step::Case;
use quoit_tests::*;

/// Mostly small, with a few that take many turns of a small scratch area.
fn any_count(random: &mut SmallRng) -> usize {
    let most = *[0, 10, 10, 300, 300, 300, 3000, 40_000].choose(random).unwrap();
    random.random_range(0..=most)
}

fn any_cases(random: &mut SmallRng, ranks: usize, calls: usize, largest: usize) -> Vec<Case> {
    let case = |_| {
        let call = Call {
            collective: *COLLECTIVES.choose(random).unwrap(),
            data_type: *TYPES.choose(random).unwrap(),
            operator: *OPERATORS.choose(random).unwrap(),
            count: any_count(random) % (largest + 1),
            root: random.random_range(0..ranks),
        };
        Case { seed: random.random(), ..Case::ragged(call) }
    };
    (0..calls).map(case).collect()
}

/// Adds messages between any two ranks, and from a rank to itself where `is_grouped` allows.
fn add_any_messages(
    script: &mut Script,
    comms: &Job,
    random: &mut SmallRng,
    messages: usize,
    is_grouped: impl Fn(usize) -> bool,
) {
    for _ in 0..messages {
        let [from, to] = [(); 2].map(|()| random.random_range(0..comms.size()));
        if from != to || is_grouped(from) {
            script.add_message(comms, (from, to), *TYPES.choose(random).unwrap(), any_count(random));
        }
    }
}

/// Sizes of communicator, with blocks, threads and scratch to spare and without.
fn jobs() -> impl Iterator<Item = Job> {
    let cramped = crowded(Algorithm::Auto).scratch(1 << 20).testing_counters_start(7u64.wrapping_neg());
    let configs = [(2, config()), (3, cramped.direct(false)), (5, config().max_blocks(1)), (8, config())];
    share_of(configs).into_iter().map(|(ranks, config)| job(ranks, &config))
}

#[test]
fn sparse_patterns_in_any_order() {
    anywhere(|| {
        let random = &mut SmallRng::seed_from_u64(6);
        for comms in jobs() {
            let prepare = |round| {
                let mut script = Script::new(&comms, Algorithm::Auto, round);
                let messages = random.random_range(0..3 * comms.size());
                add_any_messages(&mut script, &comms, random, messages, grouped);
                script.shuffle();
                script
            };
            // A rank that one group leaves out runs on into the next.
            let mut scripts: Vec<_> = (0..20).map(prepare).collect();
            scripts.iter_mut().for_each(|script| script.issue(&comms, grouped));
            scripts.iter().for_each(|script| script.check(&comms));
        }
    });
}

#[test]
fn hundreds_of_messages_in_one_group() {
    anywhere(|| {
        let random = &mut SmallRng::seed_from_u64(7);
        for comms in jobs() {
            let mut script = Script::new(&comms, Algorithm::Auto, 0);
            add_any_messages(&mut script, &comms, random, 500, grouped);
            script.shuffle();
            script.run(&comms, grouped);
        }
    });
}

#[test]
fn a_pattern_that_repeats_brings_new_data_each_time() {
    anywhere(|| {
        for comms in jobs() {
            let prepare = |round| {
                let mut script = Script::new(&comms, Algorithm::Auto, round);
                for (from, to) in (0..comms.size()).map(|from| (from, (from + 1) % comms.size())) {
                    script.add_message(&comms, (from, to), DataType::U32, 50);
                    script.add_message(&comms, (to, from), DataType::U64, 3000);
                }
                script
            };
            let mut scripts: Vec<_> = (0..40).map(prepare).collect();
            scripts.iter_mut().for_each(|script| script.issue(&comms, grouped));
            scripts.iter().for_each(|script| script.check(&comms));
        }
    });
}

#[test]
fn grouped_ranks_match_ungrouped_ones() {
    sampled(|| {
        let random = &mut SmallRng::seed_from_u64(8);
        for comms in jobs() {
            for parity in 0..2 {
                let is_grouped = |rank| rank % 2 == parity;
                let mut script = Script::of_cases(&comms, Algorithm::Auto, &any_cases(random, comms.size(), 12, 5000));
                add_any_messages(&mut script, &comms, random, 40, is_grouped);
                script.run(&comms, is_grouped);
            }
        }
    });
}

#[test]
fn collectives_and_messages_mix_on_every_schedule() {
    anywhere(|| {
        let random = &mut SmallRng::seed_from_u64(9);
        for algorithm in share_of(SCHEDULES.into_iter().chain([Algorithm::Auto])) {
            let comms = job(3, &crowded(algorithm));
            for _ in 0..2 {
                let mut script = Script::of_cases(&comms, algorithm, &any_cases(random, 3, 12, 5000));
                add_any_messages(&mut script, &comms, random, 12, grouped);
                script.shuffle();
                script.run(&comms, grouped);
            }
        }
    });
}

#[test]
fn a_hundred_small_collectives() {
    anywhere(|| {
        let random = &mut SmallRng::seed_from_u64(10);
        for comms in jobs() {
            for is_grouped in [grouped, |rank| rank != 0] {
                let cases = any_cases(random, comms.size(), 100, 40);
                Script::of_cases(&comms, Algorithm::Auto, &cases).run(&comms, is_grouped);
            }
        }
    });
}

#[test]
fn each_collective_sees_the_result_of_the_one_before() {
    anywhere(|| {
        let comms = job(2, &crowded(Algorithm::Auto));
        let callers = Caller::for_each(&comms, 100);
        for (comm, Caller { input, stream, .. }) in comms.iter().zip(callers.iter()) {
            let (mut group, values) = (Group::new(), input.address());
            for count in [100, 7].repeat(5) {
                // SAFETY: the mapping holds 100 elements, and outlives the calls.
                unsafe { group.on(comm).all_reduce_raw(values, values, count, DataType::F32, Op::Sum, stream.raw()) }
                    .unwrap();
            }
            group.end().unwrap();
        }
        comms.synchronize();
        let doubled = |(index, sum): (usize, f32)| sum * if index < 7 { 512.0 } else { 16.0 };
        let expected: Vec<_> = ramp_sum(2, 100).into_iter().enumerate().map(doubled).collect();
        callers.iter().for_each(|caller| assert_eq!(caller.input.to_vec(), expected));
    });
}

#[test]
fn a_mismatch_in_a_shared_launch_names_its_own_call() {
    anywhere(|| {
        let comms = job(2, &config().on_fault(quoit::OnFault::Continue));
        let callers = Caller::for_each(&comms, 100);
        for (comm, caller) in comms.iter().zip(callers.iter()) {
            let mut group = Group::new();
            for count in [5, 6, 7 + comm.rank(), 9] {
                Call::new(call::Collective::AllReduce, count).join_raw(&mut group, comm, caller).unwrap();
            }
            group.end().unwrap();
        }
        let expected = "call 3: rank 0 gave all_reduce(7 x f32, sum), rank 1 gave all_reduce(8 x f32, sum)";
        errors(&comms).iter().for_each(|error| assert_eq!(error.to_string(), expected));
    });
}

#[test]
fn several_communicators_in_a_different_order_on_each_rank() {
    anywhere(|| {
        let random = &mut SmallRng::seed_from_u64(11);
        let jobs = [(); 3].map(|()| job(3, &config().max_blocks(if ON_GPU { 8 } else { 1 })));
        for _ in 0..4 {
            let mut scripts = jobs.each_ref().map(|comms| {
                let mut script = Script::of_cases(comms, Algorithm::Auto, &any_cases(random, 3, 4, 40_000));
                add_any_messages(&mut script, comms, random, 8, grouped);
                script.shuffle();
                script
            });
            for rank in jobs[0].ranks() {
                let (mut group, mut order) = (Group::new(), Vec::from_iter(scripts.iter_mut().zip(&jobs)));
                order.rotate_left(rank);
                order.into_iter().for_each(|(script, comms)| script.join(&mut group, &comms[rank]));
                group.end().unwrap();
            }
            scripts.iter().zip(&jobs).for_each(|(script, comms)| script.check(comms));
        }
    });
}

#[test]
fn one_buffer_takes_several_receives() {
    anywhere(|| {
        let comms = job(3, &config());
        let output = comms.on(0, |comm| {
            let (mut output, mut group) = (comm.buffer::<f32>(9).unwrap(), Group::new());
            let (front, back) = output.slice_mut(..).unwrap().split_at(3).unwrap();
            group.on(comm).recv(back, 2).unwrap();
            group.on(comm).recv(front, 1).unwrap();
            group.end().unwrap();
            output
        });
        for comm in &comms[1..] {
            comm.send(&comm.buffer_from(&ramp(comm.rank(), 3 * comm.rank())).unwrap(), 0).unwrap();
        }
        output.iter().for_each(|output| assert_eq!(output.to_vec().unwrap(), [ramp(1, 3), ramp(2, 6)].concat()));
    });
}

#[test]
fn one_group_may_hold_every_rank_of_a_process() {
    anywhere(|| {
        let comms = job(4, &config());
        let mut script =
            Script::of_cases(&comms, Algorithm::Auto, &any_cases(&mut SmallRng::seed_from_u64(12), 4, 8, 5000));
        add_any_messages(&mut script, &comms, &mut SmallRng::seed_from_u64(13), 20, grouped);
        let mut group = Group::new();
        for (steps, comm) in script.steps.iter_mut().zip(&comms).rev() {
            steps.iter_mut().for_each(|step| step.join(&mut group, comm).unwrap());
        }
        group.end().unwrap();
        script.check(&comms);
    });
}

#[test]
fn a_buffer_is_ready_only_when_its_whole_group_has_run() {
    anywhere(|| {
        let comms = job(3, &config());
        let buffers = comms.on(0, |comm| {
            let [mut delivered, mut awaited] = [(); 2].map(|()| comm.buffer::<f32>(10).unwrap());
            let mut group = Group::new();
            group.on(comm).recv(&mut delivered, 1).unwrap();
            group.on(comm).recv(&mut awaited, 2).unwrap();
            group.end().unwrap();
            [delivered, awaited]
        });
        comms.on(1, |comm| comm.send(&comm.buffer::<f32>(10).unwrap(), 0).and_then(|()| comm.synchronize()).unwrap());
        comms.on(2, Communicator::abort);
        for buffer in buffers.into_iter().flatten() {
            assert!(matches!(buffer.to_vec(), Err(Error::Aborted { rank: 2, .. })), "{:?}", buffer.to_vec());
        }
    });
}

#[test]
fn a_group_with_a_failed_communicator_launches_nothing() {
    anywhere(|| {
        let [before, failed, after] = [(); 3].map(|()| job(1, &config()));
        before.on(0, |_| {
            let input = before[0].buffer_from(&ramp(0, 5)).unwrap();
            let mut outputs = [(); 3].map(|()| before[0].buffer::<f32>(5).unwrap());
            let mut group = Group::new();
            for (comms, output) in [&before, &failed, &after].into_iter().zip(&mut outputs) {
                group.on(&comms[0]).all_gather(&input, output).unwrap();
            }
            failed[0].abort();
            assert_eq!(group.end().unwrap_err(), failed[0].check().unwrap_err());
            outputs.iter().for_each(|output| assert_eq!(output.to_vec().unwrap(), [0.0; 5]));

            let mut group = Group::new();
            group.on(&failed[0]).barrier().unwrap();
            assert!(matches!(group.end(), Err(Error::Aborted { .. })));
        });
        for comms in [before, after] {
            let cases = any_cases(&mut SmallRng::seed_from_u64(14), 1, 3, 10);
            Script::of_cases(&comms, Algorithm::Auto, &cases).run(&comms, ungrouped);
        }
    });
}
