// SPDX-License-Identifier: Apache-2.0
//! The uneven all-to-all, whose last barrier has no fence.

use super::rank::{read, write, Failure, Plan, Rank, LONG_MESSAGE};
use super::search::{ONE_PREEMPTION, TWO_WAITERS};
use super::std::vec::Vec;
use crate::abi::{Cause, Collective, DataType, Header, Label, Offer, ShortMessage, Signature};
use crate::arch::model_memory;
use crate::Kernel;

/// Sends a word to the peer, and nothing to this rank, which expects so many bytes `from_itself`.
fn swap_words(rank: &mut Rank, from_itself: u64) -> Result<(), Failure> {
    let mut launch = rank.next_launch(Plan::MESSAGES);
    launch.signature = Signature { collective: Collective::AllToAllV, data_type: DataType::U8, ..launch.signature };
    launch.header = Header::new(0, launch.signature, [launch.input, launch.output].map(Offer::private));
    launch.routes.lengths = [8, 16];

    // The offset and the size of each part.
    let part = |receives: bool, peer: u32| match peer == rank.index {
        true => (8, if receives { from_itself } else { 0 }),
        false => (0, 8),
    };
    let mut list = Vec::new();
    for (receives, buffer) in [(false, launch.input), (true, launch.output)] {
        let parts = [0, 1].map(|peer| part(receives, peer));
        if rank.is_small {
            for (peer, (offset, bytes)) in (0..).zip(parts) {
                let (address, label) = (buffer + offset, Label::new(bytes, DataType::U8, true));
                list.extend(ShortMessage { address, bytes, label, peer, receives }.words());
            }
        } else {
            list.extend([parts[0].1, parts[1].1, parts[0].0, parts[1].0]);
        }
    }
    assert!(launch.carry_list(&list));

    let word_of = |sender: u32| 0x1_0000_0002 * (launch.ticket << 8 | u64::from(sender));
    write(launch.input, word_of(rank.index));
    write(launch.output, u64::MAX);
    let kernel = if rank.is_small { Kernel::SmallAllToAllV } else { Kernel::Messages };
    rank.run_messages(kernel, launch);
    let outcome = rank.outcome();
    if outcome.is_ok() {
        assert_eq!(read(launch.output), word_of(rank.peer()));
    }
    model_memory::free(launch.input);
    model_memory::free(launch.output);
    outcome
}

/// Runs `part` with the small kernel on both ranks, and on each alone.
fn with_either_kernel(part: impl Fn(Rank) + Copy + Send + Sync + 'static) {
    for is_small in [[true, true], [true, false], [false, true]] {
        ONE_PREEMPTION.ranks(move |mut rank| {
            rank.is_small = is_small[rank.index as usize];
            part(rank);
        });
    }
}

/// The third call uses the lines and the labels of the first.
#[test]
fn a_part_never_takes_the_lines_of_another() {
    with_either_kernel(|mut rank| (0..3).for_each(|_| swap_words(&mut rank, 0).unwrap()));
}

#[test]
fn a_difference_that_only_one_rank_sees_fails_the_other_too() {
    with_either_kernel(|mut rank| {
        let from_itself = if rank.index == 0 { 8 } else { 0 };
        assert_eq!(swap_words(&mut rank, from_itself), Err((Cause::MessageMismatch, 0)));
    });
}

#[test]
fn a_rank_may_leave_as_soon_as_its_call_has_ended() {
    with_either_kernel(|mut rank| {
        swap_words(&mut rank, 0).unwrap();
        if rank.index == 0 {
            rank.depart();
        } else {
            assert_eq!(swap_words(&mut rank, 0), Err((Cause::Withdrew, 0)));
        }
    });
}

/// Such a label would be a mismatch, and its lines must not be taken for the message's.
#[test]
fn a_send_or_a_receive_takes_no_notice_of_a_label_that_went_ahead_of_the_headers() {
    for (caller, is_small) in [(0, false), (0, true), (1, false), (1, true)] {
        ONE_PREEMPTION.ranks(move |mut rank| {
            rank.is_small = is_small || rank.index == caller;
            let outcome = if rank.index == caller {
                rank.expire_next_call();
                swap_words(&mut rank, 0)
            } else {
                // A short send would not wait.
                rank.pass(&[if rank.index == 0 { LONG_MESSAGE } else { 8 }])
            };
            assert_eq!(outcome, Err((Cause::TimedOut, caller as usize)));
        });
    }
}

/// Only the first block comes to the last barrier.
#[test]
fn a_rank_with_two_blocks_meets_one_with_one() {
    TWO_WAITERS.ranks(|mut rank| {
        (rank.is_small, rank.most_blocks, rank.blocks) = (true, 2, 1 + rank.index);
        swap_words(&mut rank, 0).unwrap();
    });
}

/// A call with one phase reads its last tile after its last fence.
#[test]
fn a_staged_call_after_it_leaves_alone_the_tiles_of_one_before() {
    ONE_PREEMPTION.ranks(|mut rank| {
        (rank.is_small, rank.has_one_phase) = (true, true);
        rank.all_reduce(Plan { bytes: 8, ..Plan::STAGED }).unwrap();
        swap_words(&mut rank, 0).unwrap();
        rank.all_reduce(Plan { bytes: 8, ..Plan::STAGED }).unwrap();
    });
}
