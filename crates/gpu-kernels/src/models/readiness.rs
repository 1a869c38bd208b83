// SPDX-License-Identifier: Apache-2.0
//! The kernel that waits for a late peer always ends, whether the peer has such a kernel or not.

use super::rank::{Plan, LONG_MESSAGE};
use super::search::ONE_PREEMPTION;
use crate::abi::Cause;

#[test]
fn calls_follow_each_other_if_one_rank_waits_or_both_do() {
    for waiters in [1, 2] {
        ONE_PREEMPTION.ranks(move |mut rank| {
            rank.awaits_peer = rank.index < waiters;
            rank.all_reduce(Plan::SMALL).unwrap();
            rank.all_reduce(Plan::SMALL).unwrap();
        });
    }
}

#[test]
fn so_do_messages() {
    for waiters in [0b01, 0b10, 0b11] {
        ONE_PREEMPTION.ranks(move |mut rank| {
            rank.awaits_peer = waiters >> rank.index & 1 != 0;
            rank.pass(&[8]).unwrap();
            rank.pass(&[8]).unwrap();
        });
    }
}

#[test]
fn a_mismatch_ends_the_wait() {
    ONE_PREEMPTION.ranks(|mut rank| {
        rank.awaits_peer = true;
        let failure = rank.all_reduce(Plan { bytes: 8 << rank.index, ..Plan::ONE_SHOT }).unwrap_err();
        assert_eq!(failure.0, Cause::Mismatch);
    });
}

#[test]
fn so_does_a_departure() {
    for is_call in [true, false] {
        ONE_PREEMPTION.ranks(move |mut rank| {
            rank.awaits_peer = true;
            if rank.index == 1 {
                return rank.depart();
            }
            let outcome = if is_call { rank.all_reduce(Plan::STAGED) } else { rank.pass(&[LONG_MESSAGE]) };
            assert_eq!(outcome, Err((Cause::Withdrew, 1)));
        });
    }
}
