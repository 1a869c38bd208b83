// SPDX-License-Identifier: Apache-2.0
//! Where the examples put their ranks.

use quoit::{Device, Result};

/// Spreads `ranks` ranks over all GPUs if the `cuda` feature is on, or else puts them on the CPU.
pub(crate) fn spread(ranks: usize) -> Result<Vec<Device>> {
    let available = if cfg!(feature = "cuda") { Device::all_cuda()? } else { vec![Device::cpu()] };
    let devices: Vec<_> = available.into_iter().cycle().take(ranks).collect();
    let names: Vec<_> = devices.iter().map(Device::to_string).collect();
    println!("{ranks} ranks on {}", names.join(", "));
    Ok(devices)
}
