// SPDX-License-Identifier: Apache-2.0
//! Talking to one rank of the host, by loads and stores.

use super::semaphore::Semaphore;
use super::{Context, Places};
use crate::abi::DeviceError;
use crate::{Aborted, Crew, Window};

/// A way to one rank of the host, with a count of the signals in each direction. The calling threads move the data.
///
/// Each signal is met by one wait, in order. On each rank, one crew at a time may signal, and one may wait.
///
/// A place is a window and an offset in bytes.
#[derive(Clone, Copy)]
pub struct MemoryChannel<'a>(Semaphore<'a>);

impl<'a> Context<'a> {
    /// The channel with `index` to member `local_peer` of the host team, which may be this rank.
    #[inline(always)]
    pub fn memory_channel(self, local_peer: u32, index: u32) -> Result<MemoryChannel<'a>, Aborted> {
        self.require_local_rank(local_peer)?;
        self.require(index < self.handle.channels, DeviceError::NoSuchChannel, index.into())?;
        // SAFETY: both were checked.
        Ok(MemoryChannel(unsafe { Semaphore::new(self, self.handle.first_channel, index, local_peer) }))
    }
}

impl MemoryChannel<'_> {
    /// Copies `bytes` bytes to a place in the local peer's part. The local peer can rely on them once it has waited for a later
    /// signal.
    ///
    /// # Safety
    /// As for [`Context::copy`].
    #[inline(always)]
    pub unsafe fn put(self, crew: Crew, from: *const u8, to: (&Window, u64), bytes: u64) -> Result<(), Aborted> {
        let Semaphore { context, local_peer, .. } = self.0;
        context.copy(crew, from, Places::at(context.peer_pointer(to.0, local_peer, to.1, bytes)?), bytes)
    }

    /// Copies `bytes` bytes from a place in the local peer's part.
    ///
    /// # Safety
    /// As for [`Context::copy`].
    #[inline(always)]
    pub unsafe fn get(self, crew: Crew, from: (&Window, u64), to: *mut u8, bytes: u64) -> Result<(), Aborted> {
        let Semaphore { context, local_peer, .. } = self.0;
        context.copy(crew, context.peer_pointer(from.0, local_peer, from.1, bytes)?, Places::at(to), bytes)
    }

    /// Signals the local peer, after all that the crew has read or written. A rank whose kernel has failed signals no more.
    #[inline(always)]
    pub fn signal(self, crew: Crew) -> Result<(), Aborted> {
        self.0.context.sync(crew)?;
        self.0.context.agree(crew, if crew.index == 0 { self.0.signal() } else { Ok(()) })
    }

    /// Waits for the local peer's next signal.
    #[inline(always)]
    pub fn wait(self, crew: Crew) -> Result<(), Aborted> {
        self.0.context.agree(crew, if crew.index == 0 { self.0.wait() } else { Ok(()) })
    }

    /// Sends `bytes` bytes, up to 1 GiB, as packets to a place in the local peer's part. They need no signal.
    /// It syncs the crew before and after.
    ///
    /// # Safety
    /// `from` is as for [`Context::copy`], and the packets are as for [`Context::send_packet`].
    #[inline(always)]
    pub unsafe fn put_packets(
        self,
        crew: Crew,
        from: *const u8,
        to: (&Window, u64),
        bytes: u64,
        stamp: u32,
    ) -> Result<(), Aborted> {
        let Semaphore { context, local_peer, .. } = self.0;
        context.packets(to.0, local_peer, to.1, bytes, stamp)?.fill(crew, from)
    }

    /// Waits for the packets of `bytes` bytes that the local peer puts at `from`, in this rank's part, and
    /// copies their data. It syncs the crew before and after.
    ///
    /// # Safety
    /// `to` is as for [`Context::copy`], and the packets are as for [`Context::send_packet`].
    #[inline(always)]
    pub unsafe fn get_packets(
        self,
        crew: Crew,
        from: (&Window, u64),
        to: *mut u8,
        bytes: u64,
        stamp: u32,
    ) -> Result<(), Aborted> {
        let Semaphore { context, local_peer, .. } = self.0;
        context.own_packets(from.0, from.1, bytes, stamp)?.drain(crew, || context.world_rank_of(local_peer), to)
    }
}
