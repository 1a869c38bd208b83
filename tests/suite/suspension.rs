// SPDX-License-Identifier: Apache-2.0
//! Suspending and resuming.

use quoit::{Communicator, DataType, Error, Group, Op, Purpose, Result, ShareableMemory, WindowOrdering};
use quoit_tests::script::{Script, ungrouped};
use quoit_tests::*;

use crate::windows::ramps;

const COUNT: usize = 300_000;

fn on_all(comms: &Job, step: fn(&Communicator) -> Result<()>) {
    at_once(comms, |comm| step(comm).unwrap());
}

#[test]
fn every_schedule_goes_on_after_a_suspension() {
    anywhere(|| {
        for algorithm in share_of(SCHEDULES) {
            // Suspensions fall on both sides of the stamp that zeroes would bear.
            let comms = job(3, &crowded(algorithm).testing_counters_start(5u64.wrapping_neg()));
            for _ in 0..3 {
                [100, 30_000].into_iter().for_each(|count| assert_sums(&comms, count));
                let mut script = Script::new(&comms, algorithm, 0);
                [10, 100_000].into_iter().for_each(|count| script.add_message(&comms, (0, 2), DataType::U8, count));
                script.run(&comms, ungrouped);
                on_all(&comms, Communicator::suspend);
                on_all(&comms, Communicator::resume);
            }
        }
    });
}

#[test]
fn windows_keep_their_contents_and_addresses() {
    sampled(|| {
        let comms = job(3, &config());
        let (mut windows, mut half_dropped) = (ramps(&comms, COUNT), ramps(&comms, 10));
        drop(half_dropped.take(1));
        at_once(comms.iter().zip(windows.iter_mut()), |(comm, window)| {
            let memory = ShareableMemory::new(comm.device(), 4 * COUNT).unwrap();
            // SAFETY: the ranks meet before any drops its memory, and nothing else uses that.
            let mut registered =
                unsafe { comm.register_window(memory.address(), COUNT, WindowOrdering::Strict) }.unwrap();
            let addresses = Vec::from_iter((0..3).map(|rank| window.address_on(rank)));
            // It is still queued.
            comm.all_reduce_in_place(&mut *window, Op::Sum).unwrap();
            comm.suspend().and_then(|()| comm.resume()).unwrap();
            assert_eq!(Vec::from_iter((0..3).map(|rank| window.address_on(rank))), addresses);
            comm.all_reduce(&*window, &mut registered, Op::Max).unwrap();
            assert!(registered.to_vec().unwrap() == ramp_sum(3, COUNT));
            drop(registered);
            comm.bootstrap().barrier().unwrap();
        });
        assert!(half_dropped.ranks().all(|rank| half_dropped[rank].to_vec() == Ok(ramp(rank, 10))));
    });
}

#[test]
fn a_suspended_rank_refuses_work_and_is_unharmed() {
    anywhere(|| {
        let comms = job(2, &config());
        let mut windows = ramps(&comms, 100);
        at_once(comms.iter().zip(windows.iter_mut()), |(comm, window)| {
            let (before, stream) = (comm.memory_stats(), Stream::new(comm));
            let scratch = if lacks_peer_access() { before.on_host() } else { before.of(Purpose::Scratch) };
            assert!(scratch > 20 << 20 && before.of(Purpose::Windows) >= 400);
            assert_eq!([before.held(), before.releasable()], [before.total(); 2]);
            assert_refused(comm.resume(), "it is not suspended");
            comm.suspend().unwrap();
            assert_refused(comm.suspend(), "it is suspended already");
            let stats = comm.memory_stats();
            assert_eq!((stats.is_suspended(), stats.held(), stats.total()), (true, 0, before.total()));
            assert!(stats.on_host() >= before.on_host() + 400);

            let (mut group, at) = (Group::new(), window.address());
            group.on(comm).barrier().unwrap();
            // SAFETY: it is refused.
            let raw = unsafe { comm.all_reduce_raw(at, at, 1, DataType::F32, Op::Sum, stream.raw()) };
            let (read, made) = (window.to_vec().map(drop), comm.window::<u8>(1).map(drop));
            for refusal in [comm.barrier(), group.end(), raw, read, window.copy_from(&[0.0; 100]), made] {
                assert!(matches!(refusal, Err(Error::Suspended { rank, .. }) if rank == comm.rank()), "{refusal:?}");
            }
            comm.resume().unwrap();
            assert_eq!((comm.memory_stats(), window.to_vec()), (before, Ok(ramp(comm.rank(), 100))));
        });
        assert_sums(&comms, 100);
    });
}

#[test]
fn a_resume_that_fails_can_be_tried_again() {
    sampled(|| {
        let comms = job(3, &config().testing_failing_resumes(1, 2));
        let mut windows = ramps(&comms, COUNT);
        at_once(comms.iter().zip(windows.iter_mut()), |(comm, window)| {
            comm.suspend().unwrap();
            for _ in 0..2 {
                assert_refused(
                    comm.resume(),
                    if comm.rank() == 1 { "out of memory" } else { "rank 1 could not resume" },
                );
                assert!(matches!(comm.barrier(), Err(Error::Suspended { .. })));
            }
            comm.resume().unwrap();
            comm.all_reduce_in_place(&mut *window, Op::Sum).unwrap();
            assert!(window.to_vec().unwrap() == ramp_sum(3, COUNT));
        });
    });
}

#[test]
fn ranks_that_take_different_steps_or_leave_end_the_wait() {
    anywhere(|| {
        let mut comms = job(2, &config());
        at_once(&comms, |comm| {
            let outcome = if comm.rank() == 0 { comm.suspend() } else { comm.window::<u8>(1).map(drop) };
            assert_refused(outcome, ["and rank 1 to make a window", "and rank 0 to suspend"][comm.rank()]);
        });
        assert_sums(&comms, 100);
        on_all(&comms, Communicator::suspend);
        comms.dismiss(1);
        comms.iter().for_each(|comm| assert_refused(comm.resume(), "rank 1 is gone"));
    });
}

#[test]
fn windows_can_be_read_if_a_rank_leaves_during_a_suspension() {
    anywhere(|| {
        let mut comms = job(2, &config());
        let windows = ramps(&comms, COUNT);
        on_all(&comms, Communicator::suspend);
        comms.dismiss(1);
        comms.on(0, |comm| {
            assert_refused(comm.resume(), "rank 1 is gone");
            assert!(windows[0].to_vec().unwrap() == ramp(0, COUNT));
            assert!(windows[0].slice(1001..200_000).unwrap().to_vec().unwrap() == ramp(0, COUNT)[1001..200_000]);
        });
    });
}

#[cfg(feature = "cuda")]
#[test]
fn graphs_run_after_a_suspension_and_fail_during_one() {
    anywhere(|| {
        let comms = job(2, &config().on_fault(quoit::OnFault::Continue));
        let (windows, callers) = (ramps(&comms, COUNT), Caller::for_each(&comms, 100));
        let capture = |comm: &Communicator| {
            let (caller, at) = (&callers[comm.rank()], windows[comm.rank()].address());
            // SAFETY: the window outlives the replays.
            let sum = || unsafe { comm.all_reduce_raw(at, at, COUNT, DataType::F32, Op::Sum, caller.stream.raw()) };
            [caller.stream.capture(|| caller.sum(comm).unwrap()), caller.stream.capture(|| sum().unwrap())]
        };
        let graphs = comms.map(capture);
        let replay = |which: usize| {
            comms.ranks().for_each(|rank| graphs[rank][which].replay(&callers[rank].stream));
            callers.iter().for_each(|caller| caller.stream.synchronize());
        };
        on_all(&comms, Communicator::suspend);
        on_all(&comms, Communicator::resume);
        (0..2).for_each(replay);
        assert!(callers.iter().all(|caller| caller.holds(&ramp_sum(2, 100))));
        assert!(windows.iter().all(|window| window.to_vec().unwrap() == ramp_sum(2, COUNT)));

        on_all(&comms, Communicator::suspend);
        replay(0);
        comms.iter().for_each(|comm| assert!(matches!(comm.check(), Err(Error::Suspended { .. }))));
    });
}
