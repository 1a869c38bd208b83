// SPDX-License-Identifier: Apache-2.0
//! Sends and receives, from a list or from a collective that only moves data between pairs.

use super::routes::{check_routes, route};
use crate::abi::{Collective, Launch, Message};
use crate::arch::{Address, Flag, Thread, ROW_WORDS};
use crate::call::{Barrier, Block, Prologue};
use crate::channel::{exchange, rank_after, Endpoint, Messages, RemoteChannel, RemoteHeaderCheck, STATE_WORDS};
use crate::sync::Aborted;
use core::sync::atomic::Ordering::Relaxed;

/// `HOSTS` says whether the job spans hosts.
#[inline(always)]
pub(crate) unsafe fn messages<const HOSTS: bool>(thread: Thread, launch: &Launch) {
    let launch = thread.stash(launch);
    let prologue =
        if is_call(launch) { Prologue::new(thread, launch) } else { Prologue::between_calls(thread, launch) };
    prologue.run(|block| {
        let list = List::<HOSTS> { block };
        let is_uneven = || launch.signature.collective == Collective::AllToAllV;
        list.cache()?;
        if is_call(launch) {
            block.refuse_running_messages()?;
            if HOSTS {
                RemoteHeaderCheck::open(block)?.reach()?;
            } else {
                block.post_header();
                block.verify()?;
            }
        }
        if is_uneven() {
            check_routes(list)?;
        }
        exchange(block, &list)?;
        // Only two ranks compare a pair's counts, and no other may succeed until they have.
        match is_uneven() && block.index() == 0 {
            true if HOSTS => RemoteHeaderCheck::barrier_all(block)?,
            true => {
                let mut barrier = Barrier::new(block);
                barrier.arrive_unfenced()?;
                barrier.wait()?;
            }
            false => {}
        }
        if HOSTS && block.index() == 0 {
            RemoteChannel::flush(block)?;
        }
        Ok(())
    });
}

#[inline(always)]
fn is_call(launch: &Launch) -> bool {
    launch.signature.collective != Collective::Messages
}

/// A launch's list of messages, or of counts and offsets.
#[derive(Clone, Copy)]
pub(super) struct List<'a, const HOSTS: bool> {
    pub(super) block: &'a Block<'a>,
}

/// As much of the list as fits beside the connections is read once, by all threads together.
const CACHED_WORDS: u32 = ROW_WORDS as u32 - STATE_WORDS;

/// Relaxed, and so never from a stale cache: the host, or an earlier kernel, wrote it.
#[inline(always)]
pub(super) unsafe fn array_word(array: Address, index: u64) -> u64 {
    Flag::at(array + index * 8).load(Relaxed)
}

impl<const HOSTS: bool> List<'_, HOSTS> {
    /// The size of the job.
    #[inline(always)]
    pub(super) fn ranks(self) -> u32 {
        if HOSTS {
            self.block.launch.network.table.ranks
        } else {
            self.block.launch.ranks
        }
    }

    #[inline(always)]
    unsafe fn cache(self) -> Result<(), Aborted> {
        let (block, launch) = (self.block, self.block.launch);
        for index in block.share_of(launch.list_words.min(CACHED_WORDS.into()) as u32) {
            let value = launch.list_word(index);
            block.thread.set_row_word(STATE_WORDS + index, value);
        }
        block.sync()
    }

    #[inline(always)]
    pub(super) unsafe fn word(self, index: u64) -> u64 {
        if index < CACHED_WORDS.into() {
            self.block.thread.row_word(STATE_WORDS + index as u32)
        } else {
            array_word(self.block.launch.long_list, index)
        }
    }

    #[inline(always)]
    unsafe fn message(self, index: u64, after: u64) -> Option<Message> {
        let start = u64::from(2 * self.block.launch.ranks + 1) + index * 5;
        (index < after).then(|| Message::from_words(|field| self.word(start + field)))
    }

    #[inline(always)]
    unsafe fn remote_word(self, place: u32, which: u64) -> u64 {
        self.word(self.block.launch.list_words - 2 * u64::from(self.block.launch.remote_ends - place) + which)
    }
}

impl<const HOSTS: bool> Messages for List<'_, HOSTS> {
    #[inline(always)]
    unsafe fn local(&self, end: Endpoint, index: u64) -> Option<Message> {
        let (launch, network) = (self.block.launch, &self.block.launch.network);
        if is_call(launch) {
            let peer = if HOSTS { network.table.member(network.host, end.peer) } else { end.peer };
            return route(*self, Endpoint { peer, ..end }, index);
        }
        let slot = u64::from(end.index(launch.ranks));
        self.message(self.word(slot) + index, self.word(slot + 1))
    }

    #[inline(always)]
    unsafe fn is_alone(&self, end: Endpoint) -> bool {
        let slot = u64::from(end.index(self.block.launch.ranks));
        is_call(self.block.launch) || self.word(slot + 1) - self.word(slot) <= 1
    }

    #[inline(always)]
    fn remote_ends(&self) -> u32 {
        let launch = self.block.launch;
        match HOSTS && self.block.index() == 0 {
            true if is_call(launch) => 2 * (self.ranks() - launch.ranks),
            true => launch.remote_ends,
            false => 0,
        }
    }

    #[inline(always)]
    unsafe fn remote_end(&self, place: u32) -> Endpoint {
        let network = &self.block.launch.network;
        if is_call(self.block.launch) {
            // Each host begins with the next, which spreads the load.
            let seat = rank_after(network.table.first_index(network.host + 1), place / 2, self.ranks());
            return Endpoint { peer: network.table.rank_in(seat), receives: place % 2 == 1 };
        }
        let end = self.remote_word(place, 0) as u32;
        Endpoint { peer: end / 2, receives: end % 2 == 1 }
    }

    #[inline(always)]
    unsafe fn remote(&self, place: u32, index: u64) -> Option<Message> {
        if is_call(self.block.launch) {
            return route(*self, self.remote_end(place), index);
        }
        let bounds = self.remote_word(place, 1);
        self.message((bounds & 0xffff_ffff) + index, bounds >> 32)
    }
}
