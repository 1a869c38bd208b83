// SPDX-License-Identifier: Apache-2.0
//! Each rank's factor for a pre-multiplied sum, which travels beside its header.

use super::Block;
use crate::abi::{Launch, Operator, Scalar};
use crate::arch;
use crate::sync::{Aborted, Line, SharedTable};
use core::sync::atomic::Ordering::Relaxed;

#[inline(always)]
pub(super) fn has_scalars(launch: &Launch) -> bool {
    launch.signature.operator == Operator::PreMulSum
}

/// # Safety
/// As for [`Block::post_scalar`], of a factor of so many `bytes`.
#[inline(always)]
pub(super) unsafe fn bits_of(Scalar { word, on_device }: Scalar, bytes: u64) -> u64 {
    if on_device {
        arch::load(word, bytes)
    } else {
        word
    }
}

impl Block<'_> {
    #[inline(always)]
    pub(crate) fn has_scalars(&self) -> bool {
        has_scalars(self.launch)
    }

    /// Sends this rank's factor, if the call has one. This block can use it after its next barrier.
    ///
    /// # Safety
    /// A factor on the device is mapped, and aligned for the call's type.
    #[inline(always)]
    pub(crate) unsafe fn post_scalar(&self) {
        let launch = self.launch;
        for peer in self.share_of(if self.has_scalars() { launch.ranks } else { 0 }) {
            let bits = bits_of(launch.scalar, launch.signature.data_type.bytes());
            if peer == launch.rank {
                SharedTable::Scalars.set(self.thread, peer, bits);
            } else if self.index() == 0 {
                Line::at(launch.scratch_of(peer).scalar_line(self.call, launch.rank)).put(bits, self.call.stamp());
            }
        }
    }

    /// Waits for `peer`'s factor. Its signature has matched, so it has sent one.
    #[inline(always)]
    pub(super) fn receive_scalar(&self, peer: u32) -> Result<(), Aborted> {
        if self.has_scalars() && peer != self.launch.rank {
            // SAFETY: the scratch keeps this place for a line, and the entry is read after the header check's barrier.
            unsafe {
                // Relaxed: a line carries its own data.
                let bits = self.receive(
                    Line::at(self.launch.scratch.scalar_line(self.call, peer)),
                    self.call.stamp(),
                    Relaxed,
                )?;
                SharedTable::Scalars.set(self.thread, peer, bits);
            }
        }
        Ok(())
    }
}
