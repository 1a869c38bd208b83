// SPDX-License-Identifier: Apache-2.0
//! A group's small all-reduces run at once where all ranks group them alike, and one by one where they do not.

use quoit::{Algorithm, Buffer, Communicator, DataType, Group, Op};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use quoit_tests::call::Call;
use quoit_tests::call::Collective::AllReduce;
use quoit_tests::script::{Script, grouped};
use quoit_tests::step::Case;
use quoit_tests::*;

fn any_sums(random: &mut SmallRng, calls: usize, largest: usize) -> Vec<Case> {
    let case = |_| {
        let data_type = [DataType::F32, DataType::F16, DataType::Bf16][random.random_range(0..3)];
        Case {
            seed: random.random(),
            ..Case::ragged(Call { data_type, ..Call::new(AllReduce, random.random_range(0..=largest)) })
        }
    };
    (0..calls).map(case).collect()
}

/// Queues a group that sums a ramp of each count.
fn sum_ramps(comm: &Communicator, counts: &[usize]) -> Vec<Buffer<f32>> {
    let mut buffers: Vec<_> =
        counts.iter().map(|&count| comm.buffer_from(&ramp(comm.rank(), count)).unwrap()).collect();
    let mut group = Group::new();
    buffers.iter_mut().for_each(|buffer| group.on(comm).all_reduce_in_place(buffer, Op::Sum).unwrap());
    group.end().unwrap();
    buffers
}

#[test]
fn any_number_of_them_give_the_right_sums() {
    anywhere(|| {
        let random = &mut SmallRng::seed_from_u64(1);
        for (ranks, config) in
            share_of([(1, config()), (2, crowded(Algorithm::Auto)), (3, config().scratch(1 << 20)), (8, config())])
        {
            let comms = job(ranks, &config);
            for (calls, largest) in [(3, 5), (4, 1000), (60, 1000), (140, 5)] {
                Script::of_cases(&comms, Algorithm::Auto, &any_sums(random, calls, largest)).run(&comms, grouped);
            }
        }
    });
}

#[test]
fn two_phases_give_the_same_sums() {
    anywhere(|| {
        let random = &mut SmallRng::seed_from_u64(3);
        for (ranks, config) in share_of([(2, config()), (3, crowded(Algorithm::Auto)), (6, config()), (8, config())]) {
            let comms = job(ranks, &config.scratch(4 << 20).knobs("fused_saving_bytes=0"));
            for (calls, largest) in [(3, 1), (5, 300), (60, 1000), (140, 5)] {
                Script::of_cases(&comms, Algorithm::Auto, &any_sums(random, calls, largest)).run(&comms, grouped);
            }
        }
    });
}

#[test]
fn ranks_may_cut_their_groups_anywhere() {
    anywhere(|| {
        let random = &mut SmallRng::seed_from_u64(2);
        let cuts = [[12, 12, 1], [3, 5, 7], [4, 4, 6], [3, 3, 3], [4, 4, 4]];
        for (lengths, saving) in share_of(cuts).into_iter().flat_map(|lengths| [(lengths, "1G"), (lengths, "0")]) {
            let comms = job(3, &crowded(Algorithm::Auto).knobs(format!("fused_saving_bytes={saving}")));
            let mut script = Script::of_cases(&comms, Algorithm::Auto, &any_sums(random, 12, 6));
            together();
            for comm in comms.iter() {
                for steps in script.steps[comm.rank()].chunks_mut(lengths[comm.rank()]) {
                    let mut group = Group::new();
                    steps.iter_mut().for_each(|step| step.join(&mut group, comm).unwrap());
                    group.end().unwrap();
                }
            }
            script.check(&comms);
        }
    });
}

/// New scratch is full of zeroes, which is the stamp of the call after the group.
#[test]
fn a_fused_group_never_skips_the_refreshing_of_lines() {
    anywhere(|| {
        for short_of_wrap in share_of(3u64..8) {
            let comms = job(2, &config().testing_counters_start(short_of_wrap.wrapping_neg()));
            let small = vec![Case::aligned(Call::new(AllReduce, 1)); short_of_wrap as usize - 1];
            let mut bundled = Script::of_cases(&comms, Algorithm::Auto, &small);
            let large = Script::of_cases(&comms, Algorithm::Auto, &[Case::aligned(Call::new(AllReduce, 200))]);
            bundled.issue(&comms, grouped);
            large.run(&comms, grouped);
            bundled.check(&comms);
        }
    });
}

#[test]
fn calls_keep_their_numbers_after_one_and_within_one() {
    anywhere(|| {
        let comms = job(2, &crowded(Algorithm::Auto));
        for buffers in comms.map(|comm| sum_ramps(comm, &[5; 9])).iter() {
            buffers.iter().for_each(|buffer| assert_eq!(buffer.to_vec().unwrap(), ramp_sum(2, 5)));
        }
        let _buffers = comms.map(|comm| sum_ramps(comm, &[5, 5, 5, 6 + comm.rank(), 5]));
        let expected = "call 13: rank 0 gave all_reduce(6 x f32, sum), rank 1 gave all_reduce(7 x f32, sum)";
        errors(&comms).iter().for_each(|error| assert_eq!(error.to_string(), expected));
    });
}

#[test]
fn an_abort_fails_every_call_of_one_that_waits() {
    anywhere(|| {
        let comms = job(2, &crowded(Algorithm::Auto));
        let buffers = comms.on(0, |comm| sum_ramps(comm, &[5; 7]));
        settle();
        comms.on(1, Communicator::abort);
        for buffer in buffers.into_iter().flatten() {
            assert!(matches!(buffer.to_vec(), Err(quoit::Error::Aborted { rank: 1, .. })), "{:?}", buffer.to_vec());
        }
    });
}
