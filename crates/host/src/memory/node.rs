// SPDX-License-Identifier: Apache-2.0
//! The scratch of the ranks that the built-in calls reach by loads and stores.

use std::sync::Arc;

use quoit_kernels::abi::Scratch;

use crate::device::Memory;

/// A rank's *node*: the ranks that have mapped each other's scratch. That is its host, with the scratch in device memory.
/// Where peer access is lacking it is several hosts, with the scratch in host memory. To kernels, plans and the monitor a
/// node is one host either way, while windows and users' kernels know only of hosts.
#[derive(Clone)]
pub(crate) struct Node {
    /// Rising, and this rank's place among them.
    pub(crate) ranks: Vec<usize>,
    pub(crate) index: usize,
    /// In the same order. Every kernel writes to all of them.
    pub(crate) scratches: Vec<Arc<dyn Memory>>,
    /// The device memory with the flags that only this rank touches. It is the rank's scratch, unless that is in host memory.
    pub(crate) state: Arc<dyn Memory>,
}

impl Node {
    /// This rank's scratch.
    pub(crate) fn own(&self) -> &Arc<dyn Memory> {
        &self.scratches[self.index]
    }

    pub(crate) fn is_through_host(&self) -> bool {
        self.state.address() != self.own().address()
    }

    /// For finding the flags of the state, and no others.
    pub(crate) fn state_flags(&self) -> Scratch {
        // SAFETY: the state is laid out as a scratch's flags are, and was zeroed or preset likewise.
        unsafe { Scratch::at(self.state.address()) }
    }

    /// Where each rank's count of calls and its fault are to be read: this rank's state, and the others' scratch.
    pub(crate) fn states(&self) -> Vec<Arc<dyn Memory>> {
        let mut states = self.scratches.clone();
        states[self.index] = Arc::clone(&self.state);
        states
    }
}
