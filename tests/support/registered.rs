// SPDX-License-Identifier: Apache-2.0
//! A caller's own memory that communicators register, and that outlives them.

use quoit::{Communicator, Result, ShareableMemory, Window, WindowOrdering};

use crate::{read_from, write_to};

pub struct Registrable {
    memory: ShareableMemory,
    rank: usize,
}

impl Registrable {
    pub fn new(comm: &Communicator, len: usize) -> Registrable {
        Registrable { memory: ShareableMemory::new(comm.device(), len * size_of::<f32>()).unwrap(), rank: comm.rank() }
    }

    pub fn address(&self) -> u64 {
        self.memory.address()
    }

    fn len(&self) -> usize {
        self.memory.bytes() / size_of::<f32>()
    }

    /// Collective.
    pub fn register(&self, comm: &Communicator) -> Result<Window<f32>> {
        // SAFETY: each test keeps the memory for as long as its windows.
        unsafe { comm.register_window(self.address(), self.len(), WindowOrdering::Relaxed) }
    }

    pub fn copy_from(&self, values: &[f32]) {
        assert!(values.len() <= self.len());
        // SAFETY: the values fit, and tests write only what no call is using.
        unsafe { write_to(self.rank, self.address(), values) }
    }

    pub fn to_vec(&self) -> Vec<f32> {
        // SAFETY: the memory is that long, and tests read it after their calls have ended.
        unsafe { read_from(self.rank, self.address(), self.len()) }
    }
}
