// SPDX-License-Identifier: Apache-2.0
//! A device's memory, and copies among it.

use std::os::fd::{BorrowedFd, OwnedFd};

use crate::Result;

/// Which ranks can address a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    /// Those on the same backend.
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    Local,
    /// Those on connected ones too.
    Peers,
    /// Those in other processes too. No buffer has this by its address, which means nothing there.
    Processes,
}

/// The allocation that a range is in.
pub(crate) struct Export {
    pub(crate) descriptor: OwnedFd,
    pub(crate) bytes: usize,
    /// Where the range begins in it.
    pub(crate) offset: u64,
}

/// An allocation. Dropping it never waits.
pub(crate) trait Memory: Send + Sync {
    fn address(&self) -> u64;

    /// None if it must keep its pages for as long as its address.
    fn pages(&self) -> Option<&dyn Pages> {
        None
    }
}

/// The pages behind a range of addresses. Each unsafe method replaces them, so nothing may be accessing them.
pub(crate) trait Pages {
    /// How much of the device they take.
    fn bytes(&self) -> usize;

    /// Whether they were mapped from another's descriptor.
    fn are_borrowed(&self) -> bool;

    /// Leaves the range with none.
    unsafe fn release(&self) -> Result<()>;

    /// Leaves it with only its first `bytes`, zeroed, and in host memory if the device can use that.
    unsafe fn shrink_to(&self, bytes: usize) -> Result<()>;

    /// Gives all of it zeroed ones, and returns their descriptor if it began as shareable.
    unsafe fn renew(&self) -> Result<Option<OwnedFd>>;

    /// Gives it those that another renewed.
    unsafe fn borrow(&self, descriptor: BorrowedFd) -> Result<()>;
}

/// Addresses that, once bound, name the same place on every device of a host. Dropping it unbinds it.
pub(crate) trait Multicast: Memory {
    /// Makes the object that they share, and returns its descriptor.
    fn create(&self) -> Result<OwnedFd>;

    /// Adds this device to another's object, or else to the one that it made.
    fn join(&self, object: Option<BorrowedFd>) -> Result<()>;

    /// Takes the addresses of this device's part, and of all the parts. Every device must have joined.
    fn bind(&self, own: u64, all: Vec<u64>) -> Result<()>;

    /// Undoes as much of all that as was done.
    fn unbind(&self);

    /// Runs the kernel of the proof on the 16 bytes at two offsets, and waits for it.
    ///
    /// # Safety
    /// They are aligned and bound on all devices, and no other access races with these.
    unsafe fn sum_and_store(&self, from: u64, to: u64) -> Result<()>;
}

/// Copies beside the device's kernels, and waits for none of them. Dropping it waits for its copies.
pub(crate) trait Copier: Send {
    /// Starts a copy among device and host memory. If `is_words`, each word lands whole.
    ///
    /// # Safety
    /// The ranges are apart, and are aligned words if `is_words`. Both stay until `finish` has returned. Meanwhile
    /// nothing writes to either, or reads the destination other than as such words.
    unsafe fn copy(&mut self, to: u64, from: u64, bytes: u64, is_words: bool) -> Result<()>;

    /// Returns once all its copies are over.
    fn finish(&mut self) -> Result<()>;

    /// Adds to a word that kernels may be polling, after all the copies. It is in the window with this `key`.
    ///
    /// # Safety
    /// It is aligned and in device memory, and nothing else is writing to it.
    unsafe fn add(&mut self, key: u32, word: u64, amount: u64) -> Result<()>;

    /// Lets go of any pages that `add` has mapped, but for those of the windows that are still wanted.
    fn keep_only(&mut self, _is_wanted: &dyn Fn(u32) -> bool) {}
}
