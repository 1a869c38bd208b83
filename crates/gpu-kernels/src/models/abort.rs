// SPDX-License-Identifier: Apache-2.0
//! Every wait ends when its call fails, and no other call is spoilt.

use super::rank::{Plan, Rank};
use super::search::{ONE_PREEMPTION, TWO_PREEMPTIONS};
use crate::abi::Cause;

const PLANS: [Plan; 9] = [
    Plan::SMALL,
    Plan::ONE_SHOT,
    Plan::TWO_SHOT,
    Plan::TWO_SHOT_LL128,
    Plan::DIRECT,
    Plan::STAGED,
    Plan::STAGED_ALIGNED,
    Plan::RING,
    Plan::RING_LL,
];

#[test]
fn a_stop_ends_the_wait_for_a_rank_that_never_calls() {
    for plan in PLANS {
        TWO_PREEMPTIONS.threads(2, move |thread| {
            let mut rank = Rank::new(0);
            if thread == 0 {
                assert_eq!(rank.all_reduce(plan), Err((Cause::Withdrew, 0)));
                assert_eq!(rank.all_reduce(plan), Err((Cause::Withdrew, 0)));
            } else {
                rank.stop();
            }
        });
    }
}

/// Rank 0 hears nothing from its host.
#[test]
fn a_notice_ends_the_peer_of_a_stopped_rank() {
    for plan in PLANS {
        TWO_PREEMPTIONS.ranks(move |mut rank| {
            if rank.index == 1 {
                rank.stop();
            }
            assert_eq!(rank.all_reduce(plan), Err((Cause::Withdrew, 1)));
        });
    }
}

/// The host explains a failure by the report of the rank where it arose.
#[test]
fn a_report_of_a_notice_follows_the_report_of_its_cause() {
    TWO_PREEMPTIONS.threads(3, |thread| match thread {
        0 => assert!(Rank::new(0).all_reduce(Plan::SMALL).is_err()),
        1 => {
            let mut rank = Rank::new(1);
            rank.stop();
            assert!(rank.all_reduce(Plan::SMALL).is_err());
        }
        _ => assert!(!Rank::new(0).has_reported() || Rank::new(1).has_reported()),
    });
}

#[test]
fn a_call_that_fails_midway_is_right_wherever_it_succeeds() {
    for plan in PLANS {
        ONE_PREEMPTION.ranks(move |mut rank| {
            if rank.index == 0 {
                rank.expire_next_call();
            }
            assert!(matches!(rank.all_reduce(plan), Ok(()) | Err((Cause::TimedOut, 0))));
        });
    }
}

#[test]
fn ranks_that_disagree_both_fail() {
    for plan in &PLANS[2..] {
        TWO_PREEMPTIONS.ranks(move |mut rank| {
            let outcome = rank.all_reduce(if rank.index == 0 { *plan } else { Plan::SMALL });
            assert!(matches!(outcome, Err((Cause::Mismatch, _))));
        });
    }
}

#[test]
fn a_departure_fails_only_the_calls_that_the_rank_did_not_make() {
    TWO_PREEMPTIONS.ranks(|mut rank| {
        rank.all_reduce(Plan::SMALL).unwrap();
        if rank.index == 1 {
            rank.depart();
        } else {
            assert_eq!(rank.all_reduce(Plan::SMALL), Err((Cause::Withdrew, 1)));
        }
    });
}

#[test]
fn a_notice_does_not_spoil_an_earlier_call() {
    for plan in [Plan::SMALL, Plan::DIRECT] {
        ONE_PREEMPTION.ranks(move |mut rank| {
            rank.all_reduce(plan).unwrap();
            if rank.index == 1 {
                rank.stop();
            }
            assert_eq!(rank.all_reduce(plan), Err((Cause::Withdrew, 1)));
        });
    }
}
