// SPDX-License-Identifier: Apache-2.0
//! Memory that belongs to no communicator, and that any can register.

use std::fmt;
use std::sync::Arc;

use quoit_transport::fork::Owned;

use crate::base::element::size_of_many;
use crate::device::{self, Memory};
use crate::{Device, Result};

/// Zeroed device memory that other processes can map, for
/// [`Communicator::register_window`](crate::Communicator::register_window). Dropping it never waits.
pub struct ShareableMemory {
    memory: Owned<Arc<dyn Memory>>,
    bytes: usize,
}

impl ShareableMemory {
    /// Allocates `bytes` bytes on `device`. A GPU gives whole pages, which are usually of 2 MiB.
    pub fn new(device: Device, bytes: usize) -> Result<ShareableMemory> {
        let memory = device::open(device)?.allocate_exportable(size_of_many::<u8>(bytes)?)?;
        Ok(ShareableMemory { memory: memory.into(), bytes })
    }

    /// Where it begins, which is at the start of a page.
    pub fn address(&self) -> u64 {
        self.memory.address()
    }

    /// The size that was asked for.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl fmt::Debug for ShareableMemory {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ShareableMemory({} bytes at {:#x})", self.bytes, self.address())
    }
}
