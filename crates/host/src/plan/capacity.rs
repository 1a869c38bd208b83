// SPDX-License-Identifier: Apache-2.0
//! How many blocks a rank takes. Every multiprocessor that a call holds is one that the model cannot use.

use crate::base::topology::Link;
use crate::device::Capacity;

/// So many communicators can be busy at once, unless the link needs more blocks than that allows. If their blocks did
/// not all fit, two GPUs could each be filled by calls that wait for the other.
const COMMUNICATORS: usize = 8;
/// GPUs with so many multiprocessors have the fastest links.
const LARGE_GPU: usize = 128;

/// The most blocks that a rank takes, as in the fields of [`Planner`](super::Planner).
#[derive(Clone, Copy, Debug)]
pub(super) struct BlockLimits {
    pub(super) usual: u32,
    pub(super) short: u32,
    pub(super) waiting: u32,
}

/// `wanted` is the caller's limit, if there is one.
pub(super) fn most_blocks(capacity: Capacity, link: Link, wanted: Option<usize>) -> BlockLimits {
    let share = (capacity.all / COMMUNICATORS).max(1);
    let (usual, short) = match link {
        // A staged call writes up to twice the 370 GB/s that the link carries, and a multiprocessor manages 34 of that.
        // Short calls keep all their data in registers.
        Link::Nvlink | Link::SameGpu if capacity.all >= LARGE_GPU => (24, 32),
        Link::Nvlink | Link::SameGpu => (share, share),
        Link::Pcie | Link::HostMemory => (share.min(8), share.min(8)),
        // One block can fill the link one way. It reads and writes by turns, and pauses at barriers, so both ways take a few.
        Link::ThroughHost => (share.min(4), share.min(8)),
    };
    let limit = |default| wanted.unwrap_or(default).min(capacity.each) as u32;
    BlockLimits { usual: limit(usual), short: limit(short), waiting: limit(usual.min(share)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eight_communicators_fit_a_small_gpu() {
        for all in 8..LARGE_GPU {
            for link in [Link::Nvlink, Link::Pcie, Link::SameGpu] {
                let BlockLimits { usual, short, waiting } =
                    most_blocks(Capacity { all, each: all, ..Capacity::ANY }, link, None);
                assert!(
                    [usual, short, waiting].iter().all(|&blocks| (1..=all / 8).contains(&(blocks as usize))),
                    "{all}"
                );
            }
        }
    }

    #[test]
    fn blocks_follow_the_link_the_gpu_and_the_caller() {
        let blocks = |all, each, link, wanted| {
            let limits = most_blocks(Capacity { all, each, ..Capacity::ANY }, link, wanted);
            (limits.usual, limits.short, limits.waiting)
        };
        assert_eq!(blocks(132, 132, Link::Nvlink, None), (24, 32, 16));
        assert_eq!(blocks(132, 132, Link::Pcie, None), (8, 8, 8));
        assert_eq!(blocks(132, 132, Link::ThroughHost, None), (4, 8, 4));
        assert_eq!(blocks(58, 58, Link::Nvlink, None), (7, 7, 7));
        assert_eq!(blocks(132, 4, Link::SameGpu, None), (4, 4, 4));
        assert_eq!(blocks(132, 132, Link::Pcie, Some(40)), (40, 40, 40));
        assert_eq!(blocks(132, 16, Link::SameGpu, Some(40)), (16, 16, 16));
    }
}
