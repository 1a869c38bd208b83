// SPDX-License-Identifier: Apache-2.0
//! Which network interface a rank receives on.

use std::path::Path;

/// The index of the NIC that shares most of its place in the PCI tree with `gpu`. Neighbours take
/// equally near ones in turn, by their `index` on the machine.
pub(crate) fn nearest_nic(gpu: Option<&Path>, nics: &[Option<&Path>], index: usize) -> Option<usize> {
    let nearness = |nic: usize| match (gpu, nics[nic]) {
        (Some(gpu), Some(nic)) => gpu.components().zip(nic.components()).take_while(|(a, b)| a == b).count(),
        _ => 0,
    };
    let best = (0..nics.len()).map(nearness).max()?;
    let nearest: Vec<_> = (0..nics.len()).filter(|&nic| nearness(nic) == best).collect();
    Some(nearest[index % nearest.len()])
}
