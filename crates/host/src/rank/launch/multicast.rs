// SPDX-License-Identifier: Apache-2.0
//! Whether NVSwitch is to do a call. No GPU has run this.

use quoit_kernels::Kernel;
use quoit_kernels::abi::{Collective, Launch, Schedule, Signature};

use crate::memory::Region;
use crate::plan::Plan;
use crate::rank::Comm;

/// Through the switch each link carries 1 + 1/n times the buffer, and otherwise 2 - 2/n times.
const FEWEST_RANKS: usize = 4;

/// Whether the switch is to do a call, if its buffers allow. That depends only on what all ranks share.
pub(super) fn suits(comm: &Comm, signature: Signature) -> bool {
    comm.registry.multicasts()
        && comm.size() >= FEWEST_RANKS
        && (signature.collective, signature.schedule) == (Collective::AllReduce, Schedule::Direct)
        && signature.operator.is_float_sum(signature.data_type)
}

/// Gives such a call the multicast kernel, if the windows and offsets of its buffers allow. So ranks that offer the same
/// ones all have it; and with any others it does as the planned kernel does.
pub(super) fn adopt(plan: &mut Plan, launch: &mut Launch, places: [(&Region, u64); 2]) {
    let address = |(window, offset): (&Region, u64)| Some(window.multicast.as_ref()?.address() + offset);
    if let [Some(from), Some(to)] = places.map(address)
        && from % 16 == to % 16
        && launch.carry_list(&[from, to])
    {
        plan.kernel = Kernel::MulticastAllReduce;
        plan.threads = plan.threads.min(plan.kernel.max_threads());
    }
}
