// SPDX-License-Identifier: Apache-2.0
//! However a process goes, the others name it and carry on, and keep the calls that it had finished.

use std::time::Duration;

use quoit::{Error, Op};
use quoit_tests::*;
use rustix::event::{PollFd, PollFlags, poll};

use crate::survivors::*;

/// Until one is left.
fn kill_rank_0_again_and_again(size: usize) {
    let comms = job(size, &patient());
    let mut child = None;
    for size in (2..=size).rev() {
        let comm = child.as_ref().unwrap_or(own(&comms));
        if comm.rank() == 0 {
            die_soon();
            panic!("{}", sum_until_it_fails(comm));
        }
        let error = sum_until_it_fails(comm);
        assert_lost(&error, &[0]);
        assert!(all_alike(&[&error]), "{error:?}");
        let next = carry_on(comm, &Vec::from_iter(1..size));
        let completed = gather([comm.last_completed_call().to_string()]);
        let least = completed.iter().map(|call| call.parse().unwrap()).min();
        assert_eq!(Some(next.lineage().unwrap().last_completed_call()), least);
        child = Some(next);
    }
}

#[test]
fn a_rank_that_is_killed_amid_calls_is_named_and_left_out() {
    Layout::processes("aaa").run(|| kill_rank_0_again_and_again(3));
    Layout::processes("abab").run(|| kill_rank_0_again_and_again(4));
    Layout::processes("aaa").without_peer_access().run(|| kill_rank_0_again_and_again(3));
}

#[test]
fn a_death_is_no_error_until_a_call_needs_the_rank() {
    Layout::processes("aaa").run(|| {
        let comms = job(3, &patient());
        assert_sums(&comms, COUNT);
        comms.on(1, |_| die());
        settle();
        assert_eq!(own(&comms).check(), Ok(()));
        let child = carry_on(own(&comms), &[0, 2]);
        assert_eq!(child.lineage().unwrap().last_completed_call(), 1);
    });
}

fn kill_two_at_once() {
    let comms = job(4, &patient());
    assert_sums(&comms, COUNT);
    together();
    if comms.holds(0) || comms.holds(2) {
        die();
    }
    assert_lost(&sum_until_it_fails(own(&comms)), &[0, 2]);
    carry_on(own(&comms), &[1, 3]);
}

#[test]
fn two_that_die_at_once_are_both_left_out() {
    Layout::processes("aaaa").run(kill_two_at_once);
    if !ON_GPU {
        Layout::processes("aabb").run(kill_two_at_once);
        Layout::processes("abcd").run(kill_two_at_once);
    }
}

/// Rank 5 has no connection to ranks 0 and 2, and still sees that they are dead.
#[cfg(not(feature = "cuda"))]
#[test]
fn one_survivor_of_eight_on_a_host_goes_on() {
    Layout::processes("aaaaaaaa").run(|| {
        let comms = job(8, &patient());
        if !comms.holds(5) {
            die();
        }
        assert_eq!(carry_on(own(&comms), &[5]).size(), 1);
        assert_eq!(own(&comms).shrink(&[0, 1, 2, 3, 4, 6, 7]).unwrap().size(), 1);
    });
}

/// The child, like a data loader, holds a copy of every descriptor. It lives until the test's process hangs up.
fn fork_a_sleeper() {
    // SAFETY: the child makes only system calls, and standard input is open.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0);
        if child == 0 {
            let input = std::os::fd::BorrowedFd::borrow_raw(0);
            while poll(&mut [PollFd::new(&input, PollFlags::RDHUP)], None).is_err() {}
            libc::_exit(0);
        }
    }
}

fn kill_a_parent(heartbeat_timeout: Duration) {
    let comms = job(3, &patient().heartbeat_timeout(heartbeat_timeout));
    assert_sums(&comms, COUNT);
    comms.on(0, |_| {
        fork_a_sleeper();
        die()
    });
    let error = sum_until_it_fails(own(&comms));
    assert_lost(&error, &[0]);
    assert!(all_alike(&[&error]), "{error:?}");
    carry_on(own(&comms), &[1, 2]);
}

#[test]
fn a_forked_child_that_holds_the_sockets_hides_no_death() {
    // A neighbour sees the process end, and needs no heartbeats.
    Layout::processes("aaa").run(|| kill_a_parent(Duration::MAX));
    if !ON_GPU {
        Layout::processes("aab").run(|| kill_a_parent(Duration::MAX));
        Layout::processes("abb").run(|| kill_a_parent(Duration::from_secs(2)));
    }
}

/// Rank 0 is stopped for a second in a call, which the others finish if they can, and then leave in four ways.
fn leave_a_delayed_peer(count: usize) {
    let (mut comms, processes) = (job(5, &patient()), Process::all());
    assert_sums(&comms, count);
    let rank = own(&comms).rank();
    let comm = comms.take(rank).unwrap();
    let mut values = comm.buffer_from(&ramp(rank, count)).unwrap();
    if rank == 0 {
        comm.all_reduce_in_place(&mut values, Op::Sum).unwrap();
        settle();
    }
    together();
    let waker = (rank == 1).then(|| {
        processes[0].stop();
        std::thread::spawn(move || pause(&processes[..1], Duration::from_secs(1)))
    });
    if rank != 0 {
        settle();
        comm.all_reduce_in_place(&mut values, Op::Sum).unwrap();
    }
    assert!(values.to_vec().unwrap() == ramp_sum(5, count));
    match rank {
        0 => {
            assert_eq!(comm.synchronize(), Ok(()));
            let error = sum_until_it_fails(&comm);
            assert!(matches!(error, Error::PeerLost { call: 3, .. } | Error::Aborted { rank: 1, .. }), "{error:?}");
        }
        1 => comm.abort(),
        2 => drop(comm),
        3 => exit(),
        _ => vanish(),
    }
    waker.into_iter().for_each(|waker| waker.join().unwrap());
}

#[test]
fn leaving_straight_after_a_call_does_not_spoil_it_on_a_delayed_peer() {
    Layout::processes("aaaaa").run(|| leave_a_delayed_peer(100));
    Layout::processes("aaaaa").without_peer_access().run(|| leave_a_delayed_peer(100));
    Layout::processes("abbbb").run(|| leave_a_delayed_peer(100));
    if !ON_GPU {
        Layout::processes("aabab").run(|| leave_a_delayed_peer(COUNT));
        Layout::processes("abcde").run(|| leave_a_delayed_peer(100));
    }
}

#[test]
fn a_receive_with_no_timeout_ends_when_its_peer_is_killed() {
    fn kill_the_sender() {
        let comms = job(2, &patient());
        let request = comms.on(1, |comm| {
            comm.recv_without_timeout(&mut comm.buffer::<u8>(1).unwrap(), 0).unwrap();
            comm.completion()
        });
        settle();
        let Some(request) = request else { die() };
        assert_lost(&executor::block_on(request).unwrap_err(), &[0]);
    }
    Layout::processes("aa").run(kill_the_sender);
    Layout::processes("ab").run(kill_the_sender);
}
