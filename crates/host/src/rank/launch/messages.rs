// SPDX-License-Identifier: Apache-2.0
//! Builds the launch of a group's sends and receives.

use std::ops::Range;

use quoit_kernels::abi::{Label, Launch, Message, Partners, ShortMessage};

use super::Ordered;
use super::work::{attach, keep_all, work};
use crate::Result;
use crate::base::call::{Summary, Verb};
use crate::device::Work;
use crate::plan::Plan;
use crate::rank::Comm;

impl Ordered<'_, '_> {
    fn message(&self) -> Message {
        let call = &self.request.call;
        let address = self.copy.unwrap_or(call.input.address | call.output.address);
        let label = Label::new(call.count, call.data_type.code(), false);
        Message { address, bytes: call.bytes(), label, upstream: self.upstream() }
    }
}

/// One or more sends and receives, in one launch.
pub(super) fn best(comm: &Comm, messages: &[Ordered]) -> Result<Work> {
    let work = small(comm, messages).map_or_else(|| listed(comm, messages), Ok)?;
    let awaits = comm.planner.awaits_peers(work.blocks, false, largest(messages).request.call.bytes());
    Ok(Work { awaited: awaits.then(|| partners(comm, messages)).flatten(), ..work })
}

/// None if one is far, or if a message may have to fail at once for its input.
fn partners(comm: &Comm, messages: &[Ordered]) -> Option<Partners> {
    messages.iter().try_fold(Partners::default(), |Partners { sends, receives }, message| {
        let verb = message.request.call.verb;
        let peer = 1 << comm.job.local_ranks.binary_search(&verb.rank()).ok().filter(|_| message.upstream.is_none())?;
        Some(match verb {
            Verb::Recv { .. } => Partners { sends, receives: receives | peer },
            _ => Partners { sends: sends | peer, receives },
        })
    })
}

/// Near ends come first, in the kernel's order. Far ones follow, as the kernel names them.
fn end_of(comm: &Comm, message: &Ordered) -> usize {
    let (near, verb) = (&comm.job.local_ranks, message.request.call.verb);
    let receives = usize::from(matches!(verb, Verb::Recv { .. }));
    near.binary_search(&verb.rank())
        .map_or(2 * near.len() + 2 * verb.rank() + receives, |index| receives * near.len() + index)
}

/// The sort is stable, so each pair's messages stay in order.
fn by_ends<'o, 'r, 'a>(comm: &Comm, messages: &'o [Ordered<'r, 'a>]) -> Vec<&'o Ordered<'r, 'a>> {
    let mut sorted: Vec<_> = messages.iter().collect();
    sorted.sort_by_key(|message| end_of(comm, message));
    sorted
}

fn largest<'o, 'r, 'a>(messages: &'o [Ordered<'r, 'a>]) -> &'o Ordered<'r, 'a> {
    messages.iter().max_by_key(|message| message.request.call.bytes()).unwrap_or(&messages[0])
}

/// It lacks only its list.
fn launch_of(comm: &Comm, messages: &[Ordered], plan: &Plan) -> Launch {
    let holds_on_fault = messages.iter().any(|message| message.holds_on_fault(comm));
    let launch = largest(messages).launch(comm, plan);
    let summary = if messages.len() > 1 { Summary(launch.summary).in_group().0 } else { launch.summary };
    Launch { holds_on_fault, summary, ..launch }
}

/// For the kernel that takes a few short ones, if they suit it.
fn small(comm: &Comm, messages: &[Ordered]) -> Option<Work> {
    let plan = comm.planner.small_messages(largest(messages).shape(), messages.len())?;
    let (sorted, ranks) = (by_ends(comm, messages), comm.job.local_ranks.len());
    let shares_an_end = sorted.windows(2).any(|pair| end_of(comm, pair[0]) == end_of(comm, pair[1]));
    if shares_an_end || messages.iter().any(|message| message.upstream.is_some()) {
        return None;
    }
    let entry = |message: &&Ordered| {
        let (Message { address, bytes, label, .. }, end) = (message.message(), end_of(comm, message));
        ShortMessage { address, bytes, label, peer: (end % ranks) as u32, receives: end >= ranks }.words()
    };
    let mut launch = launch_of(comm, messages, &plan);
    let fits = launch.carry_list(&sorted.iter().flat_map(entry).collect::<Vec<_>>());
    fits.then(|| work(comm, plan, launch, [keep_all(messages)]))
}

/// An uneven all-to-all as a few short messages, if its sends and receives, in these `sides`, suit that kernel.
pub(super) fn small_all_to_all_v(comm: &Comm, ordered: &Ordered, sides: &[Vec<Range<usize>>; 2]) -> Option<Work> {
    let call = &ordered.request.call;
    let bytes = |elements: usize| (elements as u64).wrapping_mul(call.data_type.size() as u64);
    let largest = sides.iter().flatten().map(|range| bytes(range.len())).max()?;
    let plan = comm.planner.small_all_to_all_v(ordered.shape(), largest)?;
    let mut entries = Vec::with_capacity(2 * comm.size());
    for (ranges, (buffer, receives)) in sides.iter().zip([(call.input, false), (call.output, true)]) {
        for (peer, range) in (0..).zip(ranges) {
            // An empty range may begin anywhere.
            let address = buffer.address.wrapping_add(bytes(range.start));
            let label = Label::new(range.len() as u64, call.data_type.code(), true);
            entries.push(ShortMessage { address, bytes: bytes(range.len()), label, peer, receives }.words());
        }
    }
    let mut launch = ordered.launch(comm, &plan);
    launch.carry_list(entries.as_flattened()).then(|| work(comm, plan, launch, ordered.keep_alives()))
}

/// For the kernel that takes any.
pub(super) fn listed(comm: &Comm, messages: &[Ordered]) -> Result<Work> {
    let (sorted, near_ends) = (by_ends(comm, messages), 2 * comm.job.local_ranks.len());
    let start_of = |end| sorted.partition_point(|message| end_of(comm, message) < end) as u64;
    let starts = (0..=near_ends).map(start_of);
    let mut remote_ends: Vec<_> =
        sorted.iter().map(|message| end_of(comm, message)).filter(|&end| end >= near_ends).collect();
    remote_ends.dedup();
    let far = remote_ends.iter().flat_map(|&end| [(end - near_ends) as u64, start_of(end) | start_of(end + 1) << 32]);
    let entries = sorted.iter().flat_map(|message| message.message().words());

    let plan = comm.planner.plan(largest(messages).shape());
    let mut launch = Launch { remote_ends: remote_ends.len() as u32, ..launch_of(comm, messages, &plan) };
    let memory = attach(comm, &mut launch, &starts.chain(entries).chain(far).collect::<Vec<_>>())?;
    Ok(work(comm, plan, launch, [keep_all(messages)].into_iter().chain(memory)))
}
