// SPDX-License-Identifier: Apache-2.0
//! Calls of one group that share memory give the right result, or an error on every rank.

use std::ops::Range;

use quoit::{Algorithm, Communicator, DataType, Error, Group, OnFault, Op};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use quoit_tests::*;

/// A call on a range of a caller's input mapping.
#[derive(Clone, Debug)]
enum Act {
    Send(Range<usize>, usize),
    Recv(Range<usize>, usize),
    Sum(Range<usize>),
    Broadcast(Range<usize>, usize),
}

use Act::*;

fn add<'a>(group: &mut Group<'a>, comm: &'a Communicator, caller: &Caller, acts: &[Act]) {
    let at = |range: &Range<usize>| caller.input.address() + 4 * range.start as u64;
    let (member, kind, stream) = (group.on(comm), DataType::F32, caller.stream.raw());
    for act in acts {
        // SAFETY: each test's ranges are within the mapping, which it keeps until the calls have ended.
        unsafe {
            match act {
                Send(range, peer) => member.send_raw(at(range), range.len(), kind, *peer, stream),
                Recv(range, peer) => member.recv_raw(at(range), range.len(), kind, *peer, stream),
                Sum(range) => member.all_reduce_raw(at(range), at(range), range.len(), kind, Op::Sum, stream),
                Broadcast(range, root) => member.broadcast_raw(at(range), at(range), range.len(), kind, *root, stream),
            }
        }
        .unwrap();
    }
}

fn run(comm: &Communicator, caller: &Caller, acts: &[Act]) -> quoit::Result<()> {
    let mut group = Group::new();
    add(&mut group, comm, caller, acts);
    group.end()
}

/// No two elements of any ranks are alike.
fn numbered(rank: usize, count: usize) -> Vec<f32> {
    (0..count).map(|index| (index * 4 + rank) as f32).collect()
}

fn callers(comms: &Job, count: usize) -> Held<Caller> {
    comms.map(|comm| {
        let caller = Caller::new(comm, count);
        caller.input.copy_from(&numbered(comm.rank(), count));
        caller
    })
}

fn pass_on(comm: &Communicator, count: usize) -> [Act; 2] {
    let (rank, ranks) = (comm.rank(), comm.size());
    [Send(0..count, (rank + 1) % ranks), Recv(0..count, (rank + ranks - 1) % ranks)]
}

#[test]
fn a_swap_sends_what_the_buffer_held_before_the_group() {
    sampled(|| {
        for ranks in [1, 2, 3] {
            let comms = job(ranks, &config());
            for count in [8, 20_000, if takes_turns() || is_emulated() { 300_000 } else { 4 << 20 }] {
                let callers = callers(&comms, count);
                // The second is queued behind the first, and each rank has its calls in another order.
                for round in 0..2 {
                    for (comm, caller) in comms.iter().zip(callers.iter()) {
                        let mut acts = pass_on(comm, count);
                        acts.rotate_left((comm.rank() + round) % 2);
                        run(comm, caller, &acts).unwrap();
                    }
                }
                comms.synchronize();
                for rank in comms.ranks() {
                    let expected = numbered((rank + 2 * ranks - 2) % ranks, count);
                    assert!(callers[rank].input.to_vec() == expected, "{count} elements on {ranks} ranks");
                }
            }
        }
    });
}

#[test]
fn sends_and_receives_may_overlap_in_any_way() {
    anywhere(|| {
        const RANKS: usize = 3;
        const COUNT: usize = 100_000;
        let (comms, mut random) = (job(RANKS, &crowded(Algorithm::Auto).scratch(1 << 20)), SmallRng::seed_from_u64(3));
        for _ in share_of(0..24) {
            let callers = callers(&comms, COUNT);
            let (mut acts, mut filled) = (vec![Vec::new(); RANKS], [0; RANKS]);
            let mut expected: Vec<_> = (0..RANKS).map(|rank| numbered(rank, COUNT)).collect();
            for _ in 0..random.random_range(1..12) {
                let [from, to] = [(); 2].map(|()| random.random_range(0..RANKS));
                let most = [10, COUNT / 3][random.random_range(0..2)].min(COUNT - filled[to]);
                let len = random.random_range(0..=most);
                let start = random.random_range(0..=(COUNT - len).min(2 * most));
                let (source, target) = (start..start + len, filled[to]..filled[to] + len);
                expected[to][target.clone()].copy_from_slice(&numbered(from, COUNT)[source.clone()]);
                filled[to] += len;
                acts[from].push(Send(source, to));
                acts[to].push(Recv(target, from));
            }
            comms.ranks().for_each(|rank| run(&comms[rank], &callers[rank], &acts[rank]).unwrap());
            comms.synchronize();
            comms.ranks().for_each(|rank| assert!(callers[rank].input.to_vec() == expected[rank], "{acts:?}"));
        }
    });
}

#[cfg(feature = "cuda")]
#[test]
fn a_swap_can_be_captured() {
    anywhere(|| {
        const COUNT: usize = 300_000;
        let comms = job(2, &config());
        let callers = callers(&comms, COUNT);
        let graphs = comms.map(|comm| {
            let caller = &callers[comm.rank()];
            caller.stream.capture(|| run(comm, caller, &pass_on(comm, COUNT)).unwrap())
        });
        for round in 1..4 {
            graphs.iter().zip(callers.iter()).for_each(|(graph, caller)| graph.replay(&caller.stream));
            callers.iter().for_each(|caller| caller.stream.synchronize());
            comms.ranks().for_each(|rank| assert!(callers[rank].input.to_vec() == numbered((rank + round) % 2, COUNT)));
        }
    });
}

#[test]
fn two_receives_may_share_their_bytes() {
    anywhere(|| {
        let comms = job(3, &config());
        let callers = callers(&comms, 1);
        for rank in comms.ranks() {
            let acts = if rank == 0 { vec![Recv(0..1, 1), Recv(0..1, 2)] } else { vec![Send(0..1, 0)] };
            run(&comms[rank], &callers[rank], &acts).unwrap();
        }
        comms.synchronize();
        comms.on(0, |_| assert!(matches!(callers[0].input.to_vec()[..], [1.0 | 2.0])));
    });
}

#[test]
fn calls_that_are_made_in_the_order_in_which_they_run_may_share_memory() {
    anywhere(|| {
        let comms = job(2, &config());
        let callers = callers(&comms, 8);
        // A broadcast in place leaves the root's buffer as it is, so it is in no conflict with the send before it.
        let acts = [
            [Send(4..6, 1), Broadcast(4..8, 0), Sum(0..2), Send(0..2, 1)],
            [Broadcast(4..8, 0), Sum(0..2), Recv(0..2, 0), Recv(2..4, 0)],
        ];
        comms.ranks().for_each(|rank| run(&comms[rank], &callers[rank], &acts[rank]).unwrap());
        comms.synchronize();
        comms.on(1, |_| assert_eq!(callers[1].input.to_vec(), [16.0, 20.0, 1.0, 9.0, 16.0, 20.0, 24.0, 28.0]));
    });
}

/// Rank 0's group has been refused with `error`, and rank 1 of each job is waiting for it.
#[track_caller]
fn assert_all_hear(error: Option<Error>, jobs: &[&Job], expected: &str) {
    let others = jobs.iter().flat_map(|comms| errors(comms));
    for error in error.into_iter().chain(others) {
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn a_call_that_would_overtake_one_that_shares_its_memory_fails_on_all_ranks() {
    sampled(|| {
        for (message, name) in [(Send(3..5, 1), "send"), (Recv(3..5, 1), "recv")] {
            let comms = job(2, &config().on_fault(OnFault::Continue));
            let callers = callers(&comms, 8);
            comms.on(1, |comm| run(comm, &callers[1], &[Sum(0..4)]).unwrap());
            let error = comms.on(0, |comm| run(comm, &callers[0], &[message, Sum(0..4)]).unwrap_err());
            assert_all_hear(error, &[&comms], &format!("calls 1 ({name}) and 2 (all_reduce) of a group share memory"));
        }
    });
}

#[test]
fn a_swap_between_two_communicators_is_right_or_fails_on_all_ranks() {
    anywhere(|| {
        let [older, newer] = [(); 2].map(|()| job(2, &config().on_fault(OnFault::Continue)));
        // A send of fewer floats would be buffered, and never hear of the fault.
        const HALF: usize = (1 << 18) + 1;
        let callers = callers(&older, 2 * HALF);
        let swap = |rank: usize, [first, second]: [Act; 2]| {
            let mut group = Group::new();
            add(&mut group, &older[rank], &callers[rank], &[first]);
            add(&mut group, &newer[rank], &callers[rank], &[second]);
            group.end()
        };
        older.on(1, |_| swap(1, [Send(0..HALF, 0), Recv(HALF..2 * HALF, 0)]).unwrap());
        let error = older.on(0, |_| swap(0, [Recv(0..HALF, 1), Send(0..HALF, 1)]).unwrap_err());
        assert_all_hear(error, &[&older, &newer], "calls 1 (recv) and 2 (send) of a group share memory");
    });
}

/// Only a stream orders the calls of two communicators, and the CPU device has none.
#[test]
fn two_communicators_may_share_memory_only_on_one_stream() {
    anywhere(|| {
        for is_on_one_stream in [true, false] {
            let [older, newer] = [(); 2].map(|()| job(1, &config().on_fault(OnFault::Continue)));
            older.on(0, |comm| {
                let (caller, other, mut group) = (Caller::new(comm, 4), Stream::new(comm), Group::new());
                let values = caller.input.address();
                let second = if is_on_one_stream { &caller.stream } else { &other };
                for (comm, stream) in [(comm, &caller.stream), (&newer[0], second)] {
                    let triple = Op::PreMulSum(quoit::Scalar::new(3f32));
                    // SAFETY: the mapping holds four elements, and outlives the calls.
                    unsafe { group.on(comm).all_reduce_raw(values, values, 4, DataType::F32, triple, stream.raw()) }
                        .unwrap();
                }
                if ON_GPU && is_on_one_stream {
                    group.end().and_then(|()| newer[0].synchronize()).unwrap();
                    assert_eq!(caller.input.to_vec(), [9.0, 18.0, 27.0, 36.0]);
                } else {
                    assert_refused(group.end(), "nothing orders them");
                }
            });
        }
    });
}

/// Were each call compared with each other, this would pass its time limit.
#[test]
fn forty_thousand_calls_may_share_memory() {
    limited(|| {
        const PAIRS: usize = 20_000;
        let comms = job(2, &config());
        let callers = callers(&comms, PAIRS + 1);
        for rank in comms.ranks() {
            let swap = |start| [Send(start..start + 2, 1 - rank), Recv(start..start + 2, 1 - rank)];
            run(&comms[rank], &callers[rank], &(0..PAIRS).flat_map(swap).collect::<Vec<_>>()).unwrap();
        }
        comms.synchronize();
        comms.ranks().for_each(|rank| assert!(callers[rank].input.to_vec() == numbered(1 - rank, PAIRS + 1)));
    });
}

#[test]
fn two_threads_may_swap_on_one_communicator() {
    limited(|| {
        let comm = alone(&config());
        let swap_with_self = |first: f32| {
            let (caller, values) = (Caller::new(&comm, 64), vec![first; 64]);
            caller.input.copy_from(&values);
            (0..2000).for_each(|_| run(&comm, &caller, &pass_on(&comm, 64)).unwrap());
            comm.synchronize().unwrap();
            assert_eq!(caller.input.to_vec(), values);
        };
        std::thread::scope(|scope| [1.0, 2.0].map(|first| scope.spawn(move || swap_with_self(first))).len());
    });
}
