// SPDX-License-Identifier: Apache-2.0
//! A thread's hold on a device communicator: its teams, its waits and its faults.

use super::timeout::{self, WaitState};
use super::{Scope, Team};
use crate::abi::{DeviceError, Handle, NOBODY};
use crate::arch::{self, unroll, Strided, Thread, HOST_PERIOD, WARP};
use crate::sync::{is_due, spin};
use crate::{Aborted, Crew, Window};
use core::marker::PhantomData;
use core::ops::Deref;
use core::sync::atomic::Ordering::Relaxed;

/// A device communicator, as a kernel's parameter. Its size is fixed, and its layout only gains fields, so a compiled
/// kernel works with later releases.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct DeviceHandle(Handle);

#[doc(hidden)]
impl From<Handle> for DeviceHandle {
    fn from(handle: Handle) -> DeviceHandle {
        DeviceHandle(handle)
    }
}

/// What one thread of a kernel communicates through.
///
/// A method that returns [`Aborted`] has found the communicator failed, or has failed it: by a wait that passed the
/// deadline or needs a rank that has gone, or by a bad argument. The thread should then return. That never strands
/// the others, whose next call with a crew that it belonged to fails too.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub(crate) thread: Thread,
    pub(crate) handle: Parameter<'a>,
}

/// A reference whose null is not free for a `Result` to use. The kernel compiler would choose between that and the
/// real address, lose track of where it points, and copy the kernel's parameters to local memory.
#[derive(Clone, Copy)]
pub(crate) struct Parameter<'a>(*const Handle, PhantomData<&'a Handle>);

impl Deref for Parameter<'_> {
    type Target = Handle;

    #[inline(always)]
    fn deref(&self) -> &Handle {
        // SAFETY: it was made from a reference that is still live.
        unsafe { &*self.0 }
    }
}

impl<'a> Context<'a> {
    /// All threads of a block call it together, and it syncs them. It touches no global memory, and fails only if the handle is older than this crate.
    ///
    /// # Safety
    /// `thread` is the calling thread, in a grid of one dimension on the device of the handle's rank. The context and
    /// all that it gives are used only until the thread ends, and until then the device communicator lives and is not suspended.
    /// The thread passes them only crews that it made itself, and all of a crew's threads make the same calls with it until they return.
    #[inline(always)]
    pub unsafe fn new(thread: Thread, handle: &'a DeviceHandle) -> Result<Context<'a>, Aborted> {
        let context = Context { thread, handle: Parameter(&handle.0, PhantomData) };
        // The block may have had another context.
        thread.sync();
        thread.open_ballots();
        (handle.0.version >= Handle::VERSION).then_some(context).ok_or(Aborted)
    }

    /// One of this rank's teams.
    #[inline(always)]
    pub fn team(self, scope: Scope) -> Team {
        Team { roster: self.handle.teams[scope as usize], world_size: self.handle.teams[Scope::World as usize].size }
    }

    /// A barrier for the crew's threads. It fails if one of them has returned.
    #[inline(always)]
    pub fn sync(self, crew: Crew) -> Result<(), Aborted> {
        self.agree(crew, Ok(()))
    }

    /// Has each of the crew's threads poll its own `ready` until that holds, and then syncs the crew.
    ///
    /// `awaited` is the rank of the communicator that will make it hold, if that is known. An error then names that
    /// rank, and its departure ends the wait.
    #[inline(always)]
    pub fn wait_until(self, crew: Crew, awaited: Option<u32>, ready: impl FnMut() -> bool) -> Result<(), Aborted> {
        let rank = awaited.unwrap_or(0);
        let is_known = self.require(rank < self.team(Scope::World).size(), DeviceError::NoSuchRank, rank.into());
        self.agree(crew, is_known.and_then(|()| self.spin(|| awaited.unwrap_or(NOBODY), ready)))
    }

    /// Adds up the `value` of each of the crew's threads, and gives all the same sum. It syncs the crew.
    ///
    /// The order of the terms depends on the device and on the crew's size.
    #[inline(always)]
    pub fn sum(self, crew: Crew, value: f32) -> Result<f32, Aborted> {
        /// The shared word for the result. Each warp has one after it.
        const TOTAL: u32 = 0;
        let (thread, warp) = (self.thread, Crew::warp(self.thread));
        if crew.size == 1 {
            return Ok(value);
        }
        let in_warp = sum_in_warp(warp, value);
        if crew.size != thread.block_size() {
            return self.sync(crew).map(|()| in_warp);
        }
        // SAFETY: a block has fewer warps than shared words, and a barrier separates each write from the reads before
        // and after it. All of a warp's lanes make the same write, since a branch would split it at the barrier.
        unsafe {
            thread.share(TOTAL + 1 + crew.index / WARP, in_warp.to_bits().into());
            self.sync(crew)?;
            if crew.index < WARP {
                let warps = Strided::new(warp.index, WARP, (crew.size + WARP - 1) / WARP);
                let part = warps.fold(-0.0, |sum, at| sum + f32::from_bits(thread.shared(TOTAL + 1 + at) as u32));
                thread.share(TOTAL, sum_in_warp(warp, part).to_bits().into());
            }
            self.sync(crew).map(|()| f32::from_bits(thread.shared(TOTAL) as u32))
        }
    }

    /// One thread's wait. `awaited` gives the rank for want of which the last poll failed, or `NOBODY`.
    #[inline(always)]
    pub(crate) fn spin(self, awaited: impl Fn() -> u32, ready: impl FnMut() -> bool) -> Result<(), Aborted> {
        let mut wait_state = WaitState::NEW;
        spin(ready, |spins| {
            if is_due(spins, HOST_PERIOD) {
                wait_state = wait_state.keep(self.handle.latch, self.handle.status, awaited());
            }
            wait_state == WaitState::OVER || self.is_sound().is_err()
        })
    }

    /// Syncs the crew, and fails in all its threads if any has failed or has ended.
    #[inline(always)]
    pub(crate) fn agree(self, crew: Crew, outcome: Result<(), Aborted>) -> Result<(), Aborted> {
        // A warp that is as large as its block is that block.
        let is_unanimous = match crew.size {
            1 => return outcome,
            size if size == self.thread.block_size() => self.thread.is_unanimous(outcome.is_ok()),
            size => arch::count_in_warp(outcome.is_ok()) == size,
        };
        // A thread that failed has complained already, and only the first device error counts.
        self.require(is_unanimous, DeviceError::BrokenCrew, crew.size.into())
    }

    /// Fails once any of the rank's kernels has. What it goes on to write may be rubbish, so it must signal no more.
    #[inline(always)]
    pub(crate) fn is_sound(self) -> Result<(), Aborted> {
        // Relaxed: it only sends this thread on its way.
        (self.handle.latch.load(Relaxed) == 0).then_some(()).ok_or(Aborted)
    }

    /// Fails the communicator unless `holds`.
    #[inline(always)]
    pub(crate) fn require(self, holds: bool, device_error: DeviceError, number: u64) -> Result<(), Aborted> {
        if !holds {
            timeout::report_error(self.handle.latch, self.handle.status, device_error.word(number));
            return Err(Aborted);
        }
        Ok(())
    }

    /// Requires that one part of `window` has `bytes` bytes at `offset`.
    ///
    /// # Safety
    /// As for [`Window::limit`], where `part` is the index.
    #[inline(always)]
    pub(crate) unsafe fn within(self, window: &Window, part: u32, offset: u64, bytes: u64) -> Result<(), Aborted> {
        self.require_room(window.limit(part, offset.saturating_add(bytes)), offset, bytes)
    }

    #[inline(always)]
    pub(super) fn require_room(self, size: u64, offset: u64, bytes: u64) -> Result<(), Aborted> {
        let end = offset.saturating_add(bytes);
        self.require(end <= size, DeviceError::OutOfBounds, end)
    }
}

/// The whole warp calls this.
#[inline(always)]
fn sum_in_warp(warp: Crew, mut sum: f32) -> f32 {
    unroll!(for step in WARP.trailing_zeros() as usize => {
        let later = f32::from_bits(arch::from_later_lane(sum.to_bits(), 1 << step));
        sum = if warp.index + (1 << step) < warp.size { sum + later } else { sum };
    });
    f32::from_bits(arch::from_lane(sum.to_bits(), 0))
}
