// SPDX-License-Identifier: Apache-2.0
//! What goes into a plan, and what comes out.

use quoit_kernels::Kernel;
use quoit_kernels::abi::{Collective, Flow, ProxyRegion, Schedule, Stripes};

use super::flows::has_pieces;
use crate::base::call::Extent;

pub(super) const WARP: u32 = 32;

/// What there is to launch.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Task<'a> {
    /// One or more collectives that follow each other on one stream. The plan is for the first launch, and says how many of
    /// them that carries out.
    Collectives(&'a [CollectiveCall]),
    /// One of the later calls of such a launch.
    Chained(Shape),
    /// Sends and receives, which share a launch.
    Messages(MessageGroup),
    /// A kernel that only fails if the rank has been stopped: the check that follows a host step, or a marker.
    Empty,
}

/// All that a schedule depends on in a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(crate) collective: Collective,
    /// The size of its count, or of the largest of its counts.
    pub(crate) bytes: u64,
}

/// A collective, as this rank gave it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CollectiveCall {
    pub(crate) shape: Shape,
    /// Whether it is a sum that a switch can do.
    pub(crate) is_float_sum: bool,
    pub(crate) input: Extent,
    pub(crate) output: Extent,
    /// The most that this rank may offer its peers.
    pub(crate) may_lend: Lending,
    /// Whether each part of an uneven call begins at a multiple of 16 bytes in its buffer.
    pub(crate) has_aligned_parts: bool,
    /// If it is an uneven all-to-all whose counts are on the host, the largest part that this rank sends or receives.
    pub(crate) largest_part: Option<u64>,
    /// Whether it needs a factor or the outcome of another communicator's call, for which a fused group has no room.
    pub(crate) needs_own_launch: bool,
}

/// A rank's sends and receives in one group.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MessageGroup {
    pub(crate) count: usize,
    /// The size of the largest.
    pub(crate) largest: u64,
    /// Whether two go the same way with the same peer.
    pub(crate) shares_an_end: bool,
    pub(crate) has_receives: bool,
    pub(crate) remote: RemoteTraffic,
    /// Whether one must fail at once if another communicator's call has.
    pub(crate) has_upstream: bool,
}

/// Those of a launch's messages that go to other hosts, or come from them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RemoteTraffic {
    /// How many ends they have.
    pub(crate) ends: u32,
    /// How many of those have one that is too large to be buffered, in the direction that has more.
    pub(crate) long_ends: u32,
    /// The size of the largest, and of all.
    pub(crate) largest: u64,
    pub(crate) bytes: u64,
}

/// What a rank knows besides its task and its [`Planner`](super::Planner).
#[derive(Clone, Copy)]
pub(crate) struct Local<'a> {
    /// How many ranks its host has.
    pub(crate) ranks: usize,
    /// Whether the job has proved its switch.
    pub(crate) multicasts: bool,
    /// Looks for the first collective's buffers among the windows. That takes a lock, which small calls are spared.
    pub(crate) windows: &'a dyn Fn() -> Windows,
}

/// Whether both of a call's buffers are in windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Windows {
    None,
    Plain,
    /// The switch can address both, and they are aligned alike.
    Multicast,
}

/// How a rank's header offers its buffers to the other ranks of its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lending {
    None,
    /// By their windows' keys.
    Windows,
    /// By their addresses. A rank that may do this may also offer windows.
    Addresses,
}

/// How to run one launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    pub(crate) schedule: Schedule,
    pub(crate) kernel: Kernel,
    pub(crate) blocks: u32,
    pub(crate) threads: u32,
    pub(crate) flow: Flow,
    pub(crate) tile: u64,
    /// Which of the rank's programs it follows across hosts, and how many parts a tile of that has.
    pub(crate) program: u8,
    pub(crate) parts: u32,
    /// As in a [`Launch`](quoit_kernels::abi::Launch).
    pub(crate) lines_tile: u16,
    pub(crate) stripes: Stripes,
    pub(crate) lending: Lending,
    /// Whether a kernel of one warp goes first, and waits for late peers in this one's place.
    pub(crate) awaits_peers: bool,
    /// How many collectives it carries out, as a chain or a fused group.
    pub(crate) calls: usize,
    /// As in a [`FusedGroup`](quoit_kernels::abi::FusedGroup::second_phase).
    pub(crate) second_phase: u32,
}

impl Plan {
    /// For one call, which lends nothing and waits in its own kernel.
    pub(super) fn new(schedule: Schedule, kernel: Kernel, blocks: u32, threads: u32, flow: Flow, tile: u64) -> Plan {
        let (program, parts, lending, awaits_peers) = (0, 1, Lending::None, false);
        Plan {
            schedule,
            kernel,
            blocks,
            threads,
            flow,
            tile,
            program,
            parts,
            lines_tile: 0,
            stripes: Stripes::default(),
            lending,
            awaits_peers,
            calls: 1,
            second_phase: 0,
        }
    }
}

/// What plans depend on, besides what they do on one host.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hosts {
    pub(crate) count: u32,
    pub(crate) rails: u32,
    /// The size of the largest host over `rails`, rounded up.
    pub(crate) owners_per_rail: u32,
    pub(crate) rings: u32,
    pub(crate) region: ProxyRegion,
    /// The most blocks that follow a program, and the largest tile that all its slots and holds take.
    pub(crate) blocks: u32,
    pub(crate) tile: u32,
    /// The largest that travels as lines.
    pub(crate) lines_tile: u32,
}

impl Hosts {
    /// The bytes that a gateway's blocks divide among them: a rank's piece, or a rail's share of the buffer.
    pub(super) fn share(self, Shape { collective, bytes }: Shape) -> u64 {
        if has_pieces(collective) { bytes } else { bytes.div_ceil(self.rails.into()) }
    }

    /// How many cells a tile has for one host.
    pub(super) fn cells_in_part(self, collective: Collective) -> u32 {
        if has_pieces(collective) { self.owners_per_rail } else { 1 }
    }

    /// The fewest blocks whose mailboxes hold the call, if there are so many.
    pub(super) fn doubling_blocks(self, shape: Shape) -> Option<u64> {
        let places = if has_pieces(shape.collective) { self.count.next_power_of_two() } else { 1 };
        let cell =
            self.region.mailbox_tile().min(self.tile) / (places * self.cells_in_part(shape.collective)) / 16 * 16;
        let blocks = (cell > 0).then(|| self.share(shape).div_ceil(cell.into()))?;
        (blocks <= self.blocks.into()).then_some(blocks.max(1))
    }
}
