// SPDX-License-Identifier: Apache-2.0
//! Plans for a job that spans hosts.

use quoit_kernels::Kernel;
use quoit_kernels::abi::Collective::*;
use quoit_kernels::abi::{Port, Schedule};

use super::{KIB, Plan, Planner, Shape, flows};
use crate::Algorithm;
use crate::topology::Link;

/// What plans depend on, besides what they do on one host.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hosts {
    pub(crate) count: u32,
    pub(crate) rails: u32,
    pub(crate) rings: u32,
    pub(crate) port: Port,
}

/// Up to this size a call's time goes on its hops rather than on its bytes.
const SMALL: u64 = 256 * KIB;

impl Planner {
    /// Whether reductions must be in rank order, as asked outright or by naming a schedule that promises it.
    pub(crate) fn keeps_rank_order(&self) -> bool {
        use Algorithm::*;
        self.rank_order || matches!(self.algorithm, OneShot | TwoShot | Direct | Staged)
    }

    pub(super) fn plan_across(&self, hosts: Hosts, shape: Shape) -> Plan {
        let (schedule, layout, port) = (self.schedule_across(hosts, shape), self.layout, hosts.port);
        let pieces = if schedule == Schedule::Swap { hosts.rails } else { self.ranks };
        let flow = flows::flow(shape.collective, schedule, shape.bytes, pieces.into());
        let (most_blocks, room) = match schedule {
            Schedule::Messages => return self.messages(Kernel::MessagesAcrossHosts, shape, flow),
            Schedule::InOrder => (1, port.pair_tile.min(layout.pairs.slot)),
            Schedule::RingSimple => (port.blocks, port.tile.min(layout.ring.slot)),
            _ => (port.blocks, port.tile.min(layout.staging.slot)),
        };
        // Each tile costs the proxies a system call, so tiles stay large.
        let (kernel, blocks) = (Kernel::AcrossHosts, self.blocks(flow.piece, 64 * KIB).min(most_blocks.into()));
        let tile = flow.piece.div_ceil(blocks).next_multiple_of(128).clamp(16, room.into());
        Plan { schedule, kernel, blocks: blocks as u32, threads: self.threads(kernel), flow, tile }
    }

    fn schedule_across(&self, hosts: Hosts, Shape { collective, bytes, .. }: Shape) -> Schedule {
        // A root's host has one gateway at work, and over PCIe a gateway's link carries its whole host's data.
        let suits_rings =
            matches!(collective, Broadcast | Reduce) || self.link == Link::Pcie || hosts.rings > hosts.rails;
        match (collective, self.algorithm) {
            (AllToAll | AllToAllV | Gather | Scatter | Messages, _) => Schedule::Messages,
            (Barrier, _) => Schedule::Hierarchical,
            (AllReduce | ReduceScatter | Reduce, _) if self.keeps_rank_order() => Schedule::InOrder,
            (_, Algorithm::Ring | Algorithm::RingLl) => Schedule::RingSimple,
            (_, Algorithm::Hierarchical) => Schedule::Hierarchical,
            _ if suits_rings && bytes > SMALL => Schedule::RingSimple,
            (AllReduce, _) if hosts.count == 2 => Schedule::Swap,
            _ => Schedule::Hierarchical,
        }
    }
}
