// SPDX-License-Identifier: Apache-2.0
//! Asks the CUDA driver what it sees. It is loaded at run time, so that a build without `cuda` can ask too, and no
//! context is made.

use std::ffi::CStr;
use std::fmt;

use quoit_cuda_sys::{driver, nvml};

// Values of `CUdevice_attribute`.
const KERNEL_EXEC_TIMEOUT: u32 = 17;
const COMPUTE_MODE: u32 = 20;
const COMPUTE_CAPABILITY: [u32; 2] = [75, 76];
const VIRTUAL_MEMORY_MANAGEMENT: u32 = 102;
const POSIX_FILE_DESCRIPTORS: u32 = 103;
const MEMORY_POOLS: u32 = 115;

const COMPUTE_MODE_PROHIBITED: i32 = 2;
const P2P_NATIVE_ATOMICS: u32 = 3;

pub(super) const OLDEST: Version = Version(12040);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Version(pub(super) i32);

pub(super) struct DriverInfo {
    pub(super) version: Version,
    pub(super) gpus: Vec<Gpu>,
    /// Each pair of ordinals once.
    pub(super) pairs: Vec<([usize; 2], Access)>,
}

#[derive(Clone, Default)]
pub(super) struct Gpu {
    pub(super) name: String,
    pub(super) uuid: u128,
    /// As sysfs spells it.
    pub(super) pci_address: String,
    pub(super) bytes: usize,
    pub(super) capability: [i32; 2],
    pub(super) is_prohibited: bool,
    pub(super) limits_run_time: bool,
    pub(super) has_pools: bool,
    pub(super) shares_memory: bool,
    /// How many are up.
    pub(super) nvlinks: usize,
    /// Whether they can lead to other machines.
    pub(super) is_in_cluster: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    None,
    Pcie,
    /// Known by its atomics, which PCIe lacks.
    Nvlink,
}

pub(super) enum Failure {
    TooOld(Version),
    Driver(driver::Error),
}

impl From<driver::Error> for Failure {
    fn from(error: driver::Error) -> Failure {
        Failure::Driver(error)
    }
}

pub(super) fn query() -> Result<DriverInfo, Failure> {
    let (mut version, mut count) = (0, 0);
    // SAFETY: each writes at most one integer.
    unsafe {
        driver::cuInit(0)?;
        driver::cuDriverGetVersion(&raw mut version)?;
        driver::cuDeviceGetCount(&raw mut count)?;
    }
    if Version(version) < OLDEST {
        return Err(Failure::TooOld(Version(version)));
    }
    let (mut devices, mut gpus, mut pairs) = (Vec::new(), Vec::new(), Vec::new());
    for ordinal in 0..count {
        let mut device = 0;
        // SAFETY: it writes one integer.
        unsafe { driver::cuDeviceGet(&raw mut device, ordinal) }?;
        for (earlier, &peer) in devices.iter().enumerate() {
            pairs.push(([earlier, gpus.len()], access(peer, device)?));
        }
        gpus.push(gpu(device)?);
        devices.push(device);
    }
    Ok(DriverInfo { version: Version(version), gpus, pairs })
}

fn gpu(device: i32) -> Result<Gpu, Failure> {
    let attribute = |which: u32| {
        let mut value = 0;
        // SAFETY: it writes one integer.
        unsafe { driver::cuDeviceGetAttribute(&raw mut value, which, device) }.map(|()| value)
    };
    let (mut name, mut uuid, mut bytes) = ([0u8; 256], [0u8; 16], 0);
    // SAFETY: each writes no more than it has room for.
    unsafe {
        driver::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device)?;
        driver::cuDeviceGetUuid_v2(&raw mut uuid, device)?;
        driver::cuDeviceTotalMem_v2(&raw mut bytes, device)?;
    }
    Ok(Gpu {
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
        uuid: u128::from_be_bytes(uuid),
        pci_address: driver::pci_address(device)?.to_lowercase(),
        bytes,
        capability: [attribute(COMPUTE_CAPABILITY[0])?, attribute(COMPUTE_CAPABILITY[1])?],
        is_prohibited: attribute(COMPUTE_MODE)? == COMPUTE_MODE_PROHIBITED,
        limits_run_time: attribute(KERNEL_EXEC_TIMEOUT)? != 0,
        has_pools: attribute(MEMORY_POOLS)? != 0,
        shares_memory: attribute(VIRTUAL_MEMORY_MANAGEMENT)? != 0 && attribute(POSIX_FILE_DESCRIPTORS)? != 0,
        nvlinks: nvml::nvlinks(uuid),
        is_in_cluster: nvml::is_in_cluster(uuid),
    })
}

fn access(one: i32, other: i32) -> Result<Access, Failure> {
    let (mut there, mut back, mut atomics) = (0, 0, 0);
    // SAFETY: each writes one integer.
    unsafe {
        driver::cuDeviceCanAccessPeer(&raw mut there, one, other)?;
        driver::cuDeviceCanAccessPeer(&raw mut back, other, one)?;
        if there == 0 || back == 0 {
            return Ok(Access::None);
        }
        driver::cuDeviceGetP2PAttribute(&raw mut atomics, P2P_NATIVE_ATOMICS, one, other)?;
    }
    Ok(if atomics == 0 { Access::Pcie } else { Access::Nvlink })
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.0 / 1000, self.0 % 1000 / 10)
    }
}
