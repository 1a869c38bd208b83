// SPDX-License-Identifier: Apache-2.0
//! The CPU device's multicast, for which the kernels' `arch` layer plays the switch.

use std::os::fd::{BorrowedFd, OwnedFd};

use quoit_kernels::Kernel;
use quoit_kernels::abi::Launch;
use quoit_kernels::arch::{MulticastRange, run_grid};
use quoit_transport::Region as SharedMemory;

use crate::device::{Memory, Multicast};
use crate::{Error, Result};

impl Memory for MulticastRange {
    fn address(&self) -> u64 {
        MulticastRange::address(self)
    }
}

/// A byte of shared memory stands for the object, so that its descriptor travels as a GPU's does.
impl Multicast for MulticastRange {
    fn create(&self) -> Result<OwnedFd> {
        SharedMemory::shareable(1).map(|(_, descriptor)| descriptor).map_err(Error::unavailable)
    }

    fn join(&self, object: Option<BorrowedFd>) -> Result<()> {
        object.map_or(Ok(()), |object| SharedMemory::of_peer(object, 1).map(drop).map_err(Error::unavailable))
    }

    fn bind(&self, _: u64, all: Vec<u64>) -> Result<()> {
        MulticastRange::bind(self, all);
        Ok(())
    }

    fn unbind(&self) {
        MulticastRange::bind(self, Vec::new());
    }

    unsafe fn sum_and_store(&self, from: u64, to: u64) -> Result<()> {
        let launch = Launch::of_proof(self.address() + from, self.address() + to);
        // SAFETY: the caller answers for the packs, and the kernel keeps no thread.
        unsafe { run_grid(1, 1, |thread| Kernel::MulticastProof.run(thread, &launch, std::ptr::null())) }
            .map_err(Error::unavailable)
    }
}
