// SPDX-License-Identifier: Apache-2.0
//! Packets: the collectives' LL lines, in users' windows.

use super::{Context, Scope};
use crate::abi::{DeviceError, LINE_BYTES, NOBODY};
use crate::arch::{unroll, Address, Flag, Strided};
use crate::reduce::{Span, DEPTH};
use crate::sync::Line;
use crate::{Aborted, Crew, Window};
use core::sync::atomic::Ordering::Relaxed;

/// The size and the alignment of a packet, which holds eight bytes of data and a stamp that says they have arrived.
pub const PACKET_BYTES: u64 = LINE_BYTES;

/// The most data in a run of packets.
const MOST_BYTES: u64 = 1 << 30;

struct AtMostEight<const N: usize>;

impl<const N: usize> AtMostEight<N> {
    const HOLDS: () = assert!(N <= 8, "a thread waits for at most 8 packets at once");
}

impl<'a> Context<'a> {
    /// Counts one more round on stamp counter `index`, and returns its number: 1, 2 and so on, wrapping. The count is
    /// in device memory, so a replayed graph gets a new stamp each time. It syncs the crew.
    ///
    /// Crews that run at the same time use different counters. A rank whose kernel has failed gets no more stamps.
    #[inline(always)]
    pub fn next_stamp(self, crew: Crew, index: u32) -> Result<u32, Aborted> {
        self.require(index < self.handle.stamps, DeviceError::NoSuchStamp, index.into())?;
        // SAFETY: the index was checked.
        let counter = unsafe { Flag::at(self.handle.flags.address() + self.handle.first_stamp + u64::from(index) * 8) };
        // Relaxed: the barriers order these.
        let round = counter.load(Relaxed).wrapping_add(1);
        self.agree(crew, self.is_sound())?;
        // By all, since a branch would split a warp at the barrier.
        counter.store(round, Relaxed);
        self.sync(crew).map(|()| round as u32)
    }

    /// Has this thread send `data` in the packet at `offset` in a local peer's part of `window`.
    ///
    /// The packet must not bear `stamp` already, as zeroed memory bears 0. Nor may it be sent again before it has been
    /// received: rounds in which all hear from all ensure that by taking two buffers in turn.
    ///
    /// # Safety
    /// `window` is as for [`peer_pointer`](Self::peer_pointer). While these bytes are in use as a packet, nothing
    /// accesses them in another way.
    #[inline(always)]
    pub unsafe fn send_packet(
        self,
        window: &Window,
        local_peer: u32,
        offset: u64,
        stamp: u32,
        data: u64,
    ) -> Result<(), Aborted> {
        self.packets(window, local_peer, offset, 8, stamp).map(|packets| packets.line(0).put(data, stamp))
    }

    /// Has this thread wait for up to `N` packets at once, and returns their data. `N` is at most 8.
    ///
    /// `packet` gives for each index the local peer that sends it and its offset in this rank's part of `window`, or `None`
    /// to have `otherwise` in its place.
    ///
    /// # Safety
    /// As for [`send_packet`](Self::send_packet).
    #[inline(always)]
    pub unsafe fn receive_packets<const N: usize>(
        self,
        window: &Window,
        stamp: u32,
        otherwise: u64,
        packet: impl Fn(usize) -> Option<(u32, u64)>,
    ) -> Result<[u64; N], Aborted> {
        let () = AtMostEight::<N>::HOLDS;
        let (mut packets, mut last_peer, mut last_offset, mut all_offsets) = ([None; N], 0, 0, 0);
        unroll!(for index in N => {
            packets[index] = packet(index);
            let (local_peer, offset) = packets[index].unwrap_or((0, 0));
            (last_peer, last_offset, all_offsets) = (local_peer.max(last_peer), offset.max(last_offset), offset | all_offsets);
        });
        self.require_local_rank(last_peer)?;
        self.require_aligned(all_offsets, PACKET_BYTES)?;
        self.within(window, window.host_rank(), last_offset, PACKET_BYTES)?;
        let wanted = |index: usize| packets[index].is_some();
        let line = |index: usize| Line::at(window.address() + packets[index].map_or(0, |(_, offset)| offset));
        let late_peer = || {
            let mut late = NOBODY;
            unroll!(for index in N => {
                // Relaxed: only the stamp is used.
                match packets[index] {
                    Some((local_peer, _)) if !line(index).look(Relaxed).has(stamp) => late = late.min(local_peer),
                    _ => {}
                }
            });
            self.world_rank_of(late)
        };
        let mut words = [0; N];
        self.spin(late_peer, || Line::poll_all(stamp, &|_| otherwise, &wanted, &line, &mut words)).map(|()| words)
    }

    /// The packets that hold `bytes` bytes, from `offset` in a local peer's part of `window`.
    ///
    /// # Safety
    /// As for `send_packet`, while they are used.
    #[inline(always)]
    pub(crate) unsafe fn packets(
        self,
        window: &Window,
        local_peer: u32,
        offset: u64,
        bytes: u64,
        stamp: u32,
    ) -> Result<Packets<'a>, Aborted> {
        self.require(bytes <= MOST_BYTES, DeviceError::TooManyPackets, bytes)?;
        self.require_aligned(offset, PACKET_BYTES)?;
        let first = self.peer_pointer(window, local_peer, offset, (bytes + 7) / 8 * PACKET_BYTES)? as Address;
        Ok(Packets { context: self, first, bytes, stamp })
    }

    /// The same in this rank's part.
    ///
    /// # Safety
    /// As for `packets`.
    #[inline(always)]
    pub(crate) unsafe fn own_packets(
        self,
        window: &Window,
        offset: u64,
        bytes: u64,
        stamp: u32,
    ) -> Result<Packets<'a>, Aborted> {
        self.packets(window, self.team(Scope::Host).rank(), offset, bytes, stamp)
    }
}

/// A run of packets that is known to be within its window.
#[derive(Clone, Copy)]
pub(crate) struct Packets<'a> {
    context: Context<'a>,
    first: Address,
    /// Of data.
    bytes: u64,
    stamp: u32,
}

impl Packets<'_> {
    /// # Safety
    /// The run has so many packets, unless the line is never wanted.
    #[inline(always)]
    unsafe fn line(self, index: u32) -> Line {
        Line::at(self.first + u64::from(index) * PACKET_BYTES)
    }

    /// # Safety
    /// `from` holds the data, and nothing writes to it meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn fill(self, crew: Crew, from: *const u8) -> Result<(), Aborted> {
        self.context.sync(crew)?;
        let data = Span { address: from as Address, bytes: self.bytes };
        data.read_each(crew, |index, word| self.line(index).put(word, self.stamp));
        self.context.sync(crew)
    }

    /// Waits for them. `sender` gives a rank of the communicator.
    ///
    /// # Safety
    /// `to` has room for the data, and nothing else accesses it meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn drain(self, crew: Crew, sender: impl Fn() -> u32, to: *mut u8) -> Result<(), Aborted> {
        self.context.sync(crew)?;
        let data = Span { address: to as Address, bytes: self.bytes };
        let received = Strided::new(crew.index, crew.size * DEPTH as u32, data.words()).try_for_each(|first| {
            let (index, mut words) = (|deep: usize| first + deep as u32 * crew.size, [0; DEPTH]);
            let (wanted, line) = (|deep| index(deep) < data.words(), |deep| self.line(index(deep)));
            self.context.spin(&sender, || Line::poll_all(self.stamp, &|_| 0, &wanted, &line, &mut words))?;
            unroll!(for deep in DEPTH => { data.word(index(deep)).write(words[deep]) });
            Ok(())
        });
        self.context.agree(crew, received)
    }
}
