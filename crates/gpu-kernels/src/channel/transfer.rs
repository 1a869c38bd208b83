// SPDX-License-Identifier: Apache-2.0
//! Pointers into local peers' windows, and copies and reductions over the host.

use super::operator::Elementwise;
use super::{Context, Element, Op, Places, Scope};
use crate::abi::{DeviceError, Operator};
use crate::arch::Address;
use crate::reduce::{for_reduction, CopyLoop, First, Number, Reduction, NO_WORK_COUNTER};
use crate::{Aborted, Crew, Window};

impl Context<'_> {
    /// Where this rank's kernels find the `bytes` bytes at `offset` in a local peer's part of `window`.
    ///
    /// # Safety
    /// `window` is this rank's handle of a live window of the communicator.
    #[inline(always)]
    pub unsafe fn peer_pointer(
        self,
        window: &Window,
        local_peer: u32,
        offset: u64,
        bytes: u64,
    ) -> Result<*mut u8, Aborted> {
        self.require_local_rank(local_peer)?;
        self.within(window, local_peer, offset, bytes)?;
        Ok((window.address_on(local_peer) + offset) as *mut u8)
    }

    /// Copies `bytes` bytes to each of the places `to`. It syncs the crew before and after.
    ///
    /// # Safety
    /// Pointers are valid for so many bytes and, on a GPU, in global memory. Windows are as for
    /// [`peer_pointer`](Self::peer_pointer). Meanwhile nothing else, on any rank, writes the source or accesses a
    /// destination. A destination is equal to a source or apart from it.
    #[inline(always)]
    pub unsafe fn copy(self, crew: Crew, from: *const u8, to: Places, bytes: u64) -> Result<(), Aborted> {
        let copy_loop = self.begin(crew, Places::at(from), to, bytes)?;
        if !copy_loop.body_alone(First::<8>) {
            copy_loop.body::<_, 1, 4>(First::<8>, 0);
        }
        if (from as Address | to.at | bytes) & 3 == 0 {
            copy_loop.edges::<_, 1, 2>(First::<4>);
        } else {
            copy_loop.edges::<_, 1, 2>(First::<1>);
        }
        self.sync(crew)
    }

    /// Combines `count` elements of each of the places `from`, in the order of their ranks, and writes the results to
    /// each of the places `to`. It syncs the crew before and after.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy), where an operator's factors count as sources.
    #[inline(always)]
    pub unsafe fn reduce<T: Element>(
        self,
        crew: Crew,
        op: Op,
        from: Places,
        to: Places,
        count: u64,
    ) -> Result<(), Aborted> {
        let element = u64::from(T::Number::BYTES);
        self.require_aligned(from.at | to.at, element)?;
        if let Op::PreMulSum(factors) = op {
            self.require_aligned(factors.at, element)?;
            self.count(factors, element)?;
        }
        let copy_loop = self.begin(crew, from, to, count.min(u64::MAX / element) * element)?;
        if matches!(op, Op::Sum) && Operator::Sum.is_float_sum(T::DATA_TYPE) {
            for_reduction!(T::DATA_TYPE, add_up(&copy_loop));
        } else {
            let reduction = Elementwise::<T::Number>::new(op, copy_loop.sources);
            copy_loop.body::<_, 2, 1>(reduction, 0);
            copy_loop.edges::<_, 1, 1>(reduction);
        }
        self.sync(crew)
    }

    #[inline(always)]
    pub(crate) fn require_local_rank(self, local_peer: u32) -> Result<(), Aborted> {
        self.require(local_peer < self.team(Scope::Host).size(), DeviceError::NoSuchLocalRank, local_peer.into())
    }

    /// `alignment` is a power of two.
    #[inline(always)]
    pub(crate) fn require_aligned(self, offset: u64, alignment: u64) -> Result<(), Aborted> {
        self.require(offset & (alignment - 1) == 0, DeviceError::Misaligned, alignment)
    }

    /// How many places there are, if each has room for `bytes`.
    #[inline(always)]
    fn count(self, places: Places, bytes: u64) -> Result<u32, Aborted> {
        match places.window {
            Some((_, size)) => self.require_room(size, places.at, bytes).map(|()| self.team(Scope::Host).size()),
            None => Ok(1),
        }
    }

    /// # Safety
    /// The windows are live.
    #[inline(always)]
    unsafe fn begin(
        self,
        crew: Crew,
        from: Places,
        to: Places,
        bytes: u64,
    ) -> Result<CopyLoop<impl Fn(u32) -> Address, impl Fn(u32) -> Address>, Aborted> {
        let (sources, destinations) = (self.count(from, bytes)?, self.count(to, bytes)?);
        let (source, destination) =
            (move |local_peer| from.address(local_peer), move |local_peer| to.address(local_peer));
        // Every part of a window begins at a multiple of 16.
        let skewed = (from.at ^ to.at) & 15 != 0;
        self.sync(crew)?;
        Ok(CopyLoop {
            crew,
            by_warps: false,
            work_counter: NO_WORK_COUNTER,
            bytes,
            skewed,
            sources,
            source,
            destinations,
            destination,
        })
    }
}

#[inline(always)]
unsafe fn add_up<R: Reduction>(sum: R, copy_loop: &CopyLoop<impl Fn(u32) -> Address, impl Fn(u32) -> Address>) {
    if !copy_loop.body_alone(sum) {
        match copy_loop.sources {
            0..=2 => copy_loop.body::<R, 2, 2>(sum, 0),
            _ => copy_loop.body::<R, 4, 1>(sum, 0),
        }
    }
    copy_loop.edges::<R, 2, 1>(sum);
}
