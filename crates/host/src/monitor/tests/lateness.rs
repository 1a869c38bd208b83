// SPDX-License-Identifier: Apache-2.0
//! Waits that last: those that are spoken of, and those that go through other communicators.

use std::time::Duration;

use quoit_kernels::abi::{Collective, Commands};

use crate::Error;
use crate::base::call::Summary;
use crate::monitor::cycle::Place;
use crate::monitor::deadlock::Blocker;
use crate::monitor::events::Event;
use crate::monitor::refusals::Refused;
use crate::monitor::simulation::{Job, LIMITS};
use crate::monitor::stall::Stalled;
use crate::monitor::timers::Limits;

const HEARTBEAT: Duration = Duration::from_secs(10);
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

/// As libnccl makes it: with no deadline, and waiting for a paused rank.
fn patient(hosts: &[u64], seed: u64, name: u32) -> Job {
    let mut job =
        Job::with(hosts, seed, HEARTBEAT, Limits { timeout: Duration::MAX, hold_timeout: None, ..LIMITS }, name);
    job.network.allow_pauses();
    job
}

#[test]
fn each_waiting_rank_says_once_who_is_late_and_who_is_paused() {
    for seed in 0..10 {
        let mut job = patient(&[0, 0, 1, 1, 2, 3], seed, 1);
        job.stop(5);
        for rank in 0..4 {
            job.handle(rank, Event::Refused(Refused::Call, "its send was refused".into()));
        }
        [0, 1, 3].into_iter().for_each(|rank| job.call(rank, 1));
        job.run_for(30 * SECOND);
        assert!(job.ranks.iter().all(|rank| rank.stall_warnings.is_empty()));
        job.run_for(2 * MINUTE);
        for rank in [0, 1, 3] {
            let [warning] = &job.ranks[rank].stall_warnings[..] else { panic!("{:?}", job.ranks[rank].stall_warnings) };
            assert_eq!((&warning.waiter, &warning.missing[..]), (&Stalled::Collective(1), &[2, 4, 5][..]));
            assert_eq!(
                warning.last_calls,
                ["none (then its send was refused)", "none", "unknown, as its process is paused"]
            );
        }

        job.wake(5);
        [2, 4, 5].into_iter().for_each(|rank| job.call(rank, 1));
        job.run_for(SECOND);
        assert!(job.ranks.iter().all(|rank| rank.kernels.finished == 1 && !rank.monitor.has_fault()));
    }
}

#[test]
fn a_call_that_all_ranks_had_refused_makes_no_late_rank_a_fault() {
    for (refusers, is_fault) in [(&[1][..], true), (&[0, 1], false)] {
        let mut job = patient(&[0, 1], 0, 1);
        for &rank in refusers {
            job.handle(rank, Event::Refused(Refused::Call, "its barrier was refused".into()));
        }
        job.call(0, 1);
        job.run_for(4 * SECOND);
        assert!(job.error(0).is_none());
        job.run_for(3 * SECOND);
        let expected = Error::Refused { rank: 1, call: 1, reason: "its barrier was refused".into() };
        assert_eq!(job.error(0), is_fault.then_some(&expected));
    }
}

/// Each rank has begun a call on the job that `first` gives, and has one on the other queued behind it.
fn in_two_orders(seed: u64, size: usize, first: impl Fn(usize) -> Option<usize>) -> [Job; 2] {
    let hosts = Vec::from_iter((0..size as u64).map(|rank| rank * (seed % 3) / 2));
    let mut jobs = [1, 2].map(|name| patient(&hosts, seed, name));
    for (rank, first) in (0..size).filter_map(|rank| Some((rank, first(rank)?))) {
        jobs[first].call(rank, 1);
        jobs[first].settle();
        let wait = jobs[first].ranks[rank].kernels.wait_id().unwrap();
        jobs[1 - first].ranks[rank].blocker = Some(Blocker { place: Place { job: 1 + first as u32, rank }, wait });
    }
    for _ in 0..300 {
        for own in [0, 1] {
            jobs[own].run_for(SECOND / 100);
            for (blocker, probe) in std::mem::take(&mut jobs[own].handed) {
                jobs[1 - own].handle(blocker.place.rank, Event::Handed(blocker.wait, probe));
            }
        }
    }
    jobs
}

#[test]
fn two_communicators_in_opposite_orders_are_a_deadlock() {
    let [job, _] = in_two_orders(0, 2, Some);
    let waits = "rank 0 waits in the collective for rank 1, which is queued behind rank 1 of communicator 2, \
                 which waits in the collective for rank 0, which is queued behind rank 0 of this communicator";
    assert_eq!(job.error(1).unwrap().to_string(), format!("call 1: deadlock: {waits}"));

    for seed in 0..30 {
        let size = 2 + seed as usize % 7;
        let mut orders =
            Vec::from_iter((0..size).map(|rank| if rank < 2 { rank } else { (seed as usize >> (rank % 4)) % 2 }));
        fastrand::Rng::with_seed(seed).shuffle(&mut orders);
        let jobs = in_two_orders(seed, size, |rank| Some(orders[rank]));
        let has_failed = |job: &Job| (0..size).all(|rank| matches!(job.error(rank), Some(Error::Deadlock { .. })));
        assert!(jobs.iter().any(has_failed), "seed {seed}");
    }
}

#[test]
fn a_launch_behind_one_whose_peer_is_only_late_is_none() {
    let jobs = in_two_orders(0, 3, |rank| (rank < 2).then_some(0));
    assert!(jobs.iter().flat_map(|job| &job.ranks).all(|rank| !rank.monitor.has_fault()));
}

#[test]
fn a_caller_does_not_wait_for_an_aborted_launch_that_is_behind_another() {
    let [_, mut job] = in_two_orders(0, 3, |rank| (rank < 2).then_some(0));
    job.handle(0, Event::Abort);
    job.handle(0, Event::CallerWaits);
    job.run_for(SECOND / 100);
    assert!(job.ranks[0].monitor.is_drain_overdue());
}

#[test]
fn a_caller_who_has_been_given_the_error_has_half_an_hour_to_act() {
    let mut job = patient(&[0, 0], 0, 1);
    job.call(0, 1);
    job.call(1, 2);
    job.run_for(MINUTE / 2);
    job.handle(0, Event::CallerInformed);
    let traps = |job: &Job| [0, 1].map(|rank| job.ranks[rank].commands & Commands::END_HOLD != 0);
    job.run_for(30 * MINUTE - SECOND);
    assert_eq!(traps(&job), [false, true]);
    job.run_for(2 * SECOND);
    assert_eq!(traps(&job), [true, true]);
}

#[test]
fn a_receive_with_no_timeout_outlasts_the_deadline_the_warning_and_a_refusal() {
    for hosts in [[0, 0], [0, 1]] {
        let mut job = Job::new(&hosts, 0, HEARTBEAT);
        job.ranks[1].kernels.last = Summary((Collective::Messages as u64 + 1) << 7).as_marker();
        job.exchange(1, &[(0, 1)]);
        job.handle(1, Event::CallerWaits);
        job.handle(0, Event::Refused(Refused::Call, "its send was refused".into()));
        job.run_for(5 * MINUTE);
        assert!(job.is_busy(1) && job.ranks[1].stall_warnings.is_empty());
        assert!(job.ranks.iter().all(|rank| rank.commands == 0 && !rank.monitor.has_fault()));
    }
}

#[test]
fn a_caller_counts_as_waiting_only_while_it_goes_on_polling() {
    for (polls, is_stopped) in [(20, false), (70, true)] {
        let mut job = Job::new(&[0], 0, HEARTBEAT);
        for _ in 0..polls {
            job.handle(0, Event::CallerPolls);
            job.run_for(SECOND / 2);
        }
        job.run_for(5 * MINUTE);
        assert_eq!(matches!(job.ranks[0].monitor.own_error(), Some(Error::Timeout { .. })), is_stopped);
    }
}
