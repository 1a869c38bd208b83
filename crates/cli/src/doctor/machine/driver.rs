// SPDX-License-Identifier: Apache-2.0
//! Asks the CUDA driver what it sees. It is loaded at run time, so that a build without `cuda` can ask too, and no
//! context is made.

use std::ffi::{CStr, c_char};
use std::{fmt, ptr};

use libloading::Library;

// Values of `CUdevice_attribute`.
const KERNEL_EXEC_TIMEOUT: i32 = 17;
const COMPUTE_MODE: i32 = 20;
const COMPUTE_CAPABILITY: [i32; 2] = [75, 76];
const VIRTUAL_MEMORY_MANAGEMENT: i32 = 102;
const POSIX_FILE_DESCRIPTORS: i32 = 103;
const MEMORY_POOLS: i32 = 115;

const COMPUTE_MODE_PROHIBITED: i32 = 2;
const P2P_NATIVE_ATOMICS: i32 = 3;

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
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    None,
    Pcie,
    /// Known by its atomics, which PCIe lacks.
    Nvlink,
}

pub(super) enum Failure {
    NotLoaded(libloading::Error),
    TooOld(Version),
    Call { function: &'static str, code: i32, text: String },
}

/// The arguments' types make the signature, so each must be exactly what `cuda.h` declares.
macro_rules! call {
    (@any $argument:expr) => { _ };
    ($cuda:ident.$function:ident($($argument:expr),*)) => {{
        let name = stringify!($function);
        let function = $cuda.get::<unsafe extern "C" fn($(call!(@any $argument)),*) -> i32>(name.as_bytes());
        match function.map_err(Failure::NotLoaded)?($($argument),*) {
            0 => Ok(()),
            code => Err(Failure::Call { function: name, code, text: describe($cuda, code) }),
        }
    }};
}

pub(super) fn query() -> Result<DriverInfo, Failure> {
    // SAFETY: it is the driver's own library. It stays loaded, as it starts threads.
    let cuda = &*std::mem::ManuallyDrop::new(unsafe { Library::new("libcuda.so.1") }.map_err(Failure::NotLoaded)?);
    let (mut version, mut count) = (0i32, 0i32);
    // SAFETY: the types are right, and each writes at most one integer.
    unsafe {
        call!(cuda.cuInit(0u32))?;
        call!(cuda.cuDriverGetVersion(&raw mut version))?;
        call!(cuda.cuDeviceGetCount(&raw mut count))?;
    }
    if Version(version) < OLDEST {
        return Err(Failure::TooOld(Version(version)));
    }
    let (mut devices, mut gpus, mut pairs) = (Vec::new(), Vec::new(), Vec::new());
    for ordinal in 0..count {
        let mut device = 0i32;
        // SAFETY: likewise.
        unsafe { call!(cuda.cuDeviceGet(&raw mut device, ordinal)) }?;
        for (earlier, &peer) in devices.iter().enumerate() {
            pairs.push(([earlier, gpus.len()], access(cuda, peer, device)?));
        }
        gpus.push(gpu(cuda, device)?);
        devices.push(device);
    }
    Ok(DriverInfo { version: Version(version), gpus, pairs })
}

fn gpu(cuda: &Library, device: i32) -> Result<Gpu, Failure> {
    let attribute = |which: i32| {
        let mut value = 0i32;
        // SAFETY: the types are right, and it writes one integer.
        unsafe { call!(cuda.cuDeviceGetAttribute(&raw mut value, which, device)) }.map(|()| value)
    };
    let (mut name, mut pci_address, mut uuid, mut bytes) = ([0u8; 256], [0u8; 32], [0u8; 16], 0usize);
    // SAFETY: the types are right, and each writes no more than it has room for.
    unsafe {
        call!(cuda.cuDeviceGetName(name.as_mut_ptr(), name.len() as i32, device))?;
        call!(cuda.cuDeviceGetPCIBusId(pci_address.as_mut_ptr(), pci_address.len() as i32, device))?;
        call!(cuda.cuDeviceGetUuid_v2(&raw mut uuid, device))?;
        call!(cuda.cuDeviceTotalMem_v2(&raw mut bytes, device))?;
    }
    let text = |bytes: &[u8]| CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned();
    Ok(Gpu {
        name: text(&name),
        uuid: u128::from_be_bytes(uuid),
        pci_address: text(&pci_address).to_lowercase(),
        bytes,
        capability: [attribute(COMPUTE_CAPABILITY[0])?, attribute(COMPUTE_CAPABILITY[1])?],
        is_prohibited: attribute(COMPUTE_MODE)? == COMPUTE_MODE_PROHIBITED,
        limits_run_time: attribute(KERNEL_EXEC_TIMEOUT)? != 0,
        has_pools: attribute(MEMORY_POOLS)? != 0,
        shares_memory: attribute(VIRTUAL_MEMORY_MANAGEMENT)? != 0 && attribute(POSIX_FILE_DESCRIPTORS)? != 0,
    })
}

fn access(cuda: &Library, one: i32, other: i32) -> Result<Access, Failure> {
    let (mut there, mut back, mut atomics) = (0i32, 0i32, 0i32);
    // SAFETY: the types are right, and each writes one integer.
    unsafe {
        call!(cuda.cuDeviceCanAccessPeer(&raw mut there, one, other))?;
        call!(cuda.cuDeviceCanAccessPeer(&raw mut back, other, one))?;
        if there == 0 || back == 0 {
            return Ok(Access::None);
        }
        call!(cuda.cuDeviceGetP2PAttribute(&raw mut atomics, P2P_NATIVE_ATOMICS, one, other))?;
    }
    Ok(if atomics == 0 { Access::Pcie } else { Access::Nvlink })
}

fn describe(cuda: &Library, code: i32) -> String {
    let mut text = ptr::null();
    // SAFETY: that is its type. It points at a static string, or at none for an unknown code.
    unsafe {
        if let Ok(function) = cuda.get::<unsafe extern "C" fn(i32, *mut *const c_char) -> i32>(b"cuGetErrorString") {
            function(code, &raw mut text);
        }
        if text.is_null() { "unknown error".into() } else { CStr::from_ptr(text).to_string_lossy().into() }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.0 / 1000, self.0 % 1000 / 10)
    }
}
