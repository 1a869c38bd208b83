// SPDX-License-Identifier: Apache-2.0
//! Builds the launch of a group's sends and receives.

use std::ops::Range;

use quoit_kernels::Kernel;
use quoit_kernels::abi::{BUFFERED_BYTES, Label, Launch, Message, Partners, ShortMessage};

use super::Ordered;
use super::work::{attach, keep_all, launch, select, work};
use crate::Result;
use crate::base::call::{Call, Summary, Verb};
use crate::device::Work;
use crate::plan::{MessageGroup, RemoteTraffic, Task};
use crate::rank::Comm;

/// One or more sends and receives, in one launch.
pub(super) fn launch_all(comm: &Comm, messages: &[Ordered]) -> Result<Work> {
    let local_ranks = comm.node().ranks.len();
    let mut entries: Vec<_> = messages.iter().map(|ordered| Entry::new(comm, ordered)).collect();
    // The sort is stable, so each pair's messages stay in order.
    entries.sort_by_key(|entry| entry.end);
    let largest = messages.iter().max_by_key(|message| message.request.call.bytes()).unwrap_or(&messages[0]);
    let group = MessageGroup {
        count: messages.len(),
        largest: largest.request.call.bytes(),
        shares_an_end: entries.windows(2).any(|pair| pair[0].end == pair[1].end),
        has_receives: messages.iter().any(|message| matches!(message.request.call.verb, Verb::Recv { .. })),
        remote: remote_traffic(&entries[entries.partition_point(|entry| entry.end < 2 * local_ranks)..]),
        has_upstream: messages.iter().any(|message| message.upstream.is_some()),
    };
    let plan = select(comm, Task::Messages(group));
    let mut launch = launch(comm, largest, &plan);
    launch.holds_on_fault = messages.iter().any(|message| message.holds_on_fault(comm));
    if messages.len() > 1 {
        launch.summary = Summary(launch.summary).in_group().0;
    }
    let list = match plan.kernel {
        Kernel::SmallMessages => entries.iter().flat_map(|entry| entry.short(local_ranks).words()).collect(),
        _ => general_list(&entries, local_ranks, &mut launch),
    };
    let memory = attach(comm, &mut launch, &list)?;
    let awaited = plan.awaits_peers.then(|| partners(&entries, local_ranks, comm.planner.layout.buffered_message()));
    Ok(Work {
        awaited,
        marker: marker(comm, messages),
        ..work(comm, plan, launch, [keep_all(messages)].into_iter().chain(memory))
    })
}

/// A kernel that waits tells the monitor nothing of its arguments, and the host cannot know when a graph runs it. So one that has
/// no timeout follows an empty launch, whose summary stays in the status block for as long as it waits.
fn marker(comm: &Comm, messages: &[Ordered]) -> Option<Box<Work>> {
    let receive = messages.iter().find(|it| matches!(it.request.call.verb, Verb::Recv { has_timeout: false, .. }))?;
    let plan = select(comm, Task::Empty);
    let mut launch = launch(comm, &Ordered::unordered(receive.request), &plan);
    launch.summary = Summary(launch.summary).as_marker().0;
    Some(Box::new(work(comm, plan, launch, [])))
}

/// A message, and the number of its end. Sends to local ranks come first, and then receives from them, in the kernel's
/// order. Remote ends follow, as the kernel names them.
struct Entry {
    end: usize,
    message: Message,
}

impl Entry {
    fn new(comm: &Comm, ordered: &Ordered) -> Entry {
        let call = &ordered.request.call;
        let local_ranks = &comm.node().ranks;
        let receives = usize::from(matches!(call.verb, Verb::Recv { .. }));
        let end = match local_ranks.binary_search(&call.verb.rank()) {
            Ok(index) => receives * local_ranks.len() + index,
            Err(_) => 2 * local_ranks.len() + 2 * call.verb.rank() + receives,
        };
        // The buffer that it does not use is at 0.
        let address = ordered.input().address | call.output.address;
        let label = Label::new(call.count, call.data_type.code(), false);
        let label = if comm.job.settings.is_untyped(call.data_type) { label.untyped() } else { label };
        Entry { end, message: Message { address, bytes: call.bytes(), label, upstream: ordered.upstream() } }
    }

    /// Its peer is local.
    fn short(&self, local_ranks: usize) -> ShortMessage {
        let Message { address, bytes, label, .. } = self.message;
        ShortMessage { address, bytes, label, peer: (self.end % local_ranks) as u32, receives: self.end >= local_ranks }
    }
}

/// All peers are remote, so a receive's end is odd.
fn remote_traffic(entries: &[Entry]) -> RemoteTraffic {
    let (mut traffic, mut long_ends) = (RemoteTraffic::default(), [0; 2]);
    for of_end in entries.chunk_by(|a, b| a.end == b.end) {
        let sizes = || of_end.iter().map(|entry| entry.message.bytes);
        let largest = sizes().max().unwrap_or(0);
        long_ends[of_end[0].end % 2] += u32::from(largest > BUFFERED_BYTES);
        traffic.ends += 1;
        traffic.largest = traffic.largest.max(largest);
        traffic.bytes = sizes().fold(traffic.bytes, u64::saturating_add);
    }
    RemoteTraffic { long_ends: long_ends[0].max(long_ends[1]), ..traffic }
}

/// All peers are local, and sends of up to so many bytes can be `buffered`.
fn partners(entries: &[Entry], local_ranks: usize, buffered: u64) -> Partners {
    let mut partners = Partners::default();
    for ShortMessage { peer, receives, bytes, .. } in entries.iter().map(|entry| entry.short(local_ranks)) {
        *(if receives { &mut partners.receives } else { &mut partners.sends }) |= 1 << peer;
        partners.large_sends |= u64::from(!receives && bytes > buffered) << peer;
    }
    partners
}

/// The list that [`Message`] describes.
fn general_list(entries: &[Entry], local_ranks: usize, launch: &mut Launch) -> Vec<u64> {
    let local_ends = 2 * local_ranks;
    let start_of = |end| entries.partition_point(|entry| entry.end < end) as u64;
    let mut list: Vec<_> = (0..=local_ends).map(start_of).collect();
    list.extend(entries.iter().flat_map(|entry| entry.message.words()));
    for end in entries.chunk_by(|a, b| a.end == b.end).map(|run| run[0].end).filter(|&end| end >= local_ends) {
        list.extend([(end - local_ends) as u64, start_of(end) | start_of(end + 1) << 32]);
        launch.remote_ends += 1;
    }
    list
}

/// An uneven all-to-all as a list of short messages. `sides` has its sends, and its receives.
pub(super) fn of_all_to_all_v(call: &Call, sides: &[Vec<Range<usize>>; 2]) -> Vec<u64> {
    let bytes = |elements: usize| (elements as u64).wrapping_mul(call.data_type.size() as u64);
    let mut list = Vec::with_capacity(6 * sides[0].len());
    for (ranges, (buffer, receives)) in sides.iter().zip([(call.input, false), (call.output, true)]) {
        for (peer, range) in (0..).zip(ranges) {
            // An empty range may begin anywhere.
            let address = buffer.address.wrapping_add(bytes(range.start));
            let label = Label::new(range.len() as u64, call.data_type.code(), true);
            list.extend(ShortMessage { address, bytes: bytes(range.len()), label, peer, receives }.words());
        }
    }
    list
}
