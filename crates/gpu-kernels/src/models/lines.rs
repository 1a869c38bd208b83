// SPDX-License-Identifier: Apache-2.0
//! The LL schedules never take a torn line, or one left from an earlier round or call.

use super::rank::Plan;
use super::search::{ONE_PREEMPTION, TWO_PREEMPTIONS};

#[test]
fn a_line_is_never_torn() {
    TWO_PREEMPTIONS.ranks(|mut rank| rank.all_reduce(Plan::SMALL).unwrap());
}

/// The third call uses the lines of the first.
#[test]
fn a_call_never_takes_the_lines_of_another() {
    ONE_PREEMPTION.ranks(|mut rank| {
        for plan in [Plan::SMALL, Plan::ONE_SHOT, Plan::SMALL] {
            rank.all_reduce(plan).unwrap();
        }
    });
}

/// The third round has the stamp of the first.
#[test]
fn a_round_never_takes_the_lines_of_another() {
    ONE_PREEMPTION.ranks(|mut rank| rank.all_reduce(Plan { bytes: 40, ..Plan::ONE_SHOT }).unwrap());
}

#[test]
fn two_shots_sum_over_two_rounds() {
    ONE_PREEMPTION.ranks(|mut rank| rank.all_reduce(Plan { bytes: 56, ..Plan::TWO_SHOT }).unwrap());
}

#[test]
fn the_ll_ring_sums() {
    ONE_PREEMPTION.ranks(|mut rank| rank.all_reduce(Plan::RING_LL).unwrap());
}

/// The third call's stamp is zero, as is that of the line which it is the first to use.
#[test]
fn an_idle_line_does_not_look_fresh_when_stamps_wrap() {
    ONE_PREEMPTION.ranks(|mut rank| {
        rank.count_calls_from((1 << 31) - 3);
        for plan in [Plan::SMALL, Plan::SMALL, Plan { bytes: 16, ..Plan::ONE_SHOT }] {
            rank.all_reduce(plan).unwrap();
        }
    });
}

/// The third call uses the slots of the first, in which the phases lie differently.
#[test]
fn a_sheet_is_never_torn_or_taken_from_another_call() {
    ONE_PREEMPTION.ranks(|mut rank| {
        for plan in [Plan::TWO_SHOT_LL128, Plan::LL128, Plan::LL128] {
            rank.all_reduce(plan).unwrap();
        }
    });
}

/// Between them the offers are alike, differ, or are made by one rank. The second call after uses the fused group's lines.
#[test]
fn a_bundle_gives_what_its_calls_would() {
    for (other, second_phase) in [(Some(1), 0), (Some(1), 2), (Some(2), 0), (None, 0), (None, 2)] {
        ONE_PREEMPTION.ranks(move |mut rank| {
            match if rank.index == 0 { Some(1) } else { other } {
                Some(digest) => rank.fused::<3>(digest, second_phase).unwrap(),
                None => (0..3).for_each(|_| rank.all_reduce(Plan::SMALL).unwrap()),
            }
            if other == Some(1) {
                (0..2).for_each(|_| rank.all_reduce(Plan::SMALL).unwrap());
            }
        });
    }
}

/// The very next call uses the fused group's lines and headers.
#[test]
fn a_bundle_of_an_even_number_is_read_before_the_next_call_begins() {
    for (other, second_phase) in [(1, 0), (1, 3), (2, 0)] {
        ONE_PREEMPTION.ranks(move |mut rank| {
            rank.fused::<4>(if rank.index == 0 { 1 } else { other }, second_phase).unwrap();
            if other == 1 {
                rank.all_reduce(Plan::SMALL).unwrap();
            }
        });
    }
}

/// The leaver's next header replaces the one that shows that it made the fused group's calls.
#[test]
fn a_rank_that_leaves_after_such_a_bundle_does_not_spoil_it() {
    TWO_PREEMPTIONS.ranks(|mut rank| {
        rank.fused::<4>(1, 0).unwrap();
        if rank.index == 0 {
            rank.expire_next_call();
            rank.all_reduce(Plan::SMALL).unwrap_err();
            rank.depart();
        }
    });
}
