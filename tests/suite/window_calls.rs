// SPDX-License-Identifier: Apache-2.0
//! Collectives on windows, which peers use directly even from other processes.

use quoit::{Algorithm, Check, Communicator, Config, DataType, Error, Op, Window};
use quoit_tests::call::Collective::{self, *};
use quoit_tests::call::{COLLECTIVES, Call};
use quoit_tests::*;

use crate::windows::ramps;

const COUNT: usize = 70_001;

/// Threads that pose as processes, on hosts named by their letters.
fn apart(hosts: &str, config: Config) -> Job {
    posing(hosts, |_| config.clone().testing_own_process().interface("lo"))
}

/// Runs each collective out of place and in place, with each rank at an offset of its own.
fn assert_collectives(comms: &Job, collectives: impl IntoIterator<Item = Collective>) {
    assert_forms(comms, collectives, &[false, true]);
}

/// The same, where `forms` says whether it is in place each time.
fn assert_forms(comms: &Job, collectives: impl IntoIterator<Item = Collective>, forms: &[bool]) {
    let (ranks, len) = (comms.size(), comms.size() * COUNT + 8);
    let (mut inputs, mut outputs) = (ramps(comms, len), ramps(comms, len));
    for collective in collectives.into_iter().filter(|&collective| collective != Barrier) {
        let call = Call { root: 1, ..Call::new(collective, COUNT) };
        for &in_place in forms.iter().filter(|&&in_place| !in_place || collective.works_in_place()) {
            // Where a buffer of so many elements is within the longer one, in place.
            let within = |rank: usize, own: usize, other: usize| {
                let start = rank + if in_place && 0 < own && own < other { call.part(rank).start } else { 0 };
                start..start + own
            };
            for rank in comms.ranks() {
                let ((reads, writes), mut values) = (call.lengths(rank, ranks), vec![-1.0; len]);
                outputs[rank].copy_from(&values).unwrap();
                values[within(rank, reads, writes)].copy_from_slice(&ramp(rank, reads));
                let holders = if in_place { &mut outputs } else { &mut inputs };
                holders[rank].copy_from(&values).unwrap();
            }
            for (comm, rank) in comms.iter().zip(comms.ranks()) {
                let (reads, writes) = call.lengths(rank, ranks);
                let input = (!in_place).then(|| inputs[rank].slice(rank..rank + reads).unwrap());
                let output = outputs[rank].slice_mut(rank..rank + if in_place { reads.max(writes) } else { writes });
                call.issue(comm, (input, output.unwrap()), Op::Sum).unwrap();
            }
            let expected = call.ramp_outputs(ranks, 0);
            for rank in comms.ranks() {
                let ((reads, writes), values) = (call.lengths(rank, ranks), outputs[rank].to_vec().unwrap());
                assert!(values[within(rank, writes, reads)] == expected[rank], "{call}, in place: {in_place}");
                let end = rank + if in_place { reads.max(writes) } else { writes };
                assert!(values[..rank].iter().chain(&values[end..]).all(|&value| value == -1.0), "{call}");
            }
        }
    }
    comms.synchronize();
}

fn has_staged(comms: &Job) -> bool {
    comms.iter().any(|comm| comm.testing_has_staged().unwrap())
}

#[test]
fn every_collective_is_direct_on_windows() {
    sampled(|| {
        let comms = job(3, &crowded(Algorithm::Auto));
        assert_collectives(&comms, share_of(COLLECTIVES));
    });
    limited(|| {
        let comms = apart("aaa", crowded(Algorithm::Direct));
        assert_collectives(&comms, COLLECTIVES.into_iter().filter(|&collective| collective != AllToAll));
        assert_forms(&comms, [AllToAll], &[false]);
        assert!(!has_staged(&comms));
        // In place it reads from a copy, which is in no window.
        assert_forms(&comms, [AllToAll], &[true]);
    });
}

#[test]
fn hosts_are_hybrid_on_windows_unless_that_is_turned_off() {
    limited(|| {
        for (hosts, algorithm) in
            [("aabb", Algorithm::Auto), ("abaab", Algorithm::Hierarchical), ("aabcc", Algorithm::Auto)]
        {
            let comms = apart(hosts, crowded(algorithm));
            assert_collectives(
                &comms,
                [ReduceScatter, AllGather, AllReduce, Broadcast, Reduce, AllGatherV, ReduceScatterV],
            );
            assert!(!has_staged(&comms), "{hosts}");
        }
        let comms = posing("aabb", |rank| crowded(Algorithm::Auto).hybrid(rank != 3).interface("lo"));
        assert_collectives(&comms, [ReduceScatter]);
        assert_eq!(*comms.map(|comm| comm.testing_has_staged().unwrap()), [false, false, true, true]);
    });
}

#[test]
fn ranks_may_give_different_windows_or_none_and_drop_the_rest() {
    limited(|| {
        for uses_a_buffer in [false, true] {
            let comms = apart("aaa", config());
            let (mut first, mut second) = (ramps(&comms, 4 * COUNT), ramps(&comms, 4 * COUNT));
            drop((first.take(2), second.take(0)));
            let mut buffer = comms[2].buffer_from(&ramp(2, 4 * COUNT)).unwrap();
            let last = if uses_a_buffer { (&mut buffer).into() } else { second[2].slice_mut(..).unwrap() };
            comms[2].all_reduce_in_place(last, Op::Sum).unwrap();
            (0..2).for_each(|rank| comms[rank].all_reduce_in_place(&mut first[rank], Op::Sum).unwrap());
            let last = if uses_a_buffer { buffer.to_vec() } else { second[2].to_vec() };
            for sum in [first[0].to_vec(), first[1].to_vec(), last] {
                assert!(sum.unwrap() == ramp_sum(3, 4 * COUNT));
            }
        }
    });
}

#[test]
fn raw_calls_know_addresses_in_windows() {
    limited(|| {
        let comms = apart("aa", config().algorithm(Algorithm::Direct));
        let (windows, streams) = (ramps(&comms, COUNT), comms.map(Stream::new));
        for (comm, rank) in comms.iter().zip(0..) {
            let at = windows[rank].address() + 4 * 251;
            // SAFETY: the range is in the window, which outlives the call.
            unsafe { comm.all_reduce_raw(at, at, COUNT - 251, DataType::F32, Op::Sum, streams[rank].raw()) }.unwrap();
        }
        comms.synchronize();
        assert!(windows.iter().all(|window| window.to_vec().unwrap()[251..] == ramp_sum(2, COUNT - 251)));
        assert!(!has_staged(&comms));
    });
}

#[test]
fn a_call_on_windows_is_aborted_and_leaves_them_unfit_to_write() {
    sampled(|| {
        let comms = job(3, &config());
        let (mut inputs, mut outputs) = (ramps(&comms, 10 * COUNT), ramps(&comms, 10 * COUNT));
        for comm in &comms[..2] {
            comm.all_reduce(&inputs[comm.rank()], &mut outputs[comm.rank()], Op::Sum).unwrap();
        }
        comms.on(2, Communicator::abort);
        for rank in comms[..2].iter().map(Communicator::rank) {
            let values = ramp(rank, 10 * COUNT);
            for error in
                [outputs[rank].to_vec().map(drop), outputs[rank].copy_from(&values), inputs[rank].copy_from(&values)]
            {
                assert!(matches!(error, Err(Error::Aborted { rank: 2, .. })), "{error:?}");
            }
            assert!(inputs[rank].to_vec().unwrap() == values);
        }
    });
}

fn assert_mismatch(issue: impl Fn(&Communicator, &mut [Window<f32>; 2]), sides: &str) {
    let comms = job(3, &config().check(Check::Debug));
    let (mut first, mut second) = (ramps(&comms, 100), ramps(&comms, 100));
    let mut windows = comms.map(|comm| [&mut first, &mut second].map(|held| held.take(comm.rank()).unwrap()));
    // In place, each rank's input has an offset of its own.
    comms.iter().for_each(|comm| comm.all_gather_in_place(windows[comm.rank()][0].slice_mut(..99).unwrap()).unwrap());
    comms.synchronize();
    comms.iter().for_each(|comm| issue(comm, &mut windows[comm.rank()]));
    errors(&comms).iter().for_each(|error| assert_eq!(error.to_string(), format!("call 2: {sides}")));
}

#[test]
fn the_debug_check_shows_ranks_that_differ_in_window_or_offset() {
    sampled(|| {
        let sum = |comm: &Communicator, window: &mut Window<f32>, start: usize| {
            comm.reduce_in_place(window.slice_mut(start..start + 10).unwrap(), Op::Sum, 0).unwrap();
        };
        let gave = "gave reduce(10 x f32, sum, root 0)";
        let sides = |odd: &str| format!("rank 1 {gave} {odd}, ranks 0, 2 {gave} with the input at byte 0 of window 1");
        let odd = |comm: &Communicator| usize::from(comm.rank() == 1);
        assert_mismatch(
            |comm, windows| sum(comm, &mut windows[0], odd(comm)),
            &sides("with the input at byte 4 of window 1"),
        );
        assert_mismatch(
            |comm, windows| sum(comm, &mut windows[odd(comm)], 0),
            &sides("with the input at byte 0 of window 2"),
        );
        let on_a_buffer = |comm: &Communicator, windows: &mut [Window<f32>; 2]| match comm.rank() {
            1 => comm.reduce_in_place(&mut comm.buffer::<f32>(10).unwrap(), Op::Sum, 0).unwrap(),
            _ => sum(comm, &mut windows[0], 0),
        };
        assert_mismatch(on_a_buffer, &sides("on no window"));
    });
}

#[test]
fn the_debug_check_refuses_bad_pointers_and_bounds() {
    limited(|| {
        let comm = alone(&config().check(Check::Debug));
        let (window, caller) = (comm.window::<f32>(100).unwrap(), Caller::new(&comm, 1 << 19));
        // SAFETY: each of these calls is refused.
        let sum =
            |at, count| unsafe { comm.all_reduce_raw(at, at, count, DataType::F32, Op::Sum, caller.stream.raw()) };
        assert_refused(
            sum(window.address() + 4, 100),
            "400 bytes from byte 4 run past the end of window 1, which has 400",
        );
        assert_refused(sum(caller.input.address(), 1 << 40), &format!("of {} bytes", 4u64 << 40));
        caller.sum(&comm).unwrap();
        caller.stream.finish(&comm);
        caller.output.unmap();
        assert_refused(caller.sum(&comm), &format!("{:#x}", caller.output.address()));
        assert_eq!(comm.synchronize(), Ok(()));
    });
}
