// SPDX-License-Identifier: Apache-2.0
//! A rank that falls silent is put out, and can do no harm when it wakes. One that is only slow is not, and nor is one
//! that is paused where that is allowed.

use std::thread;
use std::time::Duration;

use quoit::{Config, Error};
use quoit_tests::*;

use crate::survivors::*;

const HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(1500);

pub(crate) fn watchful() -> Config {
    patient().heartbeat_timeout(HEARTBEAT_TIMEOUT)
}

fn stop_until_given_up() {
    let (comms, processes) = (job(3, &watchful()), Process::all());
    let comm = own(&comms);
    assert_sums(&comms, COUNT);
    // Its kernel goes on writing to its peers when it wakes.
    if let Some(interrupted) = comms.on(0, |comm| sum_ramp(comm, COUNT).unwrap()) {
        together();
        assert!(interrupted.to_vec().into_iter().all(|sum| sum == ramp_sum(3, COUNT)));
        for error in [sum_until_it_fails(comm), comm.shrink_to_survivors().unwrap_err()] {
            assert!(matches!(error, Error::Expelled { rank: 0, .. }), "{error:?}");
        }
        gather([]);
        return;
    }
    processes[0].stop();
    let error = sum_until_it_fails(comm);
    assert_lost(&error, &[0]);
    assert!(error.to_string().ends_with("may still be alive"), "{error}");
    let child = carry_on(comm, &[1, 2]);
    if child.rank() == 0 {
        processes[0].wake();
    }
    (0..10).for_each(|_| assert_eq!(checked_sum(&child), Ok(())));
    together();
    assert!(all_alike(&[&error]), "{error:?}");
    assert_eq!(checked_sum(&child), Ok(()));
}

#[test]
fn a_stopped_process_is_put_out_and_learns_so_when_it_wakes() {
    Layout::processes("aaa").run(stop_until_given_up);
    Layout::processes("abb").run(stop_until_given_up);
}

#[test]
fn neither_a_short_stop_nor_one_of_all_processes_raises_an_alarm() {
    Layout::processes("aab").run(|| {
        let (comms, processes) = (job(3, &watchful()), Process::all());
        for (stopped, time) in [(&processes[1..2], HEARTBEAT_TIMEOUT / 4), (&processes[..], HEARTBEAT_TIMEOUT * 3 / 2)]
        {
            // The others wait in a call meanwhile.
            if comms.holds(0) {
                pause(stopped, time);
            }
            assert_sums(&comms, COUNT);
        }
        thread::sleep(HEARTBEAT_TIMEOUT / 2);
        assert_sums(&comms, COUNT);
        carry_on(own(&comms), &[0, 1, 2]);
    });
}

/// For longer than a data connection may be stuck, on jobs that have their connections and that have yet to make them.
#[test]
fn a_paused_process_is_waited_for_where_that_is_allowed() {
    Layout::processes("abb").run(|| {
        let (jobs, processes) = ([(); 2].map(|()| job(3, &watchful().allow_pauses(true))), Process::all());
        assert_sums(&jobs[0], COUNT);
        together();
        if jobs[0].holds(0) {
            pause(&processes[..1], Duration::from_secs(7));
        }
        for outcome in at_once(&jobs, |comms| checked_sum(own(comms))) {
            assert_eq!(outcome, Ok(()));
        }
        carry_on(own(&jobs[0]), &[0, 1, 2]);
    });
}

#[test]
fn a_death_during_a_pause_is_named_at_once_and_the_paused_leader_is_among_the_survivors() {
    Layout::processes("abbc").run(|| {
        let (comms, processes) = (job(4, &watchful().allow_pauses(true)), Process::all());
        let comm = own(&comms);
        assert_sums(&comms, COUNT);
        together();
        match comm.rank() {
            0 => processes[0].stop_self(),
            2 => {
                eventually(|| processes[0].is_stopped());
                thread::sleep(HEARTBEAT_TIMEOUT * 3 / 2);
                die()
            }
            _ => {}
        }
        assert_lost(&sum_until_it_fails(comm), &[2]);
        if comm.rank() == 1 {
            assert!(processes[0].is_stopped());
            processes[0].wake();
        }
        carry_on(comm, &[0, 1, 3]);
    });
}
