// SPDX-License-Identifier: Apache-2.0
//! Multicast for users' kernels.

use super::operator::Elementwise;
use crate::abi::{DataType, Operator};
use crate::arch::{self, Addends, Address, Strided};
use crate::reduce::Reduction;
use crate::{Aborted, Context, Crew, Element, Op, Scope, Window};

/// A way to one window on all the ranks of the host at once, 16 bytes at a time.
///
/// It goes through the switch if the window [has a multicast address](Window::has_multicast) and the kernel was built
/// with the `sm90` feature, or runs on the CPU. Otherwise it leases each local peer in turn.
#[derive(Clone, Copy, Debug)]
pub struct MulticastChannel<'a> {
    context: Context<'a>,
    window: Window,
}

impl<'a> Context<'a> {
    /// The channel to `window`.
    ///
    /// # Safety
    /// `window` is this rank's handle of a window of the communicator, which every local peer keeps while the channel is used.
    #[inline(always)]
    pub unsafe fn multicast_channel(self, window: &Window) -> MulticastChannel<'a> {
        MulticastChannel { context: self, window: *window }
    }
}

impl MulticastChannel<'_> {
    /// Adds up all local peers' 16 bytes at `offset`, which is a multiple of 16, as elements of `T`.
    ///
    /// The switch takes only `f32`, [`F16`](crate::F16) and [`Bf16`](crate::Bf16). Its order and rounding are its own,
    /// and two sums of the same terms may differ.
    ///
    /// # Safety
    /// A [`barrier`](Self::barrier) separates this from all writes to those bytes, on any rank, but for this thread's
    /// by [`store`](Self::store).
    #[inline(always)]
    pub unsafe fn load_sum<T: Element>(self, offset: u64) -> Result<[u64; 2], Aborted> {
        self.require_pack(offset)?;
        if self.is_switched() && Operator::Sum.is_float_sum(T::DATA_TYPE) {
            return Ok(arch::multicast_sum(self.window.multicast() + offset, addends(T::DATA_TYPE)));
        }
        // This thread's stores, before and after, may go through the switch.
        self.fence_if_switched();
        let sum = Elementwise::<T::Number>::new(Op::Sum, self.local_peers());
        let word = |at| in_rank_order(sum, self.local_peers(), |local_peer| arch::load(self.place(local_peer, at), 8));
        let pack = [word(offset), word(offset + 8)];
        self.fence_if_switched();
        Ok(pack)
    }

    /// Writes 16 bytes at `offset`, which is a multiple of 16, in every local peer's part.
    ///
    /// # Safety
    /// A [`barrier`](Self::barrier) separates this from all accesses to those bytes, on any rank, but for this thread's
    /// by this channel.
    #[inline(always)]
    pub unsafe fn store(self, offset: u64, pack: [u64; 2]) -> Result<(), Aborted> {
        self.require_pack(offset)?;
        if self.is_switched() {
            arch::multicast_store(self.window.multicast() + offset, pack);
        } else {
            Strided::below(self.local_peers())
                .for_each(|local_peer| arch::store_pack(self.place(local_peer, offset), pack));
        }
        Ok(())
    }

    /// Does what [`Context::host_barrier`] does, and also orders accesses by any multicast channel with plain ones.
    #[inline(always)]
    pub fn barrier(self, crew: Crew, index: u32) -> Result<(), Aborted> {
        arch::alias_fence();
        self.context.host_barrier(crew, index).map(|()| arch::alias_fence())
    }

    #[inline(always)]
    fn is_switched(self) -> bool {
        arch::MULTICASTS && self.window.has_multicast()
    }

    #[inline(always)]
    fn fence_if_switched(self) {
        if self.is_switched() {
            arch::alias_fence();
        }
    }

    #[inline(always)]
    fn local_peers(self) -> u32 {
        self.context.team(Scope::Host).size()
    }

    #[inline(always)]
    unsafe fn place(self, local_peer: u32, offset: u64) -> Address {
        self.window.address_on(local_peer) + offset
    }

    #[inline(always)]
    fn require_pack(self, offset: u64) -> Result<(), Aborted> {
        self.context.require_aligned(offset, 16)?;
        self.context.require_room(self.window.bytes(), offset, 16)
    }
}

/// `data_type` is one whose sum is hot.
#[inline(always)]
pub(crate) fn addends(data_type: DataType) -> Addends {
    match data_type {
        DataType::F32 => Addends::F32,
        DataType::F16 => Addends::F16,
        _ => Addends::Bf16,
    }
}

/// Combines a word from each rank, for what the switch cannot.
#[inline(always)]
pub(crate) fn in_rank_order(sum: impl Reduction, ranks: u32, word: impl Fn(u32) -> u64) -> u64 {
    sum.narrow(Strided::new(1, 1, ranks).fold(sum.widen(word(0)), |so_far, rank| sum.fold(so_far, rank, word(rank))))
}
