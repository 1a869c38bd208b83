// SPDX-License-Identifier: Apache-2.0
//! Kernels that use each primitive within a host.

use crate::{last_crew, pattern, Arguments};
use quoit_kernels::{
    unroll, Aborted, Bf16, Context, Crew, Op, Places, Scope, Thread, F16, F8E4M3, F8E5M2, PACKET_BYTES,
};

/// The bytes of each window that a block has to itself.
pub const REGION: u64 = 1 << 15;
/// In place of a member or a rank that there is not.
pub const NONE: u64 = u64::MAX;

/// Notes each team's size and rank, the rank of each member up to `numbers[0]`, and the member for each rank likewise.
#[inline(always)]
pub unsafe fn teams(context: Context, _: Thread, arguments: &Arguments) -> Result<(), Aborted> {
    let count = arguments.numbers[0] as u32;
    unroll!(for index in 3 => {
        let (team, first) = (context.team([Scope::World, Scope::Host, Scope::Rail][index]), index as u32 * (2 + 2 * count));
        arguments.note(first, team.size().into());
        arguments.note(first + 1, team.rank().into());
        for at in Crew::thread().share_of(count) {
            arguments.note(first + 2 + at, team.world_rank(at).map_or(NONE, u64::from));
            arguments.note(first + 2 + count + at, team.member(at).map_or(NONE, u64::from));
        }
    });
    Ok(())
}

/// Each thread of the last crew notes the crew's size, and twice over a sum of its threads' places from 1.
#[inline(always)]
pub unsafe fn sum(context: Context, thread: Thread, arguments: &Arguments) -> Result<(), Aborted> {
    if let Some(crew) = last_crew(thread, arguments.numbers[0]) {
        let place = (crew.index() + 1) as f32;
        arguments.note(3 * crew.index(), crew.size().into());
        arguments.note(3 * crew.index() + 1, context.sum(crew, place)? as u64);
        arguments.note(3 * crew.index() + 2, context.sum(crew, 2.0 * place)? as u64);
    }
    Ok(())
}

/// Whether all `bytes` bytes at `data` are what `local_peer` writes in `round`. It looks at the last first.
#[inline(always)]
pub(crate) unsafe fn all_match(
    context: Context,
    crew: Crew,
    data: *const u8,
    bytes: u32,
    local_peer: u32,
    round: u32,
) -> Result<bool, Aborted> {
    let is_wrong = |&back: &u32| *data.add((bytes - 1 - back) as usize) != pattern(local_peer, round, bytes - 1 - back);
    Ok(context.sum(crew, crew.share_of(bytes).filter(is_wrong).count() as f32)? == 0.0)
}

#[inline(always)]
pub(crate) unsafe fn fill(crew: Crew, data: *mut u8, bytes: u32, local_peer: u32, round: u32) {
    crew.share_of(bytes).for_each(|index| *data.add(index as usize) = pattern(local_peer, round, index));
}

pub const BY_PUT: u64 = 0;
pub const BY_GET: u64 = 1;
pub const BY_POINTER: u64 = 2;
pub const BY_PACKETS: u64 = 3;

/// Passes new bytes from window 0 to the next local peer's window 1 in each round. Each block notes the rounds that were right.
#[inline(always)]
pub unsafe fn ring(context: Context, thread: Thread, arguments: &Arguments) -> Result<(), Aborted> {
    let ([kind, way, rounds, bytes, from, to, ..], windows) = (arguments.numbers, &arguments.windows);
    let crew = if let Some(crew) = last_crew(thread, kind) { crew } else { return Ok(()) };
    let (own, local_peers, block) =
        (context.team(Scope::Host).rank(), context.team(Scope::Host).size(), thread.block());
    let (next, previous) =
        (if own + 1 == local_peers { 0 } else { own + 1 }, if own == 0 { local_peers - 1 } else { own - 1 });
    let (ahead, behind) = (context.memory_channel(next, 2 * block)?, context.memory_channel(previous, 2 * block)?);
    let region = u64::from(block) * REGION;
    let (source, destination, mut right) = (arguments.at(0, region + from), arguments.at(1, region + to), 0);
    for round in Crew::thread().share_of(rounds as u32) {
        if way == BY_POINTER {
            fill(crew, context.peer_pointer(&windows[1], next, region + to, bytes)?, bytes as u32, own, round);
        } else {
            fill(crew, source, bytes as u32, own, round);
        }
        if way == BY_PUT {
            ahead.put(crew, source, (&windows[1], region + to), bytes)?;
        }
        if way == BY_PACKETS {
            let stamp = context.next_stamp(crew, block)?;
            ahead.put_packets(crew, source, (&windows[2], region), bytes, stamp)?;
            behind.get_packets(crew, (&windows[2], region), destination, bytes, stamp)?;
        } else {
            ahead.signal(crew)?;
            behind.wait(crew)?;
        }
        if way == BY_GET {
            behind.get(crew, (&windows[0], region + from), destination, bytes)?;
        }
        right += u64::from(all_match(context, crew, destination, bytes as u32, previous, round)?);
        context.memory_channel(previous, 2 * block + 1)?.signal(crew)?;
        context.memory_channel(next, 2 * block + 1)?.wait(crew)?;
    }
    if crew.index() == 0 {
        arguments.note(block, right);
    }
    Ok(())
}

/// Copies new bytes to every local peer between barriers. Each block notes how many local peers' bytes were right in all.
#[inline(always)]
pub unsafe fn barrier(context: Context, thread: Thread, arguments: &Arguments) -> Result<(), Aborted> {
    let [kind, rounds, bytes, ..] = arguments.numbers;
    let crew = if let Some(crew) = last_crew(thread, kind) { crew } else { return Ok(()) };
    let (host, block, mut right) = (context.team(Scope::Host), thread.block(), 0);
    let slot = |local_peer| u64::from(block) * REGION + u64::from(local_peer) * bytes;
    for round in Crew::thread().share_of(rounds as u32) {
        fill(crew, arguments.at(0, slot(0)), bytes as u32, host.rank(), round);
        context.copy(
            crew,
            arguments.at(0, slot(0)),
            Places::on_host(&arguments.windows[1], slot(host.rank())),
            bytes,
        )?;
        context.host_barrier(crew, block)?;
        for local_peer in Crew::thread().share_of(host.size()) {
            right += u64::from(all_match(
                context,
                crew,
                arguments.at(1, slot(local_peer)),
                bytes as u32,
                local_peer,
                round,
            )?);
        }
        context.host_barrier(crew, block)?;
    }
    if crew.index() == 0 {
        arguments.note(block, right);
    }
    Ok(())
}

/// In each round every thread of one block swaps a packet with each of up to four local peers, and notes the right rounds.
#[inline(always)]
pub unsafe fn packets(context: Context, thread: Thread, arguments: &Arguments) -> Result<(), Aborted> {
    let (host, window, mut right) = (context.team(Scope::Host), &arguments.windows[2], 0);
    for _ in Crew::thread().share_of(arguments.numbers[0] as u32) {
        let stamp = context.next_stamp(Crew::block(thread), 0)?;
        let offset = |local_peer: u32| u64::from((thread.index() * 2 + stamp % 2) * 4 + local_peer) * PACKET_BYTES;
        let data = |local_peer: u32| u64::from(stamp) << 40 | u64::from(thread.index()) << 8 | u64::from(local_peer);
        for local_peer in Crew::thread().share_of(host.size()) {
            context.send_packet(window, local_peer, offset(host.rank()), stamp, data(host.rank()))?;
        }
        let sender = |index: usize| Some(index as u32).filter(|&local_peer| local_peer < host.size());
        let words = context.receive_packets::<4>(window, stamp, NONE, |index| {
            sender(index).map(|local_peer| (local_peer, offset(local_peer)))
        })?;
        let mut is_right = true;
        unroll!(for index in 4 => { is_right &= words[index] == sender(index).map_or(NONE, data) });
        right += u64::from(is_right);
    }
    arguments.note(thread.index(), right);
    Ok(())
}

/// Each local peer reduces its `count` elements of everybody's window 0 into everybody's window 1. Window 2 has factors.
#[inline(always)]
pub unsafe fn reduce(context: Context, thread: Thread, arguments: &Arguments) -> Result<(), Aborted> {
    let ([kind, data_type, operator, count, size, from, to, _], windows) = (arguments.numbers, &arguments.windows);
    let crew = if let Some(crew) = last_crew(thread, kind) { crew } else { return Ok(()) };
    let own = u64::from(context.team(Scope::Host).rank()) * count * size;
    let (from, to) = (Places::on_host(&windows[0], from + own), Places::on_host(&windows[1], to + own));
    let op = match operator {
        0 => Op::Sum,
        1 => Op::Product,
        2 => Op::Min,
        3 => Op::Max,
        4 => Op::Average,
        _ => Op::PreMulSum(Places::on_host(&windows[2], 0)),
    };
    context.host_barrier(crew, 0)?;
    macro_rules! by_type {
        ($($code:pat => $type:ty),*) => {
            match data_type {
                $($code => context.reduce::<$type>(crew, op, from, to, count)?,)*
            }
        };
    }
    by_type!(0 => i8, 1 => u8, 2 => i32, 3 => u32, 4 => i64, 5 => u64, 6 => F16, 7 => Bf16, 8 => f32, 9 => f64, 10 => F8E4M3, _ => F8E5M2);
    context.host_barrier(crew, 0)
}

/// Sums all local peers' window 0 into this rank's window 1, and then scales that in place by the first element of window 2.
#[inline(always)]
pub unsafe fn reduce_to_one(context: Context, thread: Thread, arguments: &Arguments) -> Result<(), Aborted> {
    let (crew, count, sum) = (Crew::block(thread), arguments.numbers[0], Places::at(arguments.at(1, 0)));
    context.host_barrier(crew, 0)?;
    context.reduce::<f32>(crew, Op::Sum, Places::on_host(&arguments.windows[0], 0), sum, count)?;
    context.reduce::<f32>(crew, Op::PreMulSum(Places::at(arguments.at(2, 0))), sum, sum, count)?;
    context.host_barrier(crew, 0)
}
