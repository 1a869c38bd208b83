// SPDX-License-Identifier: Apache-2.0
//! The collectives: their names, their sizes and the arguments that they take.

use std::str::FromStr;

use super::element::Element;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Collective {
    AllReduce,
    AllGather,
    AllGatherV,
    ReduceScatter,
    ReduceScatterV,
    Broadcast,
    Reduce,
    AllToAll,
    AllToAllV,
    Gather,
    Scatter,
    Barrier,
    SendRecv,
}

use Collective::*;

/// A call's size, which is the same on every rank.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Shape {
    /// The count that the call is given; with uneven counts, their sum.
    pub(super) count: usize,
    /// With uneven counts, a rank may use less of its buffers than these.
    pub(super) input_len: usize,
    pub(super) output_len: usize,
    /// The size as nccl-tests has it: that of the larger buffer.
    pub(super) bytes: usize,
}

impl Collective {
    pub(super) const ALL: [Collective; 13] = [
        AllReduce,
        AllGather,
        AllGatherV,
        ReduceScatter,
        ReduceScatterV,
        Broadcast,
        Reduce,
        AllToAll,
        AllToAllV,
        Gather,
        Scatter,
        Barrier,
        SendRecv,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            AllReduce => "all_reduce",
            AllGather => "all_gather",
            AllGatherV => "all_gather_v",
            ReduceScatter => "reduce_scatter",
            ReduceScatterV => "reduce_scatter_v",
            Broadcast => "broadcast",
            Reduce => "reduce",
            AllToAll => "all_to_all",
            AllToAllV => "all_to_all_v",
            Gather => "gather",
            Scatter => "scatter",
            Barrier => "barrier",
            SendRecv => "sendrecv",
        }
    }

    pub(super) fn reduces(self) -> bool {
        matches!(self, AllReduce | ReduceScatter | ReduceScatterV | Reduce)
    }

    pub(super) fn has_root(self) -> bool {
        matches!(self, Broadcast | Reduce | Gather | Scatter)
    }

    pub(super) fn has_data(self) -> bool {
        self != Barrier
    }

    pub(super) fn has_in_place_form(self) -> bool {
        !matches!(self, AllToAllV | Barrier | SendRecv)
    }

    /// The largest call of no more than `bytes`.
    pub(super) fn shape(self, bytes: usize, element: Element, ranks: usize) -> Shape {
        let (input_parts, output_parts) = match self {
            AllReduce | Broadcast | Reduce | AllGatherV | ReduceScatterV | AllToAllV | SendRecv => (1, 1),
            AllGather | Gather => (1, ranks),
            ReduceScatter | Scatter => (ranks, 1),
            AllToAll => (ranks, ranks),
            Barrier => return Shape { count: 0, input_len: 0, output_len: 0, bytes: 0 },
        };
        let parts = input_parts.max(output_parts);
        let count = bytes / element.size() / parts;
        let bytes = count * parts * element.size();
        Shape { count, input_len: count * input_parts, output_len: count * output_parts, bytes }
    }

    /// Bus bandwidth over algorithm bandwidth.
    pub(super) fn bus_factor(self, ranks: usize) -> f64 {
        let others = (ranks - 1) as f64 / ranks as f64;
        match self {
            AllReduce => 2.0 * others,
            AllGather | AllGatherV | ReduceScatter | ReduceScatterV | AllToAll | AllToAllV | Gather | Scatter => others,
            Broadcast | Reduce | SendRecv => 1.0,
            Barrier => 0.0,
        }
    }
}

impl FromStr for Collective {
    type Err = String;

    fn from_str(text: &str) -> Result<Collective, String> {
        let plain = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
        // nccl-tests' programs have such names as `alltoall_perf`.
        let wanted = plain(text.trim().trim_end_matches("_perf"));
        let found = Collective::ALL.into_iter().find(|collective| plain(collective.name()) == wanted);
        found.ok_or_else(|| format!("it is not one of {}", Collective::ALL.map(Collective::name).join(", ")))
    }
}
