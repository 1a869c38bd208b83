// SPDX-License-Identifier: Apache-2.0
//! A call whose arguments have been checked.

use std::fmt;

use quoit_kernels::abi::Collective;

use crate::{DataType, Error, Op, Result};

/// What a call does, apart from its buffers.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Verb {
    AllReduce(Op),
    AllGather,
    AllGatherV,
    ReduceScatter(Op),
    ReduceScatterV(Op),
    Broadcast { root: usize },
    Reduce { op: Op, root: usize },
    Gather { root: usize },
    Scatter { root: usize },
    AllToAll,
    AllToAllV,
    Barrier,
    Send { peer: usize },
    Recv { peer: usize, has_timeout: bool },
}

impl Verb {
    pub(crate) fn collective(self) -> Collective {
        match self {
            Verb::AllReduce(_) => Collective::AllReduce,
            Verb::AllGather => Collective::AllGather,
            Verb::AllGatherV => Collective::AllGatherV,
            Verb::ReduceScatter(_) => Collective::ReduceScatter,
            Verb::ReduceScatterV(_) => Collective::ReduceScatterV,
            Verb::Broadcast { .. } => Collective::Broadcast,
            Verb::Reduce { .. } => Collective::Reduce,
            Verb::Gather { .. } => Collective::Gather,
            Verb::Scatter { .. } => Collective::Scatter,
            Verb::AllToAll => Collective::AllToAll,
            Verb::AllToAllV => Collective::AllToAllV,
            Verb::Barrier => Collective::Barrier,
            Verb::Send { .. } | Verb::Recv { .. } => Collective::Messages,
        }
    }

    /// That of its method.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Verb::AllReduce(_) => "all_reduce",
            Verb::AllGather => "all_gather",
            Verb::AllGatherV => "all_gather_v",
            Verb::ReduceScatter(_) => "reduce_scatter",
            Verb::ReduceScatterV(_) => "reduce_scatter_v",
            Verb::Broadcast { .. } => "broadcast",
            Verb::Reduce { .. } => "reduce",
            Verb::Gather { .. } => "gather",
            Verb::Scatter { .. } => "scatter",
            Verb::AllToAll => "all_to_all",
            Verb::AllToAllV => "all_to_all_v",
            Verb::Barrier => "barrier",
            Verb::Send { .. } => "send",
            Verb::Recv { has_timeout: true, .. } => "recv",
            Verb::Recv { has_timeout: false, .. } => "recv_without_timeout",
        }
    }

    /// To the kernels, a call that only moves data is a sum of one term.
    pub(crate) fn op(self) -> Op {
        match self {
            Verb::AllReduce(op) | Verb::ReduceScatter(op) | Verb::ReduceScatterV(op) | Verb::Reduce { op, .. } => op,
            _ => Op::Sum,
        }
    }

    /// The root or the peer, or else 0.
    pub(crate) fn rank(self) -> usize {
        match self {
            Verb::Broadcast { root } | Verb::Reduce { root, .. } | Verb::Gather { root } | Verb::Scatter { root } => {
                root
            }
            Verb::Send { peer } | Verb::Recv { peer, .. } => peer,
            _ => 0,
        }
    }

    /// How many times the call's count the input and the output hold on `rank`. A buffer of none is ignored.
    pub(crate) fn parts(self, rank: usize, ranks: usize) -> Result<[usize; 2]> {
        if self.rank() >= ranks {
            let role = if self.collective() == Collective::Messages { "peer" } else { "root" };
            return Err(Error::invalid(format_args!("the {role}, rank {}, is not one of {ranks} ranks", self.rank())));
        }
        let at_root = usize::from(rank == self.rank());
        Ok(match self {
            Verb::AllReduce(_) | Verb::AllToAllV | Verb::AllGatherV | Verb::ReduceScatterV(_) => [1, 1],
            Verb::AllGather => [1, ranks],
            Verb::ReduceScatter(_) => [ranks, 1],
            Verb::Broadcast { .. } => [at_root, 1],
            Verb::Reduce { .. } => [1, at_root],
            Verb::Gather { .. } => [1, at_root * ranks],
            Verb::Scatter { .. } => [at_root * ranks, 1],
            Verb::AllToAll => [ranks, ranks],
            Verb::Barrier => [0, 0],
            Verb::Send { .. } => [1, 0],
            Verb::Recv { .. } => [0, 1],
        })
    }
}

/// A buffer's bytes. An empty one is at 0.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Extent {
    pub(crate) address: u64,
    pub(crate) bytes: u64,
}

/// No address is as high as this, so sums of addresses and sizes cannot overflow in a kernel.
pub(crate) const ADDRESS_LIMIT: u64 = 1 << 57;

impl Extent {
    pub(crate) fn new(name: impl fmt::Display, address: u64, count: usize, data_type: DataType) -> Result<Extent> {
        let bytes = (count as u64).saturating_mul(data_type.size() as u64);
        if count == 0 {
            Ok(Extent::default())
        } else if address == 0 {
            Err(Error::invalid(format_args!("the {name} is null")))
        } else if !address.is_multiple_of(data_type.size() as u64) {
            Err(Error::invalid(format_args!("the {name} at {address:#x} is not aligned for {data_type}")))
        } else if address.saturating_add(bytes) > ADDRESS_LIMIT {
            Err(Error::invalid(format_args!("{count} x {data_type} cannot fit at {address:#x}")))
        } else {
            Ok(Extent { address, bytes })
        }
    }

    pub(crate) fn overlaps(self, other: Extent) -> bool {
        self.address < other.address + other.bytes && other.address < self.address + self.bytes
    }
}

pub(crate) const BAD_OVERLAP: &str = "the input and the output overlap, and not as the call's in-place form has them";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub(crate) verb: Verb,
    /// The elements in each part; or in all, if it has a count for each rank.
    pub(crate) count: u64,
    pub(crate) data_type: DataType,
    pub(crate) input: Extent,
    pub(crate) output: Extent,
    /// A factor on the device.
    pub(crate) scalar: Extent,
    /// Whether its output replaces input that other ranks may still need, so that it must read from a copy.
    pub(crate) needs_snapshot: bool,
}

impl Call {
    /// Takes the address and the length of the input and of the output.
    pub(crate) fn new(
        verb: Verb,
        rank: usize,
        count: usize,
        data_type: DataType,
        buffers: [(u64, usize); 2],
    ) -> Result<Call> {
        let input = Extent::new("input", buffers[0].0, buffers[0].1, data_type)?;
        let output = Extent::new("output", buffers[1].0, buffers[1].1, data_type)?;
        let (shorter, longer) = if input.bytes <= output.bytes { (input, output) } else { (output, input) };
        // The kernels can work in place if the shorter buffer is this rank's part of the longer.
        let part = if shorter.bytes == longer.bytes { 0 } else { rank as u64 };
        let is_own_part = !matches!(verb, Verb::AllToAll | Verb::AllToAllV)
            && shorter.address == longer.address + part * shorter.bytes;
        let needs_snapshot = input.overlaps(output) && !is_own_part;
        let is_at_start = matches!(verb, Verb::AllToAll | Verb::ReduceScatter(_)) && input.address == output.address;
        if needs_snapshot && !is_at_start {
            return Err(Error::invalid(BAD_OVERLAP));
        }
        let scalar = Call::scalar_of(verb, data_type, output)?;
        Ok(Call { verb, count: count as u64, data_type, input, output, scalar, needs_snapshot })
    }

    /// Where a call's factor is, if it is on the device.
    pub(crate) fn scalar_of(verb: Verb, data_type: DataType, output: Extent) -> Result<Extent> {
        let scalar = match verb.op().scalar() {
            Some(scalar) if scalar.data_type != data_type => {
                return Err(Error::invalid(format_args!(
                    "the scalar is {}, and the elements are {data_type}",
                    scalar.data_type
                )));
            }
            Some(scalar) if scalar.value.on_device => Extent::new("scalar", scalar.value.word, 1, data_type)?,
            _ => Extent::default(),
        };
        if scalar.overlaps(output) {
            return Err(Error::invalid("the scalar and the output overlap"));
        }
        Ok(scalar)
    }

    /// The bytes in its larger buffer.
    pub(crate) fn size(&self) -> u64 {
        self.input.bytes.max(self.output.bytes)
    }

    /// The bytes in each part.
    pub(crate) fn bytes(&self) -> u64 {
        self.count * self.data_type.size() as u64
    }
}
