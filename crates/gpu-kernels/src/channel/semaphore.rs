// SPDX-License-Identifier: Apache-2.0
//! Counting signals between two ranks of a host, and the host's barrier, which is made of them.

use super::{Context, Scope};
use crate::abi::{DeviceError, Handle, NOBODY};
use crate::arch::{self, Flag};
use crate::sync::{PostFlag, WaitFlag};
use crate::{Aborted, Crew};
use core::sync::atomic::Ordering::{Relaxed, Release};

/// This rank's end. Its counts are in device memory, so they carry on from one kernel or replay to the next.
#[derive(Clone, Copy)]
pub(super) struct Semaphore<'a> {
    pub(super) context: Context<'a>,
    /// The offset of a row with a semaphore for each local peer.
    row: u64,
    pub(super) local_peer: u32,
}

impl<'a> Semaphore<'a> {
    /// # Safety
    /// The handle has more than `index` rows from `first`, and `local_peer` is on the host.
    #[inline(always)]
    pub(super) unsafe fn new(context: Context<'a>, first: u64, index: u32, local_peer: u32) -> Semaphore<'a> {
        let local_peers = u64::from(context.team(Scope::Host).size());
        Semaphore { context, row: first + u64::from(index) * local_peers * Handle::SEMAPHORE_BYTES, local_peer }
    }

    #[inline(always)]
    fn own(self, word: u64) -> Flag {
        let offset = self.row + u64::from(self.local_peer) * Handle::SEMAPHORE_BYTES + word;
        // SAFETY: `new` was promised that the semaphore exists.
        unsafe { Flag::at(self.context.handle.flags.address() + offset) }
    }

    /// Where the local peer counts this rank's signals.
    #[inline(always)]
    fn remote_end(self) -> Flag {
        let offset = self.row + u64::from(self.context.team(Scope::Host).rank()) * Handle::SEMAPHORE_BYTES;
        // SAFETY: as above, as all ranks have the same semaphores.
        unsafe { Flag::at(self.context.handle.flags.address_on(self.local_peer) + offset + Handle::ARRIVED) }
    }

    /// Counts one more signal as sent, and returns where to post how many that makes.
    #[inline(always)]
    fn advance(self) -> Result<(Flag, u64), Aborted> {
        let next = (self.remote_end(), advance(self.own(Handle::SENT)));
        self.context.is_sound().map(|()| next)
    }

    /// Signals, after all that this thread has done or has synced with.
    #[inline(always)]
    pub(super) fn signal(self) -> Result<(), Aborted> {
        self.advance().map(|(flag, count)| PostFlag(flag).post(count))
    }

    /// Waits for the next signal.
    #[inline(always)]
    pub(super) fn wait(self) -> Result<(), Aborted> {
        let (arrived, count) = (WaitFlag(self.own(Handle::ARRIVED)), advance(self.own(Handle::AWAITED)));
        self.context.spin(|| self.context.world_rank_of(self.local_peer), || arrived.has_reached(count))
    }
}

/// Adds one to a count that only one crew uses at a time.
#[inline(always)]
fn advance(count: Flag) -> u64 {
    // Relaxed: its users are ordered by their barriers, or by the ends of kernels.
    let next = count.load(Relaxed).wrapping_add(1);
    count.store(next, Relaxed);
    next
}

impl Context<'_> {
    /// Returns once a crew on every rank of the host has come to barrier `index`, with all that those crews did before
    /// in view. Crews of one rank that run at the same time use different barriers.
    #[inline(always)]
    pub fn host_barrier(self, crew: Crew, index: u32) -> Result<(), Aborted> {
        self.require(index < self.handle.barriers, DeviceError::NoSuchBarrier, index.into())?;
        self.sync(crew)?;
        let host = self.team(Scope::Host);
        // SAFETY: the index was checked, and the local peers are the host's.
        let semaphore = |local_peer| unsafe { Semaphore::new(self, self.handle.first_barrier, index, local_peer) };
        let local_peers = || crew.share_of(host.size()).filter(|&local_peer| local_peer != host.rank());
        let mut has_fenced = false;
        let signalled = local_peers().try_for_each(|local_peer| {
            let (flag, count) = semaphore(local_peer).advance()?;
            // Release, as in a signal; but one fence serves all of this thread's local peers.
            if !core::mem::replace(&mut has_fenced, true) {
                arch::fence(Release);
            }
            flag.store(count, Relaxed);
            Ok(())
        });
        self.agree(crew, signalled.and_then(|()| local_peers().try_for_each(|local_peer| semaphore(local_peer).wait())))
    }

    #[inline(always)]
    pub(super) fn world_rank_of(self, local_peer: u32) -> u32 {
        self.team(Scope::Host).world_rank(local_peer).unwrap_or(NOBODY)
    }
}
