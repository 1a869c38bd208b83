// SPDX-License-Identifier: Apache-2.0
//! Sends that are buffered, as their receives are late.

use super::rank::{Rank, LONG_MESSAGE};
use super::search::{ONE_PREEMPTION, TWO_PREEMPTIONS, TWO_WAITERS};
use crate::abi::Cause;
use crate::arch::{self, Flag};
use core::sync::atomic::Ordering::Relaxed;

/// Holds the receiver back until the sender has come here. It is relaxed, and so puts nothing in view.
fn let_receiver_go(rank: &Rank) {
    // SAFETY: model memory holds zeroes at every address.
    let flag = unsafe { Flag::at(7 << 32) };
    if rank.index == 0 {
        return flag.store(1, Relaxed);
    }
    while flag.load(Relaxed) == 0 {
        arch::pause(0);
    }
}

/// The receiver begins once the sender has made so many of the `launches`.
fn pass_late(rank: &mut Rank, lead: usize, launches: &[&[u64]]) {
    rank.has_inbox = true;
    let (early, late) = launches.split_at(if rank.index == 0 { lead } else { 0 });
    early.iter().for_each(|sizes| rank.pass(sizes).unwrap());
    let_receiver_go(rank);
    late.iter().for_each(|sizes| rank.pass(sizes).unwrap());
}

/// The first takes the lines, the next two fill the inbox, and the last reuses one or the other.
#[test]
fn a_buffered_message_is_whole_and_is_not_overwritten_while_it_is_read() {
    for is_small in [false, true] {
        ONE_PREEMPTION.ranks(move |mut rank| {
            rank.is_small = is_small;
            pass_late(&mut rank, 3, &[&[8], &[8], &[8], &[8]]);
        });
    }
}

#[test]
fn tiles_and_buffered_messages_keep_out_of_each_others_memory() {
    for (lead, awaits_peer) in [(0, false), (1, false), (1, true)] {
        ONE_PREEMPTION.ranks(move |mut rank| {
            rank.awaits_peer = awaits_peer;
            pass_late(&mut rank, lead, &[&[LONG_MESSAGE], &[LONG_MESSAGE]]);
        });
    }
}

#[test]
fn a_receiver_that_comes_at_any_moment_gets_the_message_once() {
    TWO_PREEMPTIONS.ranks(|mut rank| pass_late(&mut rank, 0, &[&[LONG_MESSAGE]]));
}

/// The message would have had a tile for each block.
#[test]
fn all_blocks_of_both_ends_learn_that_a_message_is_buffered() {
    TWO_WAITERS.ranks(|mut rank| {
        (rank.most_blocks, rank.blocks) = (2, 2);
        pass_late(&mut rank, 1, &[&[48]]);
    });
}

#[test]
fn what_a_sender_leaves_behind_is_delivered() {
    for bytes in [8, LONG_MESSAGE] {
        ONE_PREEMPTION.ranks(move |mut rank| {
            if rank.index == 0 {
                pass_late(&mut rank, 1, &[&[bytes, bytes]]);
                return rank.depart();
            }
            pass_late(&mut rank, 0, &[&[bytes], &[bytes]]);
            assert_eq!(rank.pass(&[bytes]), Err((Cause::Withdrew, 0)));
        });
    }
}
