// SPDX-License-Identifier: Apache-2.0
//! Lets a group's sends overlap its receives. All messages move at once, so such a send goes from a copy, which a launch of
//! messages from the rank to itself makes just before.

use std::sync::Arc;

use super::work::{keep_all, submit};
use super::{Ordered, messages};
use crate::base::call::Extent;
use crate::device::{KeepAlive, Memory};
use crate::rank::Comm;
use crate::rank::request::Request;
use crate::{RawStream, Result, lock};

/// A copy lies as its source does among cache lines, and so moves as fast.
const LINE: u64 = 128;

/// The union of `extents`, as ones that rise and do not overlap.
fn union(extents: impl Iterator<Item = Extent>) -> Vec<Extent> {
    let mut extents: Vec<_> = extents.filter(|extent| extent.bytes > 0).collect();
    extents.sort_unstable_by_key(|extent| extent.address);
    extents.dedup_by(|next, last| {
        let overlaps = next.overlaps(*last);
        if overlaps {
            last.bytes = last.bytes.max(next.address + next.bytes - last.address);
        }
        overlaps
    });
    extents
}

/// The place of the first in a `union` that overlaps `extent`.
fn place_in(union: &[Extent], extent: Extent) -> Option<usize> {
    let place = union.partition_point(|part| part.address + part.bytes <= extent.address);
    union.get(place).is_some_and(|part| part.overlaps(extent)).then_some(place)
}

/// Copies of all that one communicator's messages in a group both send and overwrite.
pub(super) struct Snapshot {
    memory: Arc<dyn Memory>,
    /// Each source, and where its copy goes.
    copies: Vec<[Extent; 2]>,
}

impl Snapshot {
    /// Finds room for them, if any are needed, and has the sends among `requests` go from there. That may wait for the
    /// device, so it is done before any of the group is launched.
    pub(super) fn prepare(comm: &Comm, requests: &mut [Ordered]) -> Result<Option<Snapshot>> {
        let calls = || requests.iter().filter(|ordered| ordered.is_message()).map(|ordered| &ordered.request.call);
        let received = union(calls().map(|call| call.output));
        let is_overwritten = |sent: &Extent| place_in(&received, *sent).is_some();
        let sources = union(calls().map(|call| call.input).filter(is_overwritten));
        let Some(first) = requests.iter().find(|ordered| !sources.is_empty() && ordered.is_message()) else {
            return Ok(None);
        };
        let mut bytes = 0u64;
        let place = |source: &Extent| {
            let offset = bytes.next_multiple_of(LINE) + source.address % LINE;
            bytes = offset + source.bytes;
            offset
        };
        let offsets: Vec<_> = sources.iter().map(place).collect();
        // SAFETY: a request vouches for its stream.
        let memory = match unsafe { comm.calls.queue.is_capturing(first.request.stream) }? {
            // A replay may be launched at any time.
            true => Arc::clone(comm.backend()).allocate(bytes as usize)?,
            false => comm.copy_pool.room(comm.backend(), bytes)?,
        };
        let with_copy =
            |(source, offset): (&Extent, u64)| [*source, Extent { address: memory.address() + offset, ..*source }];
        let copies: Vec<_> = sources.iter().zip(offsets).map(with_copy).collect();
        for send in requests.iter_mut().filter(|it| it.is_message() && is_overwritten(&it.request.call.input)) {
            let sent = send.request.call.input;
            let pair = place_in(&sources, sent).map(|place| copies[place]);
            send.copy = pair.map(|[source, copy]| copy.address + (sent.address - source.address));
        }
        Ok(Some(Snapshot { memory, copies }))
    }

    /// Queues the copies, and then the `messages` that they are for.
    pub(super) fn submit(&self, comm: &Comm, messages: &[Ordered], streams: &[Option<RawStream>]) -> Result<()> {
        let request = |(receives, bytes)| Request::to_self(comm, receives, bytes, streams[0]);
        let ends = self.copies.iter().flat_map(|&[source, copy]| [(false, source), (true, copy)]);
        let requests: Vec<_> = ends.map(request).collect();
        let copies: Vec<_> = requests.iter().map(Ordered::unordered).collect();
        let keep_alive: KeepAlive = Arc::new((Arc::clone(&self.memory), keep_all(messages)));
        let _in_use = lock(&comm.copy_pool.in_use);
        [&copies, messages].into_iter().try_for_each(|launch| {
            submit(
                comm,
                messages::launch_all(comm, launch).map(|work| work.keeping(keep_alive.clone())),
                launch,
                streams,
            )
        })
    }
}
