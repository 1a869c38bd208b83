// SPDX-License-Identifier: Apache-2.0
//! Users' signals and barriers, and the end of a wait for a rank that has gone.

use super::rank::{read, write};
use super::search::TWO_PREEMPTIONS;
use crate::abi::{DeviceError, DeviceStatus, Handle, ProxyContexts, Roster};
use crate::arch::{run_grid, Address, Flag};
use crate::{Aborted, Context, Crew, Window};
use core::sync::atomic::Ordering::{Relaxed, Release};

/// A part of a rank's memory.
fn place(rank: u32, part: u64) -> Address {
    u64::from(rank + 8) << 32 | part << 16
}

fn status(rank: u32) -> DeviceStatus {
    // SAFETY: model memory holds zeroes at every address.
    unsafe { DeviceStatus::at(place(rank, 1)) }
}

fn payload(rank: u32) -> Address {
    place(rank, 2)
}

fn run(rank: u32, kernel: impl Fn(Context) -> Result<(), Aborted> + Sync, expected: Result<(), Aborted>) {
    let table = place(rank, 3);
    (0..2).for_each(|local_peer| write(table + u64::from(local_peer) * 8, place(local_peer, 0)));
    let handle = Handle {
        version: Handle::VERSION,
        barriers: 1,
        channels: 1,
        stamps: 0,
        // SAFETY: as above.
        latch: unsafe { Flag::at(place(rank, 0)) },
        status: status(rank),
        first_barrier: 128,
        first_channel: 256,
        first_stamp: 384,
        teams: [Roster { table: 0, size: 2, rank }; 3],
        proxies: ProxyContexts::default(),
        reserved: Default::default(),
        flags: Window::new(1, (place(rank, 0), 512), table, (rank, 2), true),
    };
    // SAFETY: the handle is live, and the context is not kept.
    unsafe { run_grid(1, 1, |thread| assert_eq!(Context::new(thread, &handle.into()).and_then(&kernel), expected)) }
        .unwrap();
}

/// What the host of rank 1 does once rank 0 has gone.
fn leave() {
    let (word, bit) = status(1).gone(0);
    word.store(bit, Release);
    status(1).commands().store(DeviceStatus::SOME_GONE, Relaxed);
}

#[test]
fn signals_order_writes_before_reads_and_reads_before_writes() {
    TWO_PREEMPTIONS.threads(2, |rank| {
        let kernel = |context: Context| {
            let (channel, crew) = (context.memory_channel(1 - rank, 0)?, Crew::thread());
            (1..=2).try_for_each(|round| {
                if rank == 0 {
                    write(payload(1), round);
                    channel.signal(crew).and_then(|()| channel.wait(crew))
                } else {
                    channel.wait(crew)?;
                    assert_eq!(read(payload(1)), round);
                    channel.signal(crew)
                }
            })
        };
        run(rank, kernel, Ok(()));
    });
}

#[test]
fn the_hosts_barrier_does_so_too() {
    TWO_PREEMPTIONS.threads(2, |rank| {
        let kernel = |context: Context| {
            write(payload(1 - rank), 1);
            context.host_barrier(Crew::thread(), 0)?;
            assert_eq!(read(payload(rank)), 1);
            context.host_barrier(Crew::thread(), 0).map(|()| write(payload(1 - rank), 2))
        };
        run(rank, kernel, Ok(()));
    });
}

#[test]
fn a_rank_that_signals_and_leaves_is_not_missed() {
    TWO_PREEMPTIONS.threads(2, |rank| match rank {
        0 => run(0, |context| context.memory_channel(1, 0)?.signal(Crew::thread()).map(|()| leave()), Ok(())),
        _ => run(1, |context| context.memory_channel(0, 0)?.wait(Crew::thread()), Ok(())),
    });
}

#[test]
fn one_that_only_leaves_is_named_and_the_waiter_signals_no_more() {
    TWO_PREEMPTIONS.threads(2, |rank| {
        if rank == 0 {
            return leave();
        }
        run(1, |context| context.memory_channel(0, 0)?.wait(Crew::thread()), Err(Aborted));
        run(1, |context| context.memory_channel(0, 0)?.signal(Crew::thread()), Err(Aborted));
        assert_eq!(status(1).report(), Some((DeviceError::Lost, 0)));
    });
}
