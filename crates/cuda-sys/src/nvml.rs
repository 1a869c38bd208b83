// SPDX-License-Identifier: Apache-2.0
//! NVML, which also sees the GPUs that are hidden from CUDA. Where it is missing or fails, there is no answer.

use std::ffi::{CString, c_char, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;

use crate::library::functions;

const SUCCESS: u32 = 0;

type Device = *mut c_void;

/// `nvmlGpuFabricInfo_t`
#[derive(Default)]
#[repr(C)]
struct FabricInfo {
    cluster: [u8; 16],
    status: u32,
    clique: u32,
    state: u8,
}

functions! {
    "libnvidia-ml.so.1";
    fn nvmlInit_v2();
    fn nvmlDeviceGetHandleByUUID(uuid: *const c_char, device: *mut Device);
    fn nvmlDeviceGetHandleByPciBusId_v2(address: *const c_char, device: *mut Device);
    fn nvmlDeviceGetIndex(device: Device, index: *mut u32);
    fn nvmlDeviceGetNvLinkState(device: Device, link: u32, is_active: *mut u32);
    fn nvmlDeviceGetGpuFabricInfo(device: Device, info: *mut FabricInfo);
    fn nvmlDeviceGetP2PStatus(device: Device, peer: Device, capability: u32, status: *mut u32);
}

/// Calls a function, and yields `Some(())` if NVML has started and the call succeeds.
macro_rules! call {
    ($function:ident $arguments:tt) => {
        (start() && functions().$function.as_ref().is_ok_and(|function| function $arguments == SUCCESS)).then_some(())
    };
}

/// Loads and initialises NVML unless that has been tried, and tells whether it works.
pub fn start() -> bool {
    static HAS_STARTED: LazyLock<bool> =
        // SAFETY: it takes no argument.
        LazyLock::new(|| functions().nvmlInit_v2.as_ref().is_ok_and(|init| unsafe { init() } == SUCCESS));
    *HAS_STARTED
}

/// What `nvidia-smi` calls the GPU at that address on the PCI bus.
pub fn index(pci_address: &str) -> Option<u32> {
    let address = CString::new(pci_address).ok()?;
    let (mut device, mut index) = (null_mut(), 0);
    // SAFETY: the first reads one string, and each writes one value.
    unsafe {
        call!(nvmlDeviceGetHandleByPciBusId_v2(address.as_ptr(), &raw mut device))?;
        call!(nvmlDeviceGetIndex(device, &raw mut index))?;
    }
    Some(index)
}

/// Whether NVLink joins the GPUs that have these UUIDs.
pub fn has_nvlink(own: [u8; 16], peer: [u8; 16]) -> Option<bool> {
    const CAPS_INDEX_NVLINK: u32 = 2;
    const STATUS_OK: u32 = 0;
    let (own, peer) = (device(own)?, device(peer)?);
    let mut status = 0;
    // SAFETY: the handles are NVML's, and it writes one integer.
    unsafe { call!(nvmlDeviceGetP2PStatus(own, peer, CAPS_INDEX_NVLINK, &raw mut status)) }?;
    Some(status == STATUS_OK)
}

/// How many NVLinks of the GPU with this UUID are up.
pub fn nvlinks(uuid: [u8; 16]) -> usize {
    /// No GPU has as many, and NVML refuses the numbers that one lacks.
    const MOST_LINKS: u32 = 64;
    let Some(device) = device(uuid) else { return 0 };
    let is_up = |&link: &u32| {
        let mut is_active = 0;
        // SAFETY: the handle is NVML's, and it writes one integer.
        unsafe { call!(nvmlDeviceGetNvLinkState(device, link, &raw mut is_active)) }.is_some() && is_active != 0
    };
    (0..MOST_LINKS).filter(is_up).count()
}

/// Whether the GPU with this UUID has joined an NVLink fabric that can span machines, as in an NVL72.
pub fn is_in_cluster(uuid: [u8; 16]) -> bool {
    const STATE_COMPLETED: u8 = 3;
    let mut info = FabricInfo::default();
    // SAFETY: the handle is NVML's, and it writes one such structure.
    let is_known = device(uuid).and_then(|device| unsafe { call!(nvmlDeviceGetGpuFabricInfo(device, &raw mut info)) });
    // The fabric of a lone machine belongs to no cluster.
    is_known.is_some() && info.state == STATE_COMPLETED && info.status == SUCCESS && info.cluster != [0; 16]
}

fn device(uuid: [u8; 16]) -> Option<Device> {
    let name = CString::new(name(uuid)).ok()?;
    let mut device = null_mut();
    // SAFETY: it reads one string, and writes one handle.
    unsafe { call!(nvmlDeviceGetHandleByUUID(name.as_ptr(), &raw mut device)) }?;
    Some(device)
}

fn name(uuid: [u8; 16]) -> String {
    let digits = format!("{:032x}", u128::from_be_bytes(uuid));
    format!("GPU-{}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_uuid_is_spelt_as_nvidia_smi_does() {
        assert_eq!(super::name(std::array::from_fn(|byte| byte as u8)), "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f");
    }
}
