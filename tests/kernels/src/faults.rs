// SPDX-License-Identifier: Apache-2.0
//! Kernels that wait in vain, or make mistakes.

use crate::{last_crew, Arguments};
use core::sync::atomic::Ordering::Acquire;
use quoit_kernels::{Aborted, Context, Crew, Flag, Op, Places, Scope, Thread};

pub const FOR_SIGNAL: u64 = 0;
pub const FOR_BARRIER: u64 = 1;
pub const FOR_PACKETS: u64 = 2;
pub const FOR_PACKET: u64 = 3;
/// The first word of window 0, which the rank of the job in `numbers[2]` is to set.
pub const FOR_FLAG: u64 = 4;
/// The same from anybody.
pub const FOR_ANYBODY: u64 = 5;
pub const FOR_NOTHING: u64 = 6;

/// The last crew waits for the local peer in `numbers[2]`. Then the block signals every local peer, and notes that it got through.
#[inline(always)]
pub unsafe fn stall(context: Context, thread: Thread, arguments: &Arguments) -> Result<(), Aborted> {
    let ([kind, what, peer, ..], window) = (arguments.numbers, &arguments.windows[2]);
    let (peer, block, flag) = (peer as u32, Crew::block(thread), Flag::at(arguments.windows[0].address()));
    if let Some(crew) = last_crew(thread, kind) {
        match what {
            FOR_SIGNAL => context.memory_channel(peer, 0)?.wait(crew)?,
            FOR_BARRIER => context.host_barrier(crew, 0)?,
            FOR_PACKETS => {
                context.memory_channel(peer, 0)?.get_packets(crew, (window, 0), arguments.at(1, 0), 20, 1)?
            }
            FOR_PACKET => {
                context.receive_packets::<2>(window, 1, 0, |index| (index == 1).then_some((peer, 0))).map(drop)?
            }
            FOR_NOTHING => {}
            _ => context.wait_until(crew, (what == FOR_FLAG).then_some(peer), || flag.load(Acquire) != 0)?,
        }
    }
    for local_peer in Crew::thread().share_of(context.team(Scope::Host).size()) {
        context.memory_channel(local_peer, 0)?.signal(block)?;
    }
    if thread.index() == 0 {
        arguments.note(0, 1);
    }
    Ok(())
}

/// Makes the mistake numbered `numbers[0]`, with the value `numbers[1]`.
#[inline(always)]
pub unsafe fn misuse(context: Context, thread: Thread, arguments: &Arguments) -> Result<(), Aborted> {
    let ([mistake, value, ..], window) = (arguments.numbers, &arguments.windows[1]);
    let (crew, own) = (Crew::block(thread), arguments.at(0, 0));
    match mistake {
        0 => context.memory_channel(value as u32, 0).map(drop),
        1 => context.memory_channel(0, value as u32).map(drop),
        2 => context.host_barrier(crew, value as u32),
        3 => context.next_stamp(crew, value as u32).map(drop),
        4 => context.wait_until(crew, Some(value as u32), || true),
        5 => context.memory_channel(0, 0)?.put(crew, own, (window, value), 8),
        6 => context.reduce::<f64>(crew, Op::Max, Places::at(own), Places::on_host(window, value & 7), value),
        7 => context.send_packet(window, 0, value, 1, 1),
        8 => context.receive_packets::<1>(window, 1, 0, |_| Some((0, value))).map(drop),
        9 => context.memory_channel(0, 0)?.put_packets(crew, own, (window, 0), value, 1),
        _ if u64::from(thread.index()) == value => Ok(()),
        _ => context.sync(crew),
    }
}
