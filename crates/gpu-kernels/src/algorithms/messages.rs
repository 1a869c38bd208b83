// SPDX-License-Identifier: Apache-2.0
//! Sends and receives, from a list or from a collective that only moves data between pairs.

use super::message_list::List;
use super::routes::{check_routes, route};
use crate::abi::{Collective, Launch, Message};
use crate::arch::Thread;
use crate::call::{Barrier, Prologue};
use crate::channel::{exchange, flush, rank_after, Endpoint, Messages, RemoteHeaderCheck};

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
            block.post_header();
            block.verify()?;
            if HOSTS {
                RemoteHeaderCheck::run(block)?;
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
            flush(block)?;
        }
        Ok(())
    });
}

#[inline(always)]
fn is_call(launch: &Launch) -> bool {
    launch.signature.collective != Collective::Messages
}

impl<const HOSTS: bool> Messages for List<'_, HOSTS> {
    const HAS_REMOTE: bool = HOSTS;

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
    unsafe fn local_count(&self, end: Endpoint) -> u64 {
        let slot = u64::from(end.index(self.block.launch.ranks));
        if is_call(self.block.launch) {
            1
        } else {
            self.word(slot + 1) - self.word(slot)
        }
    }

    #[inline(always)]
    fn remote_ends(&self) -> u32 {
        let launch = self.block.launch;
        match HOSTS {
            true if is_call(launch) => 2 * (self.ranks() - launch.ranks),
            true => launch.remote_ends.into(),
            false => 0,
        }
    }

    #[inline(always)]
    unsafe fn remote_end(&self, place: u32) -> Endpoint {
        let network = &self.block.launch.network;
        if is_call(self.block.launch) {
            // Each host begins with the next, which spreads the load.
            let index = rank_after(network.table.first_index(network.host + 1), place / 2, self.ranks());
            return Endpoint { peer: network.table.rank_with(index), receives: place % 2 == 1 };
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
