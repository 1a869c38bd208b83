// SPDX-License-Identifier: Apache-2.0
//! Which GPU is which, where it is, and what joins it to another.

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::LazyLock;

use cust::sys;
use libloading::Library;

use super::driver::call;
use super::{Context, gpu_count};
use crate::Result;
use crate::base::topology::Link;
use crate::device::GpuId;

const SUCCESS: u32 = 0;

// SAFETY: it is the driver's own library, and the type is as `nvml.h` declares it.
pub(super) static NVML: LazyLock<Option<Library>> = LazyLock::new(|| unsafe {
    let library = Library::new("libnvidia-ml.so.1").ok()?;
    (library.get::<unsafe extern "C" fn() -> u32>(b"nvmlInit_v2").ok()?() == SUCCESS).then_some(library)
});

pub(super) fn uuid(device: sys::CUdevice) -> Result<GpuId> {
    let mut uuid = sys::CUuuid { bytes: [0; 16] };
    // SAFETY: it writes one UUID. This version tells the instances of a partitioned GPU apart.
    unsafe { call!(cuDeviceGetUuid_v2(&raw mut uuid, device)) }?;
    Ok(bytemuck::cast(uuid.bytes))
}

pub(super) fn pci_path(device: sys::CUdevice) -> Option<PathBuf> {
    let mut id = [0u8; 32];
    // SAFETY: it writes at most that many bytes.
    unsafe { call!(cuDeviceGetPCIBusId(id.as_mut_ptr().cast(), id.len() as i32, device)) }.ok()?;
    let id = CStr::from_bytes_until_nul(&id).ok()?.to_str().ok()?.to_lowercase();
    std::fs::canonicalize(format!("/sys/bus/pci/devices/{id}")).ok()
}

/// The link to a GPU whose memory this one can address. Unless it is known to be NVLink, it counts as PCIe.
pub(super) fn link(own: &Context, peer: GpuId) -> Link {
    if peer == own.uuid {
        return Link::SameGpu;
    }
    // A launcher may have hidden the peer from CUDA, but not from NVML.
    let is_nvlink = nvml_sees_nvlink(own.uuid, peer).or_else(|| carries_atomics(own.device, peer));
    if is_nvlink == Some(true) { Link::Nvlink } else { Link::Pcie }
}

/// Of the two links, only NVLink does.
fn carries_atomics(own: sys::CUdevice, peer: GpuId) -> Option<bool> {
    let peer = (0..gpu_count().ok()? as i32).find(|&device| uuid(device) == Ok(peer))?;
    let (attribute, mut atomics) = (sys::CUdevice_P2PAttribute::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, 0);
    // SAFETY: it writes one integer.
    unsafe { call!(cuDeviceGetP2PAttribute(&raw mut atomics, attribute, own, peer)) }.ok()?;
    Some(atomics != 0)
}

fn nvml_sees_nvlink(own: GpuId, peer: GpuId) -> Option<bool> {
    const CAPS_INDEX_NVLINK: u32 = 2;
    const STATUS_OK: u32 = 0;
    type ByUuid = unsafe extern "C" fn(*const c_char, *mut *mut c_void) -> u32;
    type P2pStatus = unsafe extern "C" fn(*mut c_void, *mut c_void, u32, *mut u32) -> u32;

    let (nvml, mut status) = (NVML.as_ref()?, 0);
    // SAFETY: the types are as `nvml.h` declares them, and each call writes one value.
    unsafe {
        let handle = |uuid| {
            let (name, mut handle) = (CString::new(nvml_name(uuid)).ok()?, null_mut());
            (nvml.get::<ByUuid>(b"nvmlDeviceGetHandleByUUID").ok()?(name.as_ptr(), &raw mut handle) == SUCCESS)
                .then_some(handle)
        };
        let asked = nvml.get::<P2pStatus>(b"nvmlDeviceGetP2PStatus").ok()?(
            handle(own)?,
            handle(peer)?,
            CAPS_INDEX_NVLINK,
            &raw mut status,
        );
        (asked == SUCCESS).then_some(status == STATUS_OK)
    }
}

fn nvml_name(uuid: GpuId) -> String {
    format!("GPU-{}", [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&uuid[group])).join("-"))
}
