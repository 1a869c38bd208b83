// SPDX-License-Identifier: Apache-2.0
//! Sends and receives, driven one way only, so that nothing but labels and credits holds the sender back.

use super::rank::{Rank, LONG_MESSAGE};
use super::search::{ONE_PREEMPTION, TWO_PREEMPTIONS, TWO_WAITERS};
use crate::abi::Cause;

/// The third message uses the lines and the labels of the first.
#[test]
fn a_short_message_never_takes_the_lines_of_another() {
    TWO_PREEMPTIONS.ranks(|mut rank| rank.pass(&[8, 8, 8]).unwrap());
}

#[test]
fn the_two_ends_may_group_their_messages_differently() {
    TWO_PREEMPTIONS.ranks(|mut rank| {
        let launches: [&[u64]; 2] = if rank.index == 0 { [&[8, 8], &[8]] } else { [&[8], &[8, 8]] };
        for sizes in launches {
            rank.pass(sizes).unwrap();
        }
    });
}

#[test]
fn either_end_may_take_the_quick_kernel() {
    for small_rank in 0..2 {
        ONE_PREEMPTION.ranks(move |mut rank| {
            rank.is_small = rank.index == small_rank;
            (0..3).for_each(|_| rank.pass(&[8]).unwrap());
        });
    }
}

/// The second block moves the second word. It finds its count right whether the first block is ahead of it or behind,
/// and although the launch before had no such block.
#[test]
fn two_blocks_at_either_end_share_a_short_message() {
    for (wide_rank, is_small) in [(0, false), (0, true), (1, false), (1, true)] {
        TWO_WAITERS.ranks(move |mut rank| {
            (rank.is_small, rank.most_blocks) = (is_small, 2);
            rank.pass(&[8]).unwrap();
            rank.blocks = if rank.index == wide_rank { 2 } else { 1 };
            rank.pass(&[16]).unwrap();
        });
    }
}

/// If the second block had a share in these, the third message could overwrite a line that it had yet to read.
#[test]
fn the_first_block_alone_takes_several_messages_from_one_peer() {
    ONE_PREEMPTION.ranks(|mut rank| {
        (rank.most_blocks, rank.blocks) = (2, 1 + rank.index);
        rank.pass(&[16, 16, 16]).unwrap();
    });
}

#[test]
fn the_quick_kernel_sees_a_departure_and_a_difference() {
    for leaver in 0..2 {
        TWO_PREEMPTIONS.ranks(move |mut rank| {
            rank.is_small = true;
            leave_after_one_message(rank, leaver, 8);
        });
    }
    TWO_PREEMPTIONS.ranks(|mut rank| {
        rank.is_small = true;
        disagree(rank, [8, 16]);
    });
}

fn leave_after_one_message(mut rank: Rank, leaver: u32, bytes: u64) {
    rank.pass(&[bytes]).unwrap();
    if rank.index == leaver {
        return rank.depart();
    }
    // One short message has room in the lines.
    if rank.index == 0 && bytes < LONG_MESSAGE {
        rank.pass(&[bytes]).unwrap();
    }
    assert_eq!(rank.pass(&[bytes]), Err((Cause::Withdrew, leaver as usize)));
}

fn disagree(mut rank: Rank, sizes: [u64; 2]) {
    let bytes = sizes[rank.index as usize];
    let expected = (rank.index == 1 || bytes == LONG_MESSAGE).then_some(Cause::MessageMismatch);
    assert_eq!(rank.pass(&[bytes]).err().map(|(cause, _)| cause), expected);
}

#[test]
fn a_tile_is_not_overwritten_while_it_is_read() {
    TWO_PREEMPTIONS.ranks(|mut rank| rank.pass(&[LONG_MESSAGE]).unwrap());
}

#[test]
fn the_last_tile_of_one_message_is_not_overwritten_by_the_next() {
    ONE_PREEMPTION.ranks(|mut rank| (0..2).for_each(|_| rank.pass(&[LONG_MESSAGE]).unwrap()));
    ONE_PREEMPTION.ranks(|mut rank| rank.pass(&[LONG_MESSAGE; 2]).unwrap());
}

#[test]
fn a_departure_fails_only_the_messages_that_the_rank_did_not_finish() {
    for (leaver, bytes) in [(0, 8), (0, LONG_MESSAGE), (1, 8), (1, LONG_MESSAGE)] {
        TWO_PREEMPTIONS.ranks(move |rank| leave_after_one_message(rank, leaver, bytes));
    }
}

#[test]
fn a_difference_fails_the_receive_and_a_send_that_waits_for_it() {
    for sizes in [[8, 16], [8, LONG_MESSAGE], [LONG_MESSAGE, 8]] {
        TWO_PREEMPTIONS.ranks(move |rank| disagree(rank, sizes));
    }
}

#[test]
fn a_notice_does_not_spoil_an_earlier_message() {
    TWO_PREEMPTIONS.ranks(|mut rank| {
        rank.pass(&[8]).unwrap();
        if rank.index == 0 {
            rank.stop();
        }
        assert_eq!(rank.pass(&[8]), Err((Cause::Withdrew, 0)));
    });
}
