// SPDX-License-Identifier: Apache-2.0
//! Which GPU is which, where it is, and what joins it to another.

use std::path::PathBuf;

use cust::sys;
use quoit_cuda_sys::{driver, nvml};

use super::context::uuid;
use super::driver::call;
use super::{Context, gpu_count};
use crate::base::topology::Link;
use crate::device::GpuId;

pub(super) fn pci_path(device: sys::CUdevice) -> Option<PathBuf> {
    let id = driver::pci_address(device).ok()?.to_lowercase();
    std::fs::canonicalize(format!("/sys/bus/pci/devices/{id}")).ok()
}

/// The link to a GPU whose memory this one can address. Unless it is known to be NVLink, it counts as PCIe.
pub(super) fn link(own: &Context, peer: GpuId) -> Link {
    if peer == own.uuid {
        return Link::SameGpu;
    }
    if is_nvlink(own, peer) == Some(true) { Link::Nvlink } else { Link::Pcie }
}

/// None if nothing tells. A launcher may have hidden the peer from CUDA, but not from NVML.
pub(super) fn is_nvlink(own: &Context, peer: GpuId) -> Option<bool> {
    nvml::has_nvlink(own.uuid, peer).or_else(|| carries_atomics(own.device, peer))
}

/// Of the two links, only NVLink does.
fn carries_atomics(own: sys::CUdevice, peer: GpuId) -> Option<bool> {
    let peer = (0..gpu_count().ok()? as i32).find(|&device| uuid(device) == Ok(peer))?;
    let (attribute, mut atomics) = (sys::CUdevice_P2PAttribute::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, 0);
    // SAFETY: it writes one integer.
    unsafe { call!(cuDeviceGetP2PAttribute(&raw mut atomics, attribute, own, peer)) }.ok()?;
    Some(atomics != 0)
}
