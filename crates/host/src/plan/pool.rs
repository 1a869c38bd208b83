// SPDX-License-Identifier: Apache-2.0
//! The size of a rank's pool of FIFOs for messages with other hosts.

use quoit_kernels::abi::{MAX_RANKS, MAX_REMOTE_BLOCKS, Pool};

/// Each stripe has counters for every rank, so a job with more than 1,024 ranks has fewer stripes.
const MOST_PAIRS: u32 = 8192;

/// For a job of so many ranks in all and on its smallest host, whose launches have so many `blocks` across hosts. It has no
/// more FIFOs than are `wanted`, unless it `keeps_rank_order`: such a reduction uses one from every rank at once.
pub(super) fn of_job((ranks, smallest_host): (u32, u32), blocks: u32, wanted: u32, keeps_rank_order: bool) -> Pool {
    let most_fifos = if keeps_rank_order { MAX_RANKS } else { wanted };
    let stripes = 1 << blocks.min(MAX_REMOTE_BLOCKS).min(most_fifos).min(MOST_PAIRS / ranks).max(1).ilog2();
    // The stripes after the first can borrow the FIFOs that have the numbers of local ranks.
    let with_one_each = ranks + (stripes - 1_u32).saturating_sub(smallest_host);
    let has_one_for_each_rank = with_one_each <= most_fifos || keeps_rank_order && ranks <= most_fifos;
    Pool { fifos: with_one_each.min(most_fifos) as u8, stripes: stripes as u8, has_one_for_each_rank }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_have_fifos_of_their_own_only_if_that_leaves_enough_for_the_stripes() {
        let pool = |job, blocks, keeps_rank_order| {
            let Pool { fifos, stripes, has_one_for_each_rank } = of_job(job, blocks, 16, keeps_rank_order);
            (fifos, stripes, has_one_for_each_rank)
        };
        assert_eq!(pool((2, 1), 8, false), (8, 8, true));
        assert_eq!(pool((16, 8), 8, false), (16, 8, true));
        assert_eq!(pool((16, 1), 8, false), (16, 8, false));
        assert_eq!(pool((16, 1), 1, false), (16, 1, true));
        assert_eq!(pool((64, 1), 8, true), (64, 8, true));
        assert_eq!(pool((1024, 8), 24, false), (16, 8, false));
        assert_eq!(pool((16384, 8), 8, false), (16, 1, false));
    }
}
