// SPDX-License-Identifier: Apache-2.0
//! Times a large all-reduce, and compares it with what the hardware says that its links carry.

use std::time::Instant;

use anyhow::Result;
use quoit::tools::Machine as Planned;
use quoit::{Communicator, Op, TransportKind};

use crate::doctor::findings::{Bandwidth, Check, Finding};
use crate::doctor::machine::Rates;

/// In elements of four bytes.
const SMALLEST: usize = 256 << 10;
const LARGEST: usize = 64 << 20;
/// Calls grow until one takes so many seconds, so that a slow link takes no longer to test than a fast one.
const LONG_ENOUGH: f64 = 0.02;
/// So many are timed together.
const CALLS: u32 = 3;
/// Sound links reach far more than this part of their rate, and those that share a PCIe switch's uplink about half.
const LEAST_SHARE: f64 = 1.0 / 3.0;

/// `rates` are those of this rank's GPU, if it has its links to itself.
pub(super) fn measure(comm: &Communicator, rates: Option<&Rates>, way: &str) -> Result<Bandwidth> {
    let on_all = |own: f64, op| -> Result<f64> {
        let mut value = comm.buffer_from(&[own])?;
        comm.all_reduce_in_place(&mut value, op)?;
        Ok(value.to_vec()?[0])
    };
    // The slowest rank's, at the better of two tries. The first also makes the connections.
    let seconds_for = |count: usize| -> Result<f64> {
        let (mut values, mut best) = (comm.buffer::<f32>(count)?, f64::INFINITY);
        for _ in 0..2 {
            comm.barrier().and_then(|()| comm.synchronize())?;
            let began = Instant::now();
            (0..CALLS).try_for_each(|_| comm.all_reduce_in_place(&mut values, Op::Sum))?;
            comm.synchronize()?;
            best = best.min(on_all(began.elapsed().as_secs_f64() / f64::from(CALLS), Op::Max)?);
        }
        Ok(best)
    };
    let mut count = SMALLEST;
    let seconds = loop {
        match seconds_for(count)? {
            seconds if seconds < LONG_ENOUGH && count < LARGEST => count *= 4,
            seconds => break seconds,
        }
    };

    let planned = Planned::of(comm);
    let local = rates.and_then(|rates| if planned.link() == "nvlink" { rates.nvlink } else { rates.pcie });
    let is_rdma = comm.network_stats().transport() == Some(TransportKind::Ib);
    let network = rates.and_then(|rates| if is_rdma { rates.rdma } else { rates.tcp });
    // If any rank does not know its own, none is known.
    let limit = on_all(limit((comm.size(), planned.nodes()), local, network).unwrap_or(0.0), Op::Min)?;
    let bus_gbs = sent_by_each(comm.size()) * (4 * count) as f64 / seconds / 1e9;
    Ok(Bandwidth { way: way.into(), bytes: 4 * count, bus_gbs, limit_gbs: (limit > 0.0).then_some(limit) })
}

/// How many times its buffer each of so many `members` must send in an all-reduce.
fn sent_by_each(members: usize) -> f64 {
    2.0 * (members - 1) as f64 / members as f64
}

/// The bus bandwidth that links of these rates allow so many ranks on so many hosts, if the rates of those in use are known.
fn limit((ranks, hosts): (usize, usize), local: Option<f64>, network: Option<f64>) -> Option<f64> {
    let on_host = ranks.div_ceil(hosts);
    let within = if on_host > 1 { sent_by_each(on_host) / local? } else { 0.0 };
    let between = if hosts > 1 { sent_by_each(hosts) / on_host as f64 / network? } else { 0.0 };
    Some(sent_by_each(ranks) / within.max(between))
}

pub(super) fn judge(measured: &Bandwidth) -> Finding {
    let Bandwidth { way, bytes, bus_gbs, limit_gbs } = measured;
    let figure = format!("{way}: an all-reduce of {} MiB has a bus bandwidth of {bus_gbs:.2} GB/s", bytes >> 20);
    match limit_gbs {
        None => Check::Bandwidth.note(format_args!("{figure}; these links have no rate to compare that with")),
        Some(limit) if *bus_gbs >= LEAST_SHARE * limit => {
            Check::Bandwidth.ok(format_args!("{figure}, of the {limit:.1} that the links carry"))
        }
        Some(limit) => Check::Bandwidth
            .warning(format_args!("{figure}, less than a third of the {limit:.1} that the links carry"))
            .advise("look for other load, a slow link above, ACS or an IOMMU on PCIe, and the fabric's traffic class"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::findings::Status;

    #[test]
    fn the_slower_of_the_links_in_use_sets_the_limit() {
        let (nvlink, nic) = (Some(450.0), Some(50.0));
        let rounded = |job, local, network| limit(job, local, network).map(f64::round);
        assert_eq!([rounded((8, 1), nvlink, None), rounded((4, 4), None, nic)], [nvlink, nic]);
        // Two hosts exchange only half of what a large job's do.
        assert_eq!([rounded((16, 2), nvlink, nic), rounded((1024, 128), nvlink, nic)], [Some(482.0), Some(403.0)]);
        assert_eq!([rounded((16, 2), nvlink, None), rounded((16, 2), None, nic)], [None; 2]);
    }

    #[test]
    fn less_than_a_third_of_the_limit_is_a_warning() {
        let status = |limit_gbs| judge(&Bandwidth { way: String::new(), bytes: 0, bus_gbs: 100.0, limit_gbs }).status;
        assert_eq!([Some(290.0), Some(310.0), None].map(status), [Status::Ok, Status::Warning, Status::Note]);
    }
}
