// SPDX-License-Identifier: Apache-2.0
//! Finds the launches that overwrite their own input, and queues the copies that they read in its place.

use std::sync::Arc;

use super::snapshot::Snapshot;
use super::work::{keep_all, submit};
use super::{Ordered, messages};
use crate::base::call::Extent;
use crate::device::Work;
use crate::rank::Comm;
use crate::rank::request::Request;
use crate::{RawStream, Result, lock};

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

/// Gives a snapshot to each of a communicator's `requests` that needs it. That may wait for the device, so it is done before
/// any of them is launched.
pub(super) fn prepare_snapshots(comm: &Comm, requests: &mut [Ordered]) -> Result<()> {
    for ordered in requests.iter_mut().filter(|ordered| ordered.request.call.needs_snapshot) {
        ordered.snapshot = Some(Snapshot::new(comm, &[ordered.request.call.input], ordered.request.stream)?);
    }
    let calls = || requests.iter().filter(|ordered| ordered.is_message()).map(|ordered| &ordered.request.call);
    let received = union(calls().map(|call| call.output));
    let is_overwritten = |sent: &Extent| place_in(&received, *sent).is_some();
    let sources = union(calls().map(|call| call.input).filter(is_overwritten));
    let Some(first) = requests.iter().find(|ordered| !sources.is_empty() && ordered.is_message()) else {
        return Ok(());
    };
    let shared = Snapshot::new(comm, &sources, first.request.stream)?;
    for send in requests.iter_mut().filter(|it| it.is_message() && is_overwritten(&it.request.call.input)) {
        send.snapshot = Some(Arc::clone(&shared));
    }
    Ok(())
}

/// Queues `work`, which is the launch of `requests`, and before it the copies for their snapshot if they have one.
pub(super) fn submit_after_copies(
    comm: &Comm,
    work: Result<Work>,
    requests: &[Ordered],
    streams: &[Option<RawStream>],
) -> Result<()> {
    let Some(snapshot) = requests.iter().find_map(|ordered| ordered.snapshot.as_ref()) else {
        return submit(comm, work, requests, streams);
    };
    let request = |(receives, bytes)| Request::to_self(comm, receives, bytes, streams[0]);
    let ends = snapshot.copies.iter().flat_map(|&[source, copy]| [(false, source), (true, copy)]);
    let ends: Vec<_> = ends.map(request).collect();
    let copies: Vec<_> = ends.iter().map(Ordered::unordered).collect();
    let copying = messages::launch_all(comm, &copies).map(|work| work.keeping(keep_all(requests)));
    let _in_use = lock(&comm.copy_pool.in_use);
    submit(comm, copying, &copies, streams)?;
    submit(comm, work, requests, streams)
}
