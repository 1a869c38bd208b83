// SPDX-License-Identifier: Apache-2.0
//! The rule for each collective: who owns which piece of it, under each schedule.

use quoit_kernels::abi::Collective::*;
use quoit_kernels::abi::RankSet::{All, Own, Root};
use quoit_kernels::abi::{Collective, Flow, Schedule, Uneven};

/// Whether it can be cut into a slice for each rank, and so go in two shots.
pub(super) fn can_be_sliced(collective: Collective) -> bool {
    matches!(collective, AllReduce | Broadcast | Reduce)
}

/// Whether each rank has a piece of its own, which it gives to all or gets from all.
pub(super) fn has_pieces(collective: Collective) -> bool {
    matches!(collective.evened(), AllGather | ReduceScatter)
}

pub(super) fn has_ring(collective: Collective) -> bool {
    can_be_sliced(collective) || has_pieces(collective)
}

/// `part` is the size of the call's count, or of its largest. Slices of at least `aligned` bytes are whole cache lines.
pub(super) fn flow(collective: Collective, schedule: Schedule, part: u64, ranks: u64, aligned: u64) -> Flow {
    // Aligning smaller ones would leave ranks with nothing to do.
    let slice = part.div_ceil(ranks).next_multiple_of(if part >= aligned * ranks { 128 } else { 16 });
    let whole = Flow {
        bytes: part,
        piece: part,
        input_stride: 0,
        output_stride: 0,
        sources: All,
        owners: All,
        destinations: Own,
        concatenates: false,
        spares_root: false,

        lag: 1,
        uneven: Uneven::Neither,
    };
    let sliced = Flow { piece: slice, input_stride: slice, output_stride: slice, destinations: All, ..whole };
    let scattered = Flow { bytes: part * ranks, input_stride: part, ..whole };
    let joined = Flow { output_stride: part, ..whole };

    let one_shot = matches!(schedule, Schedule::OneShot | Schedule::Messages);
    let ring = matches!(schedule, Schedule::RingSimple | Schedule::RingLl);
    // A program deals the buffer out by itself.
    let has_program = matches!(schedule, Schedule::Doubling | Schedule::Hierarchical);
    match collective {
        AllReduce | Barrier if has_program => Flow { destinations: All, ..whole },
        Reduce if has_program => Flow { destinations: Root, ..whole },
        Broadcast if has_program => Flow { sources: Root, destinations: All, ..whole },
        AllReduce if one_shot => whole,
        AllReduce => sliced,
        Reduce if one_shot || ring => Flow { owners: Root, ..whole },
        Reduce => Flow { destinations: Root, ..sliced },
        Broadcast if one_shot => Flow { sources: Root, concatenates: true, ..whole },
        Broadcast if ring => Flow { sources: Own, owners: Root, destinations: All, ..whole },
        Broadcast => Flow { sources: Root, ..sliced },
        ReduceScatter => scattered,
        AllGather if one_shot => Flow { concatenates: true, ..joined },
        AllGather => Flow { sources: Own, destinations: All, ..joined },
        ReduceScatterV => Flow { uneven: Uneven::Input, ..whole },
        AllGatherV if one_shot => Flow { concatenates: true, uneven: Uneven::Output, ..whole },
        AllGatherV => Flow { sources: Own, destinations: All, uneven: Uneven::Output, ..whole },
        Gather if one_shot => Flow { owners: Root, concatenates: true, ..joined },
        Gather => Flow { sources: Own, destinations: Root, ..joined },
        Scatter => Flow { sources: Root, concatenates: one_shot, ..scattered },
        AllToAll | Barrier => Flow { output_stride: part, concatenates: true, ..scattered },
        // Their kernel reads no flow.
        AllToAllV | Messages => whole,
    }
}
