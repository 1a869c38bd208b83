// SPDX-License-Identifier: Apache-2.0
//! Finds two calls of a group that share memory, and that would not run in the order in which they were added.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use super::share::Share;
use crate::base::call::{Extent, Verb};
use crate::rank::parts::Parts;
use crate::rank::request::Request;
use crate::rank::routing::Table;
use crate::{Error, RawStream, Result};

/// When an access happens among its communicator's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Collectives,
    Messages,
    /// After those of all communicators.
    Later,
}

/// All that decides how an access is ordered against others, apart from its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Class {
    /// First, so that the classes that write are a range.
    writes: bool,
    /// Its communicator's place in the order of launches.
    share: usize,
    phase: Phase,
    /// The GPU, and the stream there that orders it against other communicators' calls.
    stream: Option<(usize, usize)>,
}

const FIRST_WRITER: Class = Class { writes: true, share: 0, phase: Phase::Collectives, stream: None };

#[derive(Clone, Copy, Debug)]
struct Access {
    extent: Extent,
    class: Class,
    /// Its call's place in the group.
    number: usize,
}

pub(super) fn check(shares: &[Share]) -> Result<()> {
    if let [Share { requests, later_reads, .. }] = shares
        && later_reads.is_empty()
        && requests.is_sorted_by_key(Request::is_message)
    {
        return Ok(());
    }
    let Some(([first, second], why)) = find(accesses(shares)) else { return Ok(()) };
    let name = |number| {
        let find = |share: &Share| Some(share.requests[share.numbers.binary_search(&number).ok()?].call.verb.name());
        shares.iter().find_map(find).unwrap_or("put")
    };
    let calls = format_args!("calls {first} ({}) and {second} ({})", name(first), name(second));
    Err(Error::Conflict { reason: format!("{calls} of a group share memory, and {why}; put them in two groups") })
}

fn accesses(shares: &[Share]) -> Vec<Access> {
    let mut all = Vec::new();
    for (index, Share { comm, requests, numbers, later_reads }) in shares.iter().enumerate() {
        // Each context has a default stream of its own, and the CPU device has none.
        let context = comm.device().is_cuda().then(|| std::sync::Arc::as_ptr(comm.backend()).addr());
        let class = |writes, phase, stream: Option<RawStream>| Class {
            writes,
            share: index,
            phase,
            stream: context.zip(stream.map(|stream| stream.handle().addr())),
        };
        for (request, &number) in requests.iter().zip(numbers) {
            let phase = if request.is_message() { Phase::Messages } else { Phase::Collectives };
            for_each_extent(request, comm.rank(), comm.size(), |extent, writes| {
                all.push(Access { extent, class: class(writes, phase, request.stream), number });
            });
        }
        let later =
            |&(number, extent, stream)| Access { extent, class: class(false, Phase::Later, Some(stream)), number };
        all.extend(later_reads.iter().map(later));
    }
    all
}

/// Leases all that a call reads or writes, and says which.
fn for_each_extent(request: &Request, rank: usize, ranks: usize, mut visit: impl FnMut(Extent, bool)) {
    let call = &request.call;
    visit(call.scalar, false);
    if let Some(Parts { each, own, .. }) = &request.parts {
        let gathers = matches!(call.verb, Verb::AllGatherV);
        visit(*own, !gathers);
        // In place, a rank's own part of an all-gather stays as it is.
        return each.iter().for_each(|&part| visit(part, gathers && !part.overlaps(*own)));
    }
    match &request.table {
        Some(Table::Host(sides)) => {
            let size = call.data_type.size() as u64;
            for (ranges, (buffer, writes)) in sides.iter().zip([(call.input, false), (call.output, true)]) {
                for range in ranges.iter().filter(|range| !range.is_empty()) {
                    visit(
                        Extent {
                            address: buffer.address + range.start as u64 * size,
                            bytes: range.len() as u64 * size,
                        },
                        writes,
                    );
                }
            }
            return;
        }
        Some(Table::Raw(parts)) => {
            parts.iter().for_each(|&address| visit(Extent { address, bytes: 8 * ranks as u64 }, false))
        }
        Some(Table::Buffer(table, _)) => {
            visit(Extent { address: table.address(), bytes: 8 * table.len() as u64 }, false)
        }
        None => {}
    }
    let is_own_copy = matches!(call.verb, Verb::Broadcast { root } | Verb::Scatter { root } if root == rank);
    visit(call.input, false);
    // In place, such a call leaves the root's buffer as it is.
    visit(call.output, !(is_own_copy && call.input.overlaps(call.output)));
}

/// Why two accesses to the same bytes, of which one writes, may not both be in a group. `first` was added first.
fn objection(first: Class, second: Class) -> Option<&'static str> {
    const OVERTAKES: &str = "the second would run first";
    let are_messages = first.phase == Phase::Messages && second.phase == Phase::Messages;
    let position = |class: Class| (class.phase == Phase::Later, class.share, class.phase);
    if are_messages && (first.share == second.share || first.writes && second.writes) {
        None
    } else if first.share != second.share && (first.stream.is_none() || first.stream != second.stream) {
        Some("nothing orders them")
    } else if position(first) > position(second) {
        Some(OVERTAKES)
    } else {
        (are_messages && first.writes).then_some("the send would carry what was received")
    }
}

/// Sweeps the addresses upward. Of the accesses of one class that cover an address, only the first and the last to be
/// added need a look, so the time is near linear.
fn find(mut accesses: Vec<Access>) -> Option<([usize; 2], &'static str)> {
    accesses.retain(|access| access.extent.bytes > 0);
    accesses.sort_unstable_by_key(|access| access.extent.address);
    let mut covering: BTreeMap<Class, BTreeSet<(usize, usize)>> = BTreeMap::new();
    let mut ends = BinaryHeap::new();
    for (index, &Access { extent, class, number }) in accesses.iter().enumerate() {
        while let Some(&Reverse((end, ended))) = ends.peek()
            && end <= extent.address
        {
            ends.pop();
            let Access { class, number, .. } = accesses[ended];
            if covering.get_mut(&class).is_some_and(|members| members.remove(&(number, ended)) && members.is_empty()) {
                covering.remove(&class);
            }
        }
        let rivals = if class.writes { covering.range(..) } else { covering.range(FIRST_WRITER..) };
        for (&other, members) in rivals {
            for &(their_number, _) in members.first().into_iter().chain(members.last()) {
                let (numbers, why) = match their_number < number {
                    true => ([their_number, number], objection(other, class)),
                    false => ([number, their_number], objection(class, other)),
                };
                if let Some(why) = why {
                    return Some((numbers, why));
                }
            }
        }
        covering.entry(class).or_default().insert((number, index));
        ends.push(Reverse((extent.address + extent.bytes, index)));
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sweep_finds_a_conflict_when_a_look_at_every_pair_does() {
        let (mut random, mut found) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..5000 {
            let draw = |number| {
                let phase = [Phase::Collectives, Phase::Messages, Phase::Later][random.usize(..3)];
                let (writes, stream) = (phase != Phase::Later && random.bool(), (random.u8(..8) > 0).then_some((1, 1)));
                let extent = Extent { address: random.u64(..40), bytes: random.u64(1..8) };
                Access { extent, class: Class { writes, share: random.usize(..2), phase, stream }, number }
            };
            let accesses: Vec<_> = (0..7).map(draw).collect();
            let conflicts = |first: &Access, second: &Access| {
                first.extent.overlaps(second.extent)
                    && (first.class.writes || second.class.writes)
                    && objection(first.class, second.class).is_some()
            };
            let has_one =
                (0..7).any(|second| accesses[..second].iter().any(|first| conflicts(first, &accesses[second])));
            let finding = find(accesses.clone());
            assert_eq!(finding.is_some(), has_one, "{accesses:?}");
            assert!(finding.is_none_or(|([first, second], _)| conflicts(&accesses[first], &accesses[second])));
            found += usize::from(has_one);
        }
        assert!((1000..4000).contains(&found), "{found}");
    }
}
