// SPDX-License-Identifier: Apache-2.0
//! Three ways to bring a row's sum to the block that normalises it. There are at most `N` ranks, and each function is
//! unsafe for the reasons of [`Kernel::run`](crate::Kernel::run).

use crate::row::{add, finish, own, NOTHING};
use crate::Layer;
use quoit_kernels::{unroll, Aborted, Context, Crew, Thread, Window, PACKET_BYTES};

/// One launch's packets. Launches take the window's halves in turn, so a quick rank overwrites nothing unread.
#[derive(Clone, Copy)]
struct Round<'a> {
    context: Context<'a>,
    window: &'a Window,
    stamp: u32,
}

impl Round<'_> {
    #[inline(always)]
    fn offset(self, packet: u32) -> u64 {
        u64::from(self.stamp % 2) * (self.window.bytes() / 2) + u64::from(packet) * PACKET_BYTES
    }

    #[inline(always)]
    unsafe fn send(self, local_peer: u32, packet: u32, word: u64) -> Result<(), Aborted> {
        self.context.send_packet(self.window, local_peer, self.offset(packet), self.stamp, word)
    }

    /// `packet` gives a sender and a packet for each term of a sum.
    #[inline(always)]
    unsafe fn receive<const N: usize>(self, packet: impl Fn(u32) -> Option<(u32, u32)>) -> Result<[u64; N], Aborted> {
        let place = |index| packet(index as u32).map(|(local_peer, packet)| (local_peer, self.offset(packet)));
        self.context.receive_packets(self.window, self.stamp, NOTHING, place)
    }
}

/// This thread's share of `0..count`, dealt so that even a little work is spread over all blocks.
#[inline(always)]
fn spread(thread: Thread, count: u32) -> impl Iterator<Item = u32> {
    let each = divide_up(count, thread.blocks());
    let first = thread.block() * each;
    Crew::block(thread).share_of(each.min(count.saturating_sub(first))).map(move |index| first + index)
}

/// The block's share of `0..count`.
#[inline(always)]
fn turns(thread: Thread, count: u32) -> impl Iterator<Item = u32> {
    Crew::thread()
        .share_of(count)
        .map(move |turn| thread.block() + turn * thread.blocks())
        .take_while(move |&at| at < count)
}

/// Checked, or the GPU would be given a trap.
#[inline(always)]
fn divide_up(count: u32, parts: u32) -> u32 {
    (count + parts - 1).checked_div(parts).unwrap_or(0)
}

#[inline(always)]
pub(crate) unsafe fn one_shot<const N: usize>(context: Context, thread: Thread, layer: &Layer) -> Result<(), Aborted> {
    let (rank, ranks, words) = (layer.partial.host_rank(), layer.partial.host_size(), layer.rows * layer.width);
    let stamp = context.next_stamp(Crew::block(thread), thread.block())?;
    let (round, is_peer) =
        (Round { context, window: &layer.packets, stamp }, |local_peer| local_peer < ranks && local_peer != rank);
    for word in spread(thread, words) {
        let term = *own(&layer.partial, word);
        unroll!(for local_peer in N => {
            if is_peer(local_peer as u32) {
                round.send(local_peer as u32, rank * words + word, term)?;
            }
        });
    }
    let sum = |word| {
        let term = *own(&layer.partial, word);
        let mut terms =
            round.receive::<N>(|local_peer| is_peer(local_peer).then_some((local_peer, local_peer * words + word)))?;
        unroll!(for local_peer in N => { terms[local_peer] = if local_peer as u32 == rank { term } else { terms[local_peer] } });
        Ok(add(terms))
    };
    finish_own_rows(context, thread, layer, sum)
}

#[inline(always)]
pub(crate) unsafe fn two_shot<const N: usize>(context: Context, thread: Thread, layer: &Layer) -> Result<(), Aborted> {
    let (rank, ranks) = (layer.partial.host_rank(), layer.partial.host_size());
    let stamp = context.next_stamp(Crew::block(thread), thread.block())?;
    let (round, slice) = (Round { context, window: &layer.packets, stamp }, divide_up(layer.rows * layer.width, ranks));
    for index in spread(thread, slice) {
        let mut terms = [0; N];
        unroll!(for local_peer in N => { terms[local_peer] = *own(&layer.partial, (local_peer as u32).min(ranks - 1) * slice + index) });
        unroll!(for local_peer in N => {
            if (local_peer as u32) < ranks {
                round.send(local_peer as u32, rank * slice + index, terms[local_peer])?;
            }
        });
    }
    let first_sum = ranks * slice;
    for index in spread(thread, slice) {
        let sum = add(round
            .receive::<N>(|local_peer| (local_peer < ranks).then_some((local_peer, local_peer * slice + index)))?);
        unroll!(for local_peer in N => {
            if (local_peer as u32) < ranks {
                round.send(local_peer as u32, first_sum + rank * slice + index, sum)?;
            }
        });
    }
    let sum = |word: u32| round.receive::<1>(|_| Some((word.checked_div(slice)?, first_sum + word))).map(|[sum]| sum);
    finish_own_rows(context, thread, layer, sum)
}

#[inline(always)]
pub(crate) unsafe fn direct<const N: usize>(context: Context, thread: Thread, layer: &Layer) -> Result<(), Aborted> {
    let (rank, ranks, block) = (layer.partial.host_rank(), layer.partial.host_size(), Crew::block(thread));
    let on = |window: &Window, local_peer: usize, word: u32| {
        (window.address_on(local_peer as u32) as *mut u64).add(word as usize)
    };
    let sum = |word| {
        let mut terms = [NOTHING; N];
        unroll!(for local_peer in N => {
            if (local_peer as u32) < ranks {
                terms[local_peer] = *on(&layer.partial, local_peer, word);
            }
        });
        Ok(add(terms))
    };
    let write = |window: &Window, word, value| {
        unroll!(for local_peer in N => {
            if (local_peer as u32) < ranks {
                *on(window, local_peer, word) = value;
            }
        });
    };
    context.host_barrier(block, thread.block())?;
    for row in turns(thread, divide_up(layer.rows, ranks)).map(|turn| turn * ranks + rank) {
        if row < layer.rows {
            finish(context, block, layer, row, sum, write, || {})?;
        }
    }
    context.host_barrier(block, thread.block())
}

#[inline(always)]
pub(crate) unsafe fn norm_alone(context: Context, thread: Thread, layer: &Layer) -> Result<(), Aborted> {
    finish_own_rows(context, thread, layer, |word| Ok(*own(&layer.normed, word)))
}

/// Finishes every row, for this rank alone.
#[inline(always)]
unsafe fn finish_own_rows(
    context: Context,
    thread: Thread,
    layer: &Layer,
    sum: impl Fn(u32) -> Result<u64, Aborted> + Copy,
) -> Result<(), Aborted> {
    for row in turns(thread, layer.rows) {
        let write = |window: &Window, word, value| *own(window, word) = value;
        let summed = || {
            if row + thread.blocks() >= layer.rows {
                thread.admit_next_kernel();
            }
        };
        finish(context, Crew::block(thread), layer, row, sum, write, summed)?;
    }
    Ok(())
}
