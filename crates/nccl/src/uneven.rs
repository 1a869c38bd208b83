// SPDX-License-Identifier: Apache-2.0
//! Finds the runs of a group that are one uneven call: a broadcast or a reduce for each root in turn.
//!
//! NCCL has no uneven all-gather or reduce-scatter, so programs make them in that way. A rank that merges a run cannot meet
//! one that does not, so the choice does not look at counts, alignment or windows. It must look at whether this rank's
//! buffers depend on each other, and ranks that differ in that get an error which names both calls.

use std::collections::BTreeMap;
use std::sync::Arc;

use quoit::{Member, Op};

use crate::abi::Address;
use crate::call::{Call, Operation};
use crate::comm::Comm;
use crate::failure::Result;
use crate::one_sided::OneSided;

/// What becomes of a call that is in a run.
pub(crate) enum Role {
    /// The whole run takes its place.
    Leads(Run),
    Follows,
}

pub(crate) struct Run {
    /// By their roots.
    calls: Vec<Call>,
    rank: usize,
}

/// The roles of those of a group's `calls` that are in runs, by their places.
pub(crate) fn roles(
    calls: &[(Arc<Comm>, Call)],
    one_sided: &[(Arc<Comm>, OneSided, usize)],
) -> Result<BTreeMap<usize, Role>> {
    let mut roles = BTreeMap::new();
    for (start, (comm, first)) in calls.iter().enumerate() {
        if !matches!(first.operation, Operation::Broadcast(0) | Operation::Reduce(_, 0)) {
            continue;
        }
        let (rank, ranks) = (comm.made()?.rank(), comm.made()?.size());
        let is_own_collective = |&place: &usize| {
            Arc::ptr_eq(&calls[place].0, comm)
                && !matches!(calls[place].1.operation, Operation::Send(_) | Operation::Recv(_))
        };
        let collectives = (start..calls.len()).filter(is_own_collective).take(ranks).enumerate();
        let in_turn = collectives.take_while(|&(root, place)| continues(first, root, &calls[place].1));
        let places: Vec<_> = in_turn.map(|(_, place)| place).collect();
        if ranks == 1 || places.len() < ranks {
            continue;
        }
        let run = Run { calls: places.iter().map(|&place| calls[place].1).collect(), rank };
        if !run.has_dependence() && !run.would_overtake(&places, calls, one_sided)? {
            roles.extend(places[1..].iter().map(|&place| (place, Role::Follows)));
            roles.insert(start, Role::Leads(run));
        }
    }
    Ok(roles)
}

/// Whether `call` can be that of `root` in a run that begins with `first`.
fn continues(first: &Call, root: usize, call: &Call) -> bool {
    let is_next = match (first.operation, call.operation) {
        (Operation::Broadcast(_), Operation::Broadcast(its_root)) => its_root == root,
        // The factors are each rank's own, so they may be equal on one rank and not on another.
        (Operation::Reduce(Op::PreMulSum(_), _), _) => false,
        (Operation::Reduce(op, _), Operation::Reduce(its_op, its_root)) => (its_op, its_root) == (op, root),
        _ => false,
    };
    is_next && (call.data_type, call.stream) == (first.data_type, first.stream)
}

impl Run {
    fn gathers(&self) -> bool {
        matches!(self.calls[0].operation, Operation::Broadcast(_))
    }

    /// The buffer of `call` that all ranks use, and the one that only its root does.
    fn buffers(&self, call: &Call) -> [Bytes; 2] {
        let addresses = if self.gathers() { [call.output, call.input] } else { [call.input, call.output] };
        addresses.map(|address| Bytes::of(call, address, 1))
    }

    /// Whether one call writes what another uses. Only a root uses both of its call's buffers, but all ranks look at both, so
    /// those that give the same arguments come to the same answer.
    fn has_dependence(&self) -> bool {
        let (mut parts, rooted): (Vec<_>, Vec<_>) = self.calls.iter().map(|call| self.buffers(call).into()).unzip();
        // Where this rank is not the root, vLLM repeats its own buffer and PyTorch the part. Neither says anything of a peer's.
        let others = || (0..rooted.len()).filter(|&root| root != self.rank);
        let is_in_place = |root: usize| self.calls[root].input == self.calls[root].output;
        let are_stand_ins = rooted.iter().all(|buffer: &Bytes| buffer.start == rooted[0].start)
            || !is_in_place(self.rank) && others().all(is_in_place);
        let meets_another = |root: usize| {
            parts.iter().enumerate().any(|(other, part): (_, &Bytes)| other != root && part.overlaps(rooted[root]))
        };
        if meets_another(self.rank) || !are_stand_ins && others().any(meets_another) {
            return true;
        }
        parts.retain(|part| part.start < part.end);
        parts.sort_by_key(|part| part.start);
        self.gathers() && parts.windows(2).any(|pair| pair[0].overlaps(pair[1]))
    }

    /// Whether moving its calls from their `places` to the first would take one past another of the group's that shares its
    /// memory. That would hide a conflict, or make one.
    fn would_overtake(
        &self,
        places: &[usize],
        calls: &[(Arc<Comm>, Call)],
        one_sided: &[(Arc<Comm>, OneSided, usize)],
    ) -> Result<bool> {
        let clashes_from = |place: usize, theirs: Uses| {
            let moved = &self.calls[places.partition_point(|&own| own < place).max(1)..];
            moved.iter().any(|call| Uses::of(call, self.rank, self.calls.len()).clashes_with(theirs))
        };
        for place in (places[0]..places[places.len() - 1]).filter(|place| places.binary_search(place).is_err()) {
            let (comm, call) = (calls[place].0.made()?, &calls[place].1);
            if clashes_from(place, Uses::of(call, comm.rank(), comm.size())) {
                return Ok(true);
            }
        }
        for (_, operation, before) in one_sided.iter().filter(|(.., before)| *before > places[0]) {
            let Some((start, bytes)) = operation.source()? else { continue };
            if clashes_from(*before, Uses { read: Bytes::new(start, bytes), written: Bytes::new(0, 0) }) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(crate) fn add_to(&self, member: &Member) -> quoit::Result<()> {
        let (parts, counts): (Vec<_>, Vec<_>) =
            self.calls.iter().map(|call| (self.buffers(call)[0].start, call.count)).unzip();
        let Call { operation, input, output, data_type, stream, .. } = self.calls[self.rank];
        // SAFETY: these are the buffers that the run's calls use, and NCCL asks the same of its callers.
        unsafe {
            match operation {
                Operation::Reduce(op, _) => member.reduce_scatter_v_raw(&parts, output, &counts, data_type, op, stream),
                _ => member.all_gather_v_raw(input, &parts, &counts, data_type, stream),
            }
        }
    }
}

/// A range of addresses. Nothing has checked it yet, so it may be cut short by the end of memory.
#[derive(Clone, Copy)]
struct Bytes {
    start: Address,
    end: Address,
}

impl Bytes {
    fn new(start: Address, bytes: usize) -> Bytes {
        Bytes { start, end: start.saturating_add(bytes as u64) }
    }

    /// So many times the count of `call`.
    fn of(call: &Call, start: Address, parts: usize) -> Bytes {
        Bytes::new(start, call.count.saturating_mul(parts * call.data_type.size()))
    }

    fn overlaps(self, other: Bytes) -> bool {
        self.start.max(other.start) < self.end.min(other.end)
    }
}

/// What a call does to one rank's memory.
#[derive(Clone, Copy)]
struct Uses {
    read: Bytes,
    written: Bytes,
}

impl Uses {
    fn of(call: &Call, rank: usize, ranks: usize) -> Uses {
        let (inputs, outputs) = match call.operation {
            Operation::Broadcast(root) if root == rank => (1, usize::from(call.input != call.output)),
            Operation::Gather(root) if root == rank => (1, ranks),
            Operation::Scatter(root) if root == rank => (ranks, 1),
            Operation::Reduce(_, root) if root == rank => (1, 1),
            Operation::Broadcast(_) | Operation::Scatter(_) | Operation::Recv(_) => (0, 1),
            Operation::Gather(_) | Operation::Reduce(..) | Operation::Send(_) => (1, 0),
            Operation::AllReduce(_) => (1, 1),
            Operation::AllGather => (1, ranks),
            Operation::ReduceScatter(_) => (ranks, 1),
            Operation::AllToAll => (ranks, ranks),
        };
        Uses { read: Bytes::of(call, call.input, inputs), written: Bytes::of(call, call.output, outputs) }
    }

    fn clashes_with(self, other: Uses) -> bool {
        self.written.overlaps(other.written) || self.written.overlaps(other.read) || self.read.overlaps(other.written)
    }
}
