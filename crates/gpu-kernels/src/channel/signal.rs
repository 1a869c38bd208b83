// SPDX-License-Identifier: Apache-2.0
//! The words that a proxy adds to: signals for a peer's requests, and counters for this rank's own.

use super::{Context, Proxy};
use crate::abi::{DeviceError, WindowAddress, NOBODY};
use crate::arch::Flag;
use crate::sync::{has_reached, sparingly};
use crate::{Aborted, Crew, Window};
use core::sync::atomic::Ordering::{Acquire, Relaxed};

/// Names a 64-bit word that each rank has, and that its peers can add to through a proxy context.
#[derive(Clone, Copy, Debug)]
pub struct Signal {
    /// 0 if `place` is an index.
    key: u32,
    place: u64,
    window: (u64, u64),
    pub(super) amount: u64,
}

impl Signal {
    /// One of the context's own, which are zero in each new device communicator.
    #[inline(always)]
    pub fn indexed(index: u32) -> Signal {
        Signal { key: 0, place: index.into(), window: (0, 0), amount: 1 }
    }

    /// The word at `offset`, a multiple of 8, in a window that should have strict ordering. Every rank's part must have it.
    ///
    /// # Safety
    /// `window` is of this rank and communicator, and lives while the signal is used. Meanwhile nothing accesses the
    /// word in another way on any rank. All that signal it do so through shared contexts, or through the exclusive ones
    /// of one device communicator.
    #[inline(always)]
    pub unsafe fn at(window: &Window, offset: u64) -> Signal {
        Signal { key: window.key(), place: offset, window: (window.address(), window.bytes()), amount: 1 }
    }

    /// The same, for a request that is to add `amount` and not 1. The sum wraps.
    #[inline(always)]
    pub fn by(self, amount: u64) -> Signal {
        Signal { amount, ..self }
    }

    #[inline(always)]
    pub(super) fn checked(self, context: Context) -> Result<WindowAddress, Aborted> {
        let ((address, bytes), end) = (self.window, self.place.saturating_add(8));
        if self.key == 0 {
            context.require(
                self.place < context.handle.proxies.signals.into(),
                DeviceError::NoSuchSignal,
                self.place,
            )?;
        } else {
            context.require(end <= bytes, DeviceError::OutOfBounds, end)?;
            context.require_aligned(self.place, 8)?;
        }
        Ok(WindowAddress { key: self.key, address: address + self.place })
    }
}

/// This rank's word of a signal or a counter.
#[derive(Clone, Copy)]
pub struct Count<'a> {
    context: Context<'a>,
    flag: Flag,
    /// The rank that adds to it, or `NOBODY`.
    pub(super) awaited: u32,
}

impl<'a> Proxy<'a> {
    /// What peers have added to `signal` on this rank. If it is one peer, [`ProxyChannel::wait`] can name it in an
    /// error, and ends when it leaves.
    ///
    /// [`ProxyChannel::wait`]: crate::ProxyChannel::wait
    #[inline(always)]
    pub fn signal(self, signal: Signal) -> Result<Count<'a>, Aborted> {
        let WindowAddress { key, address } = signal.checked(self.context)?;
        // SAFETY: it is aligned and within its window, which `Signal::at` was promised.
        let flag = if key == 0 { self.queue.signal(address) } else { unsafe { Flag::at(address) } };
        Ok(Count { context: self.context, flag, awaited: NOBODY })
    }

    /// How many of the requests that were [`counted`](crate::ProxyChannel::counted) by counter `index` no longer need
    /// this rank. It is zero in each new device communicator.
    #[inline(always)]
    pub fn counter(self, index: u32) -> Result<Count<'a>, Aborted> {
        self.context.require(index < self.context.handle.proxies.counters, DeviceError::NoSuchCounter, index.into())?;
        Ok(Count { context: self.context, flag: self.queue.counter(index), awaited: NOBODY })
    }
}

impl Count<'_> {
    /// Its value now. This thread can rely on all that went before the additions.
    #[inline(always)]
    pub fn get(self) -> u64 {
        // Acquire: pairs with the proxy's addition.
        self.flag.load(Acquire)
    }

    /// Waits until it has come as far as `least`, even by wrapping. It syncs the crew.
    #[inline(always)]
    pub fn wait(self, crew: Crew, least: u64) -> Result<(), Aborted> {
        let wait = || self.context.spin(|| self.awaited, sparingly(|| has_reached(self.get(), least)));
        self.context.agree(crew, if crew.index == 0 { wait() } else { Ok(()) })
    }

    /// Sets it to zero. Call it only when all additions have been waited for, and before any peer may add again. A count
    /// that is never reset needs no such care, as waits allow for its wrapping.
    #[inline(always)]
    pub fn reset(self) {
        // Relaxed: whatever tells a peer that it may add again releases this.
        self.flag.store(0, Relaxed);
    }
}
