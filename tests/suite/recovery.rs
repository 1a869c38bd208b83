// SPDX-License-Identifier: Apache-2.0
//! Splitting, shrinking, growing and revoking. The scenarios do these with processes that die.

use std::thread;
use std::time::Duration;

use quoit::{Communicator, Error, OnFault, UniqueId};
use quoit_tests::*;

/// Checks where a child's ranks came from, and that it works, on the calling rank's own thread.
#[track_caller]
fn assert_child(child: &Communicator, parent: &Communicator, parent_ranks: &[usize], last_completed_call: u64) {
    let lineage = child.lineage().unwrap();
    assert_eq!((lineage.parent_ranks(), lineage.last_completed_call()), (parent_ranks, last_completed_call));
    assert_eq!((parent_ranks[child.rank()], child.device()), (parent.rank(), parent.device()));
    assert_works(child);
}

#[track_caller]
fn assert_works(comm: &Communicator) {
    for count in [10, 300_000] {
        assert!(sum_ramp(comm, count).unwrap().to_vec().unwrap() == ramp_sum(comm.size(), count));
    }
}

#[test]
fn a_split_groups_by_colour_and_orders_by_key() {
    sampled(|| {
        let comms = job(5, &config().max_blocks(4));
        assert_sums(&comms, 10);
        at_once(&comms, |comm| {
            let (colour, key, members): (_, _, &[usize]) = match comm.rank() {
                0 | 2 => (Some(u64::MAX), 7, &[4, 0, 2]),
                4 => (Some(u64::MAX), -1, &[4, 0, 2]),
                1 => (Some(0), 0, &[1]),
                _ => (None, 0, &[]),
            };
            let child = comm.split(colour, key).unwrap();
            assert_eq!((child.is_some(), comm.lineage()), (colour.is_some(), None));
            child.inspect(|child| assert_child(child, comm, members, 1));
            let all = comm.split(Some(1), -(comm.rank() as i64)).unwrap().unwrap();
            assert_child(&all, comm, &[4, 3, 2, 1, 0], 1);
        });
        assert_sums(&comms, 10);
    });
}

#[test]
fn a_healthy_communicator_shrinks_after_its_queued_calls_and_lives_on() {
    anywhere(|| {
        let comms = job(4, &config().max_blocks(4));
        let sums = comms.map(|comm| sum_ramp(comm, 100_000).unwrap());
        let children = at_once(&comms[1..], |comm| comm.shrink(&[0, 0]).unwrap());
        at_once(children.iter().zip(&comms[1..]), |(child, comm)| assert_child(child, comm, &[1, 2, 3], 1));
        assert!(sums.iter().all(|sum| sum.to_vec().unwrap() == ramp_sum(4, 100_000)));
        assert_sums(&comms, 10);
        drop(comms);
        at_once(&children, assert_works);
    });
}

#[test]
fn survivors_leave_out_the_aborted_and_the_dropped_and_their_streams_go_on() {
    sampled(|| {
        let mut comms = job(4, &config().on_fault(OnFault::Hold));
        assert_sums(&comms, 10);
        let callers = Caller::for_each(&comms, 1000);
        comms[2..].iter().for_each(|comm| callers[comm.rank()].sum(comm).unwrap());
        comms.dismiss(0);
        comms.on(1, |comm| {
            comm.abort();
            assert!(matches!(comm.shrink_to_survivors(), Err(Error::Aborted { rank: 1, .. })));
        });
        at_once(&comms[2..], |comm| {
            assert!(comm.synchronize().is_err());
            assert_child(&comm.shrink_to_survivors().unwrap(), comm, &[2, 3], 1);
            assert_child(&comm.shrink(&[1, 0]).unwrap(), comm, &[2, 3], 1);
        });
        comms[2..].iter().for_each(|comm| callers[comm.rank()].stream.finish(comm));
    });
}

#[test]
fn all_carry_on_after_a_mismatch() {
    anywhere(|| {
        let comms = job(3, &config());
        at_once(&comms, |comm| {
            assert_works(comm);
            let outcome = sum_ramp(comm, comm.rank()).and_then(|sum| sum.to_vec());
            assert!(matches!(outcome, Err(Error::Mismatch { call: 3, .. })), "{outcome:?}");
            assert_eq!(comm.last_completed_call(), 2);
            assert_child(&comm.shrink_to_survivors().unwrap(), comm, &[0, 1, 2], 2);
        });
    });
}

#[test]
fn a_revoke_ends_the_calls_and_leaves_the_ranks_fit_to_split() {
    sampled(|| {
        let comms = job(3, &config());
        let _waiting: Vec<_> = comms[..2].iter().map(|comm| sum_ramp(comm, 10).unwrap()).collect();
        settle();
        comms.on(1, Communicator::revoke);
        for comm in &comms[..2] {
            assert!(matches!(comm.synchronize(), Err(Error::Revoked { rank: 1, .. })));
            assert!(matches!(sum_ramp(comm, 1), Err(Error::Revoked { rank: 1, .. })));
        }
        at_once(&comms, |comm| {
            comm.bootstrap().barrier().unwrap();
            assert_child(&comm.split(Some(0), 0).unwrap().unwrap(), comm, &[0, 1, 2], 0);
        });
    });
}

#[test]
fn newcomers_join_a_communicator_that_grows() {
    sampled(|| {
        let comms = job(2, &config());
        assert_sums(&comms, 10);
        at_once(&comms, |comm| {
            let id = (comm.rank() == 1).then(|| UniqueId::new(&config()).unwrap());
            thread::scope(|scope| {
                if let Some(id) = &id {
                    scope.spawn(|| {
                        let newcomer = Communicator::join(id, 2, 3, comm.device(), &with_transport(&config())).unwrap();
                        assert_eq!(newcomer.lineage(), None);
                        assert_works(&newcomer);
                    });
                }
                let grown = comm.grow(id.as_ref(), 3).unwrap();
                assert_eq!(grown.size(), 3);
                assert_child(&grown, comm, &[0, 1], 1);
            });
        });
    });
}

#[test]
fn bad_arguments_are_refused_and_do_no_harm() {
    anywhere(|| {
        let comms = job(3, &config());
        at_once(&comms, |comm| {
            assert_refused(comm.shrink(&[3]), "rank 3 is not one of 3 ranks");
            assert_refused(comm.shrink(&[comm.rank()]), "is excluded");
            assert_refused(comm.grow(None, 2), "2 ranks is not from 3 to 16384");
            assert_refused(comm.grow(None, 4), "no rank gave an id");
            assert_refused(comm.grow(Some(&UniqueId::new(&config()).unwrap()), 4), "ranks 0 and 1 gave different ids");
        });
        assert_sums(&comms, 10);
    });
}

#[test]
fn an_abort_ends_a_shrink_on_every_rank_but_spares_an_earlier_child() {
    anywhere(|| {
        let comms = job(3, &config());
        at_once(&comms, |comm| {
            let child = comm.shrink(&[]).unwrap();
            // All have made theirs once this is through.
            assert_works(&child);
            if comm.rank() == 2 {
                settle();
                comm.abort();
            } else {
                let outcome = comm.shrink(&[]);
                assert!(matches!(&outcome, Err(Error::Bootstrap { missing, .. }) if *missing == [2]), "{outcome:?}");
            }
            assert_works(&child);
        });
        let comms = job(2, &config());
        comms.on(0, |comm| {
            thread::scope(|scope| {
                let shrinking = scope.spawn(|| comm.shrink(&[]));
                settle();
                comm.abort();
                assert!(matches!(shrinking.join().unwrap(), Err(Error::Aborted { rank: 0, .. })));
            });
        });
    });
}

#[test]
fn a_late_rank_that_was_shrunk_away_does_not_carry_on_alone() {
    sampled(|| {
        let mut comms = job(3, &config());
        let children = at_once(&comms[..2], |comm| comm.shrink(&[2]).unwrap());
        (0..2).for_each(|rank| comms.dismiss(rank));
        comms.on(2, |comm| assert!(matches!(comm.shrink_to_survivors(), Err(Error::Expelled { rank: 2, .. }))));
        at_once(&children, assert_works);
    });
}

#[test]
fn of_two_shrinks_that_leave_each_other_out_one_goes_on_even_if_it_is_the_smaller() {
    sampled(|| {
        let comms = job(4, &config());
        let alone = comms.on(3, |comm| comm.shrink(&[0, 1, 2]).unwrap());
        at_once(&comms[..3], |comm| assert!(matches!(comm.shrink(&[3]), Err(Error::Expelled { .. }))));
        alone.iter().for_each(assert_works);
        assert_sums(&comms, 10);

        let comms = job(4, &config());
        let children = at_once(&comms, |comm| comm.shrink(if comm.rank() % 2 == 0 { &[1, 3] } else { &[0, 2] }));
        assert!(children.iter().all(|child| matches!(child, Ok(_) | Err(Error::Expelled { .. }))), "{children:?}");
        let sides = gather(children.iter().flatten().map(|child| format!("{:?}", child.lineage())));
        assert!(sides.len() == 2 && sides[0] == sides[1], "{sides:?}");
    });
}

#[test]
fn a_caller_who_knows_better_forces_one_shrink_and_no_later_one() {
    anywhere(|| {
        let comms = job(3, &config());
        let _alone = comms.on(2, |comm| comm.shrink(&[0, 1]).unwrap());
        together();
        let forced = with_transport(&config()).force_shrink(true);
        let children = at_once(&comms[..2], |comm| comm.shrink_with(&[2], &forced).unwrap());
        at_once(&children, assert_works);
        let heirs = at_once(&children, |child| child.shrink(&[1 - child.rank()]));
        assert_eq!(gather(heirs.iter().flatten().map(|heir| heir.size().to_string())), ["1"]);
    });
}

#[test]
fn a_survivor_cannot_go_back_to_the_parent_and_on_without_the_others() {
    sampled(|| {
        let mut comms = job(4, &config());
        comms.dismiss(3);
        let children = at_once(&comms, |comm| comm.shrink_to_survivors().unwrap());
        at_once(&children, assert_works);
        comms.on(2, |comm| assert!(matches!(comm.shrink(&[0, 1, 3]), Err(Error::Expelled { .. }))));
        together();
        (0..2).for_each(|rank| comms.dismiss(rank));
        comms.on(2, |comm| {
            let refusal = comm.shrink_to_survivors().unwrap_err();
            assert!(matches!(refusal, Error::Expelled { .. } | Error::Minority { .. }), "{refusal:?}");
        });
        at_once(&children, assert_works);
    });
}

#[test]
fn survivors_that_timed_out_for_a_late_rank_can_try_again() {
    anywhere(|| {
        let comms = job(2, &config().join_timeout(Duration::from_secs(if ON_GPU { 1 } else { 3 })));
        comms.on(0, |comm| assert_refused(comm.shrink_to_survivors(), "while waiting for rank 1"));
        at_once(&comms, |comm| assert_child(&comm.shrink_to_survivors().unwrap(), comm, &[0, 1], 0));
    });
}
