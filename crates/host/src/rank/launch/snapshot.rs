// SPDX-License-Identifier: Apache-2.0
//! Lets a launch overwrite input that peers may still need: a group's sends that overlap its receives, an all-to-all in
//! place, or a reduce-scatter into the start of its input. It reads from a copy, which a launch of messages from the rank
//! to itself makes just before. Peers cannot tell, so each rank decides alone.

use std::sync::Arc;

use crate::base::call::Extent;
use crate::device::{KeepAlive, Memory};
use crate::rank::Comm;
use crate::{RawStream, Result};

/// A copy lies as its source does among cache lines, and so moves as fast.
const LINE: u64 = 128;

/// Copies of all that one launch both reads and overwrites.
pub(super) struct Snapshot {
    memory: Arc<dyn Memory>,
    /// Each source, and where its copy goes.
    pub(super) copies: Vec<[Extent; 2]>,
}

impl Snapshot {
    /// `sources` rise and do not overlap.
    pub(super) fn new(comm: &Comm, sources: &[Extent], stream: Option<RawStream>) -> Result<Arc<Snapshot>> {
        let mut bytes = 0u64;
        let place = |source: &Extent| {
            let offset = bytes.next_multiple_of(LINE) + source.address % LINE;
            bytes = offset + source.bytes;
            offset
        };
        let offsets: Vec<_> = sources.iter().map(place).collect();
        // SAFETY: a request vouches for its stream.
        let capture = unsafe { comm.calls.queue.capture_on(stream) }?;
        let memory = comm.copy_pool.room(comm.backend(), bytes, capture)?;
        let with_copy =
            |(source, offset): (&Extent, u64)| [*source, Extent { address: memory.address() + offset, ..*source }];
        let copies = sources.iter().zip(offsets).map(with_copy).collect();
        Ok(Arc::new(Snapshot { memory, copies }))
    }

    /// Where the copy of `input` is, which is within one of its sources.
    pub(super) fn copy_of(&self, input: Extent) -> Extent {
        let [source, copy] =
            self.copies[self.copies.partition_point(|[source, _]| source.address <= input.address) - 1];
        Extent { address: copy.address + (input.address - source.address), ..input }
    }

    pub(super) fn memory(&self) -> KeepAlive {
        Arc::clone(&self.memory) as KeepAlive
    }
}
