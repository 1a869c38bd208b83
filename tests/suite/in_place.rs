// SPDX-License-Identifier: Apache-2.0
//! Raw calls whose output begins where their input does, and so replaces what other ranks still need.

use quoit::{Algorithm, Communicator, Group};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use quoit_tests::call::Call;
use quoit_tests::call::Collective::{self, *};
use quoit_tests::*;

const KINDS: [Collective; 4] = [AllToAll, ReduceScatter, ReduceScatterV, AllReduce];

/// Calls of which each takes its input from where the one before left its result.
struct Sequence {
    /// Each with the ranks that are in place, one bit each. The others write to their other mapping.
    calls: Vec<(Call, u32)>,
    ranks: usize,
}

impl Sequence {
    fn random(random: &mut SmallRng, ranks: usize, most: usize) -> Sequence {
        let call = |_| {
            let (collective, count) = (KINDS[random.random_range(0..4)], random.random_range(0..=most));
            let in_place = if random.random() { u32::MAX } else { random.random() };
            (Call { root: random.random_range(0..5), ..Call::new(collective, count) }, in_place)
        };
        Sequence { calls: (0..5).map(call).collect(), ranks }
    }

    /// Each call, and which of its two mappings `rank` reads and writes.
    fn steps(&self, rank: usize) -> impl Iterator<Item = (Call, usize, usize)> {
        self.calls.iter().scan(0, move |side, &(call, in_place)| {
            let from = *side;
            *side ^= usize::from(in_place >> rank & 1 == 0);
            Some((call, from, *side))
        })
    }

    fn issue(&self, comm: &Communicator, caller: &Caller, is_grouped: bool) {
        let (sides, mut group) = ([caller.input.address(), caller.output.address()], Group::new());
        for (call, from, to) in self.steps(comm.rank()) {
            // SAFETY: each mapping has room for all parts, and the tests keep them until the calls have ended.
            unsafe {
                match is_grouped {
                    true => call.join_at(&mut group, comm, (sides[from], sides[to]), caller),
                    false => call.issue_at(comm, sides[from], sides[to], caller),
                }
            }
            .unwrap();
        }
        group.end().unwrap();
    }

    /// What each rank's mappings hold after it, if they held `contents`.
    fn apply(&self, contents: &mut [[Vec<f32>; 2]]) {
        let steps = Vec::from_iter((0..self.ranks).map(|rank| Vec::from_iter(self.steps(rank))));
        for (index, (call, _)) in self.calls.iter().enumerate() {
            let input = |rank: usize| contents[rank][steps[rank][index].1][..call.lengths(rank, self.ranks).0].to_vec();
            let outputs = reference::outputs(call, &Vec::from_iter((0..self.ranks).map(input)), &[]);
            for (rank, output) in outputs.iter().enumerate() {
                contents[rank][steps[rank][index].2][..output.len()].copy_from_slice(output);
            }
        }
    }

    /// Fills the mappings with numbers whose sums are exact in any order, does `run`, and checks all of both.
    fn assert_run(&self, comms: &Job, callers: &Held<Caller>, len: usize, shift: usize, run: impl FnOnce()) {
        let start = |rank: usize| [ramp(7 * rank + shift, len), ramp(rank + 1, len)];
        let mut contents = Vec::from_iter((0..self.ranks).map(start));
        for rank in comms.ranks() {
            callers[rank].input.copy_from(&contents[rank][0]);
            callers[rank].output.copy_from(&contents[rank][1]);
        }
        together();
        run();
        comms.synchronize();
        self.apply(&mut contents);
        for rank in comms.ranks() {
            let got = [callers[rank].input.to_vec(), callers[rank].output.to_vec()];
            assert!(got == contents[rank], "rank {rank} of {}: {:?}", self.ranks, self.calls);
        }
    }
}

fn assert_sequences(comms: &Job, random: &mut SmallRng) {
    for most in [3, 300, 30_000] {
        let (ranks, len) = (comms.size(), comms.size() * most);
        let (sequence, callers) = (Sequence::random(random, ranks, most), Caller::for_each(comms, len));
        let grouped: u32 = random.random();
        let issue = |comm: &Communicator| sequence.issue(comm, &callers[comm.rank()], grouped >> comm.rank() & 1 == 1);
        sequence.assert_run(comms, &callers, len, 0, || comms.iter().for_each(issue));
    }
}

#[test]
fn any_ranks_may_be_in_place_on_every_schedule_in_groups_or_not() {
    anywhere(|| {
        for algorithm in share_of(SCHEDULES.into_iter().chain([Algorithm::Auto])) {
            let random = &mut SmallRng::seed_from_u64(algorithm as u64);
            for ranks in [1, random.random_range(2..=4)] {
                assert_sequences(&job(ranks, &config().algorithm(algorithm).scratch(1 << 20)), random);
            }
        }
    });
}

#[test]
fn any_ranks_may_be_in_place_across_hosts() {
    limited(|| {
        let random = &mut SmallRng::seed_from_u64(1);
        for hosts in ["ab", "aabb", "aba"] {
            assert_sequences(&posing(hosts, |_| config().interface("lo")), random);
        }
    });
}

#[cfg(feature = "cuda")]
#[test]
fn calls_in_place_replay_among_eager_ones() {
    anywhere(|| {
        let (comms, random) = (job(3, &config()), &mut SmallRng::seed_from_u64(2));
        for most in [300, 1 << 20] {
            let (sequence, callers) = (Sequence::random(random, 3, most), Caller::for_each(&comms, 3 * most));
            let issue = |rank: usize| sequence.issue(&comms[rank], &callers[rank], rank == 1);
            let graphs = comms.map(|comm| callers[comm.rank()].stream.capture(|| issue(comm.rank())));
            for round in 0..4 {
                sequence.assert_run(&comms, &callers, 3 * most, round, || {
                    for rank in comms.ranks() {
                        if rank == round { issue(rank) } else { graphs[rank].replay(&callers[rank].stream) }
                    }
                    callers.iter().for_each(|caller| caller.stream.synchronize());
                });
            }
        }
    });
}
