// SPDX-License-Identifier: Apache-2.0
//! Any collective as a value, so that one test can make all of them.

use std::fmt;
use std::ops::Range;

use quoit::{Communicator, DataType, Element, Group, Op, Result, Routing, Scalar, Slice, SliceMut};

use super::Caller;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collective {
    AllReduce,
    AllGather,
    ReduceScatter,
    Broadcast,
    Reduce,
    Gather,
    Scatter,
    AllToAll,
    /// With equal parts, routed from the host.
    AllToAllV,
    Barrier,
    AllGatherV,
    ReduceScatterV,
}

use Collective::*;

pub const COLLECTIVES: [Collective; 12] = [
    AllReduce,
    AllGather,
    ReduceScatter,
    Broadcast,
    Reduce,
    Gather,
    Scatter,
    AllToAll,
    AllToAllV,
    Barrier,
    AllGatherV,
    ReduceScatterV,
];

pub const REDUCTIONS: [Collective; 4] = [AllReduce, ReduceScatter, Reduce, ReduceScatterV];

impl Collective {
    pub fn reduces(self) -> bool {
        REDUCTIONS.contains(&self)
    }

    pub fn has_a_root(self) -> bool {
        matches!(self, Broadcast | Reduce | Gather | Scatter)
    }

    /// Whether a buffer holds a part for each rank.
    pub fn has_parts(self) -> bool {
        !matches!(self, AllReduce | Broadcast | Reduce | Barrier)
    }

    /// Whether its parts differ in length.
    pub fn has_counts(self) -> bool {
        matches!(self, AllGatherV | ReduceScatterV)
    }

    pub fn works_in_place(self) -> bool {
        !matches!(self, AllToAllV | Barrier)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Sum,
    Product,
    Min,
    Max,
    Average,
    PreMulSum,
    PreMulSumOnDevice,
}

pub const OPERATORS: [Operator; 7] = {
    use Operator::*;
    [Sum, Product, Min, Max, Average, PreMulSum, PreMulSumOnDevice]
};

impl Operator {
    pub fn takes_a_scalar(self) -> bool {
        matches!(self, Operator::PreMulSum | Operator::PreMulSumOnDevice)
    }

    pub fn op(self, scalar: Option<Scalar>) -> Op {
        match self {
            Operator::Sum => Op::Sum,
            Operator::Product => Op::Product,
            Operator::Min => Op::Min,
            Operator::Max => Op::Max,
            Operator::Average => Op::Average,
            Operator::PreMulSum | Operator::PreMulSumOnDevice => Op::PreMulSum(scalar.unwrap()),
        }
    }
}

/// What all ranks must agree on.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub collective: Collective,
    pub data_type: DataType,
    pub operator: Operator,
    /// The elements in each part. Uneven parts have shares of that, which the root deals out.
    pub count: usize,
    pub root: usize,
}

/// Makes a call on a communicator or on a group, whose methods share names but no trait.
macro_rules! issue {
    ($target:expr, $call:expr, $ranks:expr, $input:expr, $output:expr, $op:expr) => {
        match ($call.collective, $input) {
            (AllReduce, Some(input)) => $target.all_reduce(input, $output, $op),
            (AllReduce, None) => $target.all_reduce_in_place($output, $op),
            (AllGather, Some(input)) => $target.all_gather(input, $output),
            (AllGather, None) => $target.all_gather_in_place($output),
            (ReduceScatter, Some(input)) => $target.reduce_scatter(input, $output, $op),
            (ReduceScatter, None) => $target.reduce_scatter_in_place($output, $op),
            (Broadcast, Some(input)) => $target.broadcast(input, $output, $call.root),
            (Broadcast, None) => $target.broadcast_in_place($output, $call.root),
            (Reduce, Some(input)) => $target.reduce(input, $output, $op, $call.root),
            (Reduce, None) => $target.reduce_in_place($output, $op, $call.root),
            (Gather, Some(input)) => $target.gather(input, $output, $call.root),
            (Gather, None) => $target.gather_in_place($output, $call.root),
            (Scatter, Some(input)) => $target.scatter(input, $output, $call.root),
            (Scatter, None) => $target.scatter_in_place($output, $call.root),
            (AllToAll, Some(input)) => $target.all_to_all(input, $output),
            (AllToAll, None) => $target.all_to_all_in_place($output),
            (AllToAllV, input) => $target.all_to_all_v(input.unwrap(), $output, &$call.routing($ranks)),
            (Barrier, _) => $target.barrier(),
            (AllGatherV, Some(input)) => $target.all_gather_v(input, $output, &$call.counts($ranks)),
            (AllGatherV, None) => $target.all_gather_v_in_place($output, &$call.counts($ranks)),
            (ReduceScatterV, Some(input)) => $target.reduce_scatter_v(input, $output, &$call.counts($ranks), $op),
            (ReduceScatterV, None) => $target.reduce_scatter_v_in_place($output, &$call.counts($ranks), $op),
        }
    };
}

/// The same, in the raw forms.
macro_rules! issue_raw {
    ($target:expr, $call:expr, $ranks:expr, $input:expr, $output:expr, $stream:expr) => {{
        let Call { collective, data_type, operator, count, root } = *$call;
        let (op, input, output, stream, all) = (operator.op(None), $input, $output, $stream, count * $ranks);
        let (parts, counts) = (|start| $call.part_addresses(start, $ranks), || $call.counts($ranks));
        match collective {
            AllReduce => $target.all_reduce_raw(input, output, count, data_type, op, stream),
            AllGather => $target.all_gather_raw(input, output, count, data_type, stream),
            ReduceScatter => $target.reduce_scatter_raw(input, output, count, data_type, op, stream),
            Broadcast => $target.broadcast_raw(input, output, count, data_type, root, stream),
            Reduce => $target.reduce_raw(input, output, count, data_type, op, root, stream),
            Gather => $target.gather_raw(input, output, count, data_type, root, stream),
            Scatter => $target.scatter_raw(input, output, count, data_type, root, stream),
            AllToAll => $target.all_to_all_raw(input, output, count, data_type, stream),
            AllToAllV => $target.all_to_all_v_raw(input, all, output, all, &$call.routing($ranks), data_type, stream),
            Barrier => $target.barrier_raw(stream),
            AllGatherV => $target.all_gather_v_raw(input, &parts(output), &counts(), data_type, stream),
            ReduceScatterV => $target.reduce_scatter_v_raw(&parts(input), output, &counts(), data_type, op, stream),
        }
    }};
}

impl Call {
    /// Of `f32`s, summed, with rank 0 as the root.
    pub fn new(collective: Collective, count: usize) -> Call {
        Call { collective, data_type: DataType::F32, operator: Operator::Sum, count, root: 0 }
    }

    pub fn part(&self, rank: usize) -> Range<usize> {
        let start = self.counts(rank).iter().sum();
        start..start + self.count_of(rank)
    }

    fn count_of(&self, rank: usize) -> usize {
        let quarters = if self.collective.has_counts() { [4, 2, 3, 0, 1][(rank + self.root) % 5] } else { 4 };
        self.count * quarters / 4
    }

    pub fn counts(&self, ranks: usize) -> Vec<usize> {
        (0..ranks).map(|rank| self.count_of(rank)).collect()
    }

    fn part_addresses(&self, start: u64, ranks: usize) -> Vec<u64> {
        (0..ranks).map(|rank| start + (self.part(rank).start * self.data_type.size()) as u64).collect()
    }

    /// The elements in a rank's input and output: none, in one that the call ignores.
    pub fn lengths(&self, rank: usize, ranks: usize) -> (usize, usize) {
        let (one, all, at_root) = (self.count_of(rank), self.part(ranks).start, usize::from(rank == self.root));
        match self.collective {
            AllReduce => (one, one),
            AllGather | AllGatherV => (one, all),
            ReduceScatter | ReduceScatterV => (all, one),
            Broadcast => (one * at_root, one),
            Reduce => (one, one * at_root),
            Gather => (one, all * at_root),
            Scatter => (all * at_root, one),
            AllToAll | AllToAllV => (all, all),
            Barrier => (0, 0),
        }
    }

    fn routing(&self, ranks: usize) -> Routing<'static> {
        let parts: Vec<_> = (0..ranks).map(|rank| self.part(rank)).collect();
        Routing::new(&parts, &parts)
    }

    /// With no input, the call is in place.
    pub fn issue<'a, T: Element>(
        &self,
        comm: &Communicator,
        (input, output): (Option<Slice<'a, T>>, SliceMut<'a, T>),
        op: Op,
    ) -> Result<()> {
        issue!(comm, self, comm.size(), input, output, op)
    }

    pub fn join<'a, T: Element>(
        &self,
        group: &mut Group<'a>,
        comm: &'a Communicator,
        (input, output): (Option<Slice<'a, T>>, SliceMut<'a, T>),
        op: Op,
    ) -> Result<()> {
        issue!(group.on(comm), self, comm.size(), input, output, op)
    }

    /// Makes the call on `caller`'s stream, from and to any addresses.
    ///
    /// # Safety
    /// As for the raw call.
    pub unsafe fn issue_at(&self, comm: &Communicator, input: u64, output: u64, caller: &Caller) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { issue_raw!(comm, self, comm.size(), input, output, caller.stream.raw()) }
    }

    /// Adds the same to a group.
    ///
    /// # Safety
    /// As for the raw call.
    pub unsafe fn join_at<'a>(
        &self,
        group: &mut Group<'a>,
        comm: &'a Communicator,
        (input, output): (u64, u64),
        caller: &Caller,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { issue_raw!(group.on(comm), self, comm.size(), input, output, caller.stream.raw()) }
    }

    pub fn issue_raw(&self, comm: &Communicator, caller: &Caller) -> Result<()> {
        let (input, output) = self.addresses(comm, caller);
        // SAFETY: the call fits the mappings, and each test keeps them until its calls have ended.
        unsafe { self.issue_at(comm, input, output, caller) }
    }

    pub fn join_raw<'a>(&self, group: &mut Group<'a>, comm: &'a Communicator, caller: &Caller) -> Result<()> {
        // SAFETY: as for `issue_raw`.
        unsafe { self.join_at(group, comm, self.addresses(comm, caller), caller) }
    }

    fn addresses(&self, comm: &Communicator, caller: &Caller) -> (u64, u64) {
        let (reads, writes) = self.lengths(comm.rank(), comm.size());
        assert!(reads.max(writes) * self.data_type.size() <= caller.count * size_of::<f32>());
        (caller.input.address(), caller.output.address())
    }
}

/// As a mismatch describes it.
impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Call { collective, data_type, operator, count, root } = *self;
        let op = operator.op(Some(Scalar::new(1f32)));
        match collective {
            AllReduce => write!(f, "all_reduce({count} x {data_type}, {op})"),
            AllGather => write!(f, "all_gather({count} x {data_type})"),
            ReduceScatter => write!(f, "reduce_scatter({count} x {data_type}, {op})"),
            Broadcast => write!(f, "broadcast({count} x {data_type}, root {root})"),
            Reduce => write!(f, "reduce({count} x {data_type}, {op}, root {root})"),
            Gather => write!(f, "gather({count} x {data_type}, root {root})"),
            Scatter => write!(f, "scatter({count} x {data_type}, root {root})"),
            AllToAll => write!(f, "all_to_all({count} x {data_type})"),
            AllToAllV => write!(f, "all_to_all_v"),
            Barrier => write!(f, "barrier()"),
            AllGatherV => write!(f, "all_gather_v"),
            ReduceScatterV => write!(f, "reduce_scatter_v"),
        }
    }
}
