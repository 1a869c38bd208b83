// SPDX-License-Identifier: Apache-2.0
//! NCCL, loaded at run time.

mod api;
mod comm;
mod peer_access;

use anyhow::{Result, ensure};

pub(super) use api::Api;
use api::UniqueId;
use comm::Comm;
pub(super) use peer_access::forbid_peer_access;

use crate::perf::against::PEER_TIMEOUT;
use crate::perf::element::Kind;
use crate::perf::job::Job;
use crate::perf::local_ranks::LocalRanks;
use crate::perf::operator::Operator;
use crate::perf::series::Series;

pub(super) fn check(&Job { ranks, .. }: &Job, series: &[Series]) -> Result<()> {
    for Series { element, operator, .. } in series {
        let averages_floats = *operator == Some(Operator::Avg) && matches!(element.kind, Kind::Float { .. });
        ensure!(
            !averages_floats || ranks.is_power_of_two(),
            "cannot verify NCCL's avg of {} on {ranks} ranks: it multiplies each input by 1/{ranks}, which is exact \
             only if the ranks are a power of two",
            element.data_type
        );
    }
    Ok(())
}

pub(super) fn start<'a>(api: &'a Api, local: &mut LocalRanks, on_windows: bool) -> Result<Vec<Comm<'a>>> {
    let id = local.broadcast(0, || Ok(api.unique_id()?.0.to_vec()))?;
    let id = UniqueId(id.as_slice().try_into()?);
    let ranks = local.job.ranks;
    Ok(local.run("starting NCCL", PEER_TIMEOUT, |rank| {
        let mut comm = Comm::join(api, id, rank.index, ranks)?;
        for allocation in rank.workspace.buffers().allocations().into_iter().filter(|_| on_windows) {
            // SAFETY: for windows the buffers are NCCL's, and a peer is stopped before they are dropped.
            unsafe { comm.register(allocation) }?;
        }
        Ok(comm)
    }))
}
