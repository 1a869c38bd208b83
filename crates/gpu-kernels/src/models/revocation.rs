// SPDX-License-Identifier: Apache-2.0
//! On the direct schedule a peer touches a rank's buffers only while that rank's call is running.
//! Each rank fills them just before its kernel, and frees them just after.

use super::rank::Plan;
use super::search::{ONE_PREEMPTION, TWO_PREEMPTIONS};
use crate::abi::Cause;

#[test]
fn the_header_lends_the_buffers_and_the_barrier_returns_them() {
    TWO_PREEMPTIONS.ranks(|mut rank| rank.all_reduce(Plan::DIRECT).unwrap());
}

#[test]
fn a_late_peer_keeps_out_of_freed_buffers() {
    for failing in [0, 1] {
        TWO_PREEMPTIONS.ranks(move |mut rank| {
            if rank.index == failing {
                rank.expire_next_call();
            }
            assert!(matches!(rank.all_reduce(Plan::DIRECT), Ok(()) | Err((Cause::TimedOut, _))));
        });
    }
}

#[test]
fn an_earlier_lease_does_not_vouch_for_a_later_one() {
    ONE_PREEMPTION.ranks(|mut rank| {
        rank.all_reduce(Plan::DIRECT).unwrap();
        if rank.index == 0 {
            rank.expire_next_call();
        }
        assert!(matches!(rank.all_reduce(Plan::DIRECT), Ok(()) | Err((Cause::TimedOut, 0))));
    });
}

#[test]
fn ranks_that_both_fail_do_not_wait_for_each_other() {
    TWO_PREEMPTIONS.ranks(|mut rank| {
        rank.expire_next_call();
        assert!(matches!(rank.all_reduce(Plan::DIRECT), Ok(()) | Err((Cause::TimedOut, _))));
    });
}
