// SPDX-License-Identifier: Apache-2.0
//! The limit on descriptors is raised, and a rank that runs out of them all the same is not taken for dead.

use quoit::{Communicator, Error, Result, UniqueId};
use quoit_tests::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::survivors::*;

const SHORTAGE: &str = "has run out of file descriptors";

#[test]
fn making_an_id_or_a_job_raises_the_soft_limit() {
    Layout::posing("a").run(|| {
        let makers: [fn(); 3] = [
            || drop(UniqueId::new(&config())),
            || drop(UniqueId::at_address(&config().address("127.0.0.1"))),
            || drop(alone(&config())),
        ];
        for make in makers {
            let limit = getrlimit(Resource::Nofile);
            setrlimit(Resource::Nofile, Rlimit { current: Some(100), ..limit }).unwrap();
            make();
            assert_eq!(getrlimit(Resource::Nofile).current, limit.maximum);
        }
    });
}

#[test]
fn a_process_that_has_none_left_cannot_make_an_id_or_a_job() {
    Layout::posing("a").run(|| {
        let _taken = usage::take_all_descriptors();
        assert_refused(UniqueId::new(&config()), SHORTAGE);
        assert_refused(Communicator::local(&devices(2), &config()), SHORTAGE);
    });
}

/// Rank 1 cannot make the connection for a message, or cannot accept it.
#[test]
fn a_data_connection_that_lacks_one_names_the_rank() {
    Layout::processes("abc").run(|| {
        let jobs = [(1, 2), (0, 1)].map(|pair| (job(3, &patient()), pair));
        let _taken = jobs[0].0.on(1, |_| usage::take_all_descriptors());
        let errors = at_once(&jobs, |(comms, (from, to))| {
            let (comm, mut values) = (own(comms), own(comms).buffer::<f32>(COUNT).unwrap());
            // A call is refused once the fault is known.
            let _ = (comm.rank() == *from).then(|| comm.send(&values, *to));
            let _ = (comm.rank() == *to).then(|| comm.recv(&mut values, *from));
            news_of_a_fault(comm)
        });
        for error in errors {
            assert!(matches!(&error, Error::Network { .. }) && error.to_string().contains(SHORTAGE), "{error}");
            assert!(error.to_string().contains("rank 1") && !error.to_string().contains("gone"), "{error}");
        }
    });
}

#[track_caller]
fn assert_names_the_shortage(error: &Error, comms: &Job, culprit: usize) {
    let error = error.to_string();
    assert!(error.contains(SHORTAGE) || error.contains("Too many open files"), "{error}");
    assert!(comms.holds(culprit) || error.contains(&format!("rank {culprit}")) && !error.contains("gone"), "{error}");
}

/// The `culprit` runs out at each step of `set_up` in turn, from the first to the sharing of memory.
fn run_out_at_each_step(culprit: usize, set_up: fn(&Communicator) -> Result<()>) {
    let comms = job(3, &patient());
    for spared in 0.. {
        let taken = comms.on(culprit, |_| usage::take_all_descriptors().split_off(spared));
        let outcome = set_up(own(&comms));
        drop(taken);
        if let Err(error) = &outcome {
            assert_names_the_shortage(error, &comms, culprit);
        }
        if gather(outcome.is_err().then(|| "failed".into())).is_empty() {
            break;
        }
    }
    assert_sums(&comms, COUNT);
}

#[test]
fn a_split_that_lacks_one_at_any_step_fails_for_that_and_harms_nothing() {
    Layout::processes("aaa").run(|| {
        for culprit in [1, 0] {
            run_out_at_each_step(culprit, |comm| comm.split(Some(0), 0).map(drop));
        }
    });
}

#[test]
fn so_does_a_shrink_to_the_survivors() {
    Layout::processes("aaa").run(|| {
        for culprit in [1, 0] {
            run_out_at_each_step(culprit, |comm| comm.shrink_to_survivors().map(drop));
        }
    });
}

/// It does not try again, but comes to a call that needs its peer, which is still waiting to connect.
#[test]
fn a_rank_that_gives_up_a_connect_and_goes_on_tells_its_peer_why() {
    const NEXT_CALLS: [fn(&Communicator) -> Result<()>; 2] = [checked_sum, |comm| comm.split(Some(0), 0).map(drop)];
    Layout::processes("aa").run(|| {
        for culprit in [1, 0] {
            let jobs = NEXT_CALLS.map(|next_call| (job(2, &patient()), next_call));
            jobs[0].0.on(culprit, |_| {
                let _taken = usage::take_all_descriptors();
                jobs.iter().for_each(|(comms, _)| assert_refused(own(comms).connect(1 - culprit), SHORTAGE));
            });
            at_once(&jobs, |(comms, next_call)| {
                if !comms.holds(culprit) {
                    assert_names_the_shortage(&own(comms).connect(culprit).unwrap_err(), comms, culprit);
                }
                assert_eq!(next_call(own(comms)), Ok(()));
            });
        }
    });
}

/// The peer may be the one that the other must dial, or the one that it must invite.
#[test]
fn a_rank_that_waits_to_connect_or_shrink_hears_of_its_peers_shortage() {
    const SET_UPS: [fn(&Communicator) -> Result<Communicator>; 3] = [
        |comm| comm.connect(1 - comm.rank()),
        |comm| comm.shrink(&[]),
        |comm| {
            comm.revoke();
            comm.shrink(&[])
        },
    ];
    Layout::processes("aa").run(|| {
        for culprit in [1, 0] {
            let jobs = SET_UPS.map(|set_up| (job(2, &patient()), set_up));
            let taken = jobs[0].0.on(culprit, |_| usage::take_all_descriptors());
            let errors = at_once(&jobs, |(comms, set_up)| set_up(own(comms)).unwrap_err());
            drop(taken);
            together();
            for ((comms, set_up), error) in jobs.iter().zip(errors) {
                assert_names_the_shortage(&error, comms, culprit);
                assert_eq!(set_up(own(comms)).and_then(|child| checked_sum(&child)), Ok(()));
            }
        }
    });
}
