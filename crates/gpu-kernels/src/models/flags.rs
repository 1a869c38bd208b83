// SPDX-License-Identifier: Apache-2.0
//! Payload that is ordered by flags: it is seen once posted, and never overwritten while it is read.

use super::rank::{read, write, Plan};
use super::search::{ONE_PREEMPTION, TWO_PREEMPTIONS};
use crate::call::Barrier;
use crate::sync::{PostFlag, WaitFlag};

#[test]
fn payload_is_seen_after_the_wait() {
    TWO_PREEMPTIONS.ranks(|mut rank| {
        rank.run(|block| {
            let scratch = block.launch.scratch_of(1);
            let (slot, flag) = (scratch.slot(block.launch.layout.ring, 0), scratch.fifo(0, 0).tail);
            if block.launch.rank == 0 {
                write(slot, 7);
                PostFlag(flag).post(1);
            } else {
                WaitFlag(flag).wait(block, 1)?;
                assert_eq!(read(slot), 7);
            }
            Ok(())
        });
    });
}

#[test]
fn a_barrier_orders_writes_before_reads_and_reads_before_writes() {
    TWO_PREEMPTIONS.ranks(|mut rank| {
        let (own, peer) = (rank.index, rank.peer());
        rank.run(|block| {
            let slot_of = |rank| block.launch.scratch_of(rank).slot(block.launch.layout.staging, 0);
            let mut barrier = Barrier::new(block);
            for round in 1..=2 {
                write(slot_of(peer), round);
                barrier.sync()?;
                assert_eq!(read(slot_of(own)), round);
                barrier.sync()?;
            }
            Ok(())
        });
    });
}

#[test]
fn a_quick_rank_does_not_overwrite_what_its_last_call_staged() {
    ONE_PREEMPTION.ranks(|mut rank| {
        rank.all_reduce(Plan::STAGED).unwrap();
        rank.all_reduce(Plan::STAGED).unwrap();
    });
}

/// Each rank has three tiles, so a slot is refilled after its result has been collected.
#[test]
fn a_result_that_is_handed_back_is_read_before_its_slot_is_refilled() {
    ONE_PREEMPTION.ranks(|mut rank| {
        rank.reuses_slots = true;
        rank.all_reduce(Plan { bytes: 96, ..Plan::STAGED }).unwrap();
    });
}

/// Each rank has five tiles, so every set of slots is refilled. The ranks take different kernels.
#[test]
fn a_pipelined_slot_is_read_after_it_is_filled_and_before_it_is_refilled() {
    ONE_PREEMPTION.ranks(|mut rank| {
        (rank.lag, rank.staging_depth) = (2, 4);
        let plan = if rank.index == 0 { Plan::STAGED } else { Plan::STAGED_ALIGNED };
        rank.all_reduce(Plan { bytes: 160, ..plan }).unwrap();
    });
}

#[test]
fn calls_go_through_host_memory_with_their_state_apart() {
    ONE_PREEMPTION.ranks(|mut rank| {
        rank.is_through_host = true;
        let plan = if rank.index == 0 { Plan::STAGED } else { Plan::STAGED_ALIGNED };
        rank.all_reduce(plan).unwrap();
        rank.all_reduce(plan).unwrap();
    });
}

#[test]
fn calls_of_either_lag_follow_each_other() {
    for lags in [[2, 2], [2, 1], [1, 2]] {
        ONE_PREEMPTION.ranks(move |mut rank| {
            (rank.staging_depth, rank.has_one_phase) = (4, true);
            for lag in lags {
                rank.lag = lag;
                rank.all_reduce(Plan { bytes: 16, ..Plan::STAGED }).unwrap();
            }
        });
    }
}

#[test]
fn the_simple_ring_sums() {
    ONE_PREEMPTION.ranks(|mut rank| rank.all_reduce(Plan::RING).unwrap());
}
