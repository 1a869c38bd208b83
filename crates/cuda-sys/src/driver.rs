// SPDX-License-Identifier: Apache-2.0
//! The driver's functions that are declared here, and not by cust, and the errors of all its functions.

use std::ffi::{CStr, c_char, c_void};
use std::{fmt, ptr};

use crate::codes::{SUCCESS, Status};
use crate::library::{DRIVER, functions};

/// Why a call of the driver failed.
#[derive(Debug)]
pub enum Error {
    /// There is no driver, or it lacks the function. The text is the loader's.
    NotLoaded(String),
    /// The function returned an error.
    Failed {
        /// Its name.
        function: &'static str,
        /// What it returned.
        code: Status,
    },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Error::NotLoaded(reason) => f.write_str(reason),
            Error::Failed { function, code } => write!(f, "{function} failed: {} ({code})", describe(*code)),
        }
    }
}

impl std::error::Error for Error {}

/// Makes a `Result` of what `function` returned.
#[inline]
pub fn check(function: &'static str, code: Status) -> Result<(), Error> {
    if code == SUCCESS { Ok(()) } else { Err(Error::Failed { function, code }) }
}

/// The driver's own words for a status.
pub fn describe(code: Status) -> String {
    let mut text = ptr::null();
    // SAFETY: it writes one pointer, which is null or to a static string.
    unsafe {
        match cuGetErrorString(code, &raw mut text) {
            Ok(()) if !text.is_null() => CStr::from_ptr(text).to_string_lossy().into(),
            _ => "unknown error".into(),
        }
    }
}

/// A GPU's address on the PCI bus, as the driver spells it.
pub fn pci_address(device: i32) -> Result<String, Error> {
    let mut text = [0_u8; 32];
    // SAFETY: it writes at most that many bytes.
    unsafe { cuDeviceGetPCIBusId(text.as_mut_ptr().cast(), text.len() as i32, device) }?;
    Ok(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into())
}

/// `CUlaunchAttribute`, with integers for its value.
#[repr(C)]
#[allow(missing_docs, reason = "the fields are those of `cuda.h`")]
pub struct LaunchAttribute {
    pub id: u64,
    pub value: [u64; 8],
}

/// `CUlaunchConfig`.
#[repr(C)]
#[allow(missing_docs, reason = "the fields are those of `cuda.h`")]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: *mut c_void,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: u32,
}

/// `CUmulticastObjectProp`.
#[repr(C)]
#[allow(missing_docs, reason = "the fields are those of `cuda.h`")]
pub struct MulticastProperties {
    pub devices: u32,
    pub size: usize,
    pub handle_types: u64,
    pub flags: u64,
}

macro_rules! driver {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?);)*) => {
        functions! { DRIVER; $(fn $name($($argument: $type),*);)* }

        $(
            /// The driver's function of this name.
            ///
            /// # Safety
            /// As CUDA's manual says of it.
            #[allow(non_snake_case)]
            #[inline]
            pub unsafe fn $name($($argument: $type),*) -> Result<(), Error> {
                let function = functions().$name.as_ref().map_err(|reason| Error::NotLoaded(reason.clone()))?;
                // SAFETY: passed on to the caller.
                check(stringify!($name), unsafe { function($($argument),*) })
            }
        )*
    };
}

driver! {
    // These need no context, and take attributes that are newer than cust's enums.
    fn cuInit(flags: u32);
    fn cuGetErrorString(code: Status, text: *mut *const c_char);
    fn cuDriverGetVersion(version: *mut i32);
    fn cuDeviceGetCount(count: *mut i32);
    fn cuDeviceGet(device: *mut i32, ordinal: i32);
    fn cuDeviceGetName(name: *mut c_char, room: i32, device: i32);
    fn cuDeviceGetPCIBusId(address: *mut c_char, room: i32, device: i32);
    fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: i32);
    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: i32);
    fn cuDeviceGetAttribute(value: *mut i32, attribute: u32, device: i32);
    fn cuDeviceCanAccessPeer(can: *mut i32, device: i32, peer: i32);
    fn cuDeviceGetP2PAttribute(value: *mut i32, attribute: u32, device: i32, peer: i32);

    // These are newer than cust's bindings.
    fn cuCtxGetId(context: *mut c_void, id: *mut u64);
    fn cuStreamGetId(stream: *mut c_void, id: *mut u64);
    fn cuLaunchKernelEx(config: &LaunchConfig, kernel: *mut c_void, parameters: *mut *mut c_void, extra: *mut *mut c_void);
    fn cuMemGetHandleForAddressRange(descriptor: *mut i32, address: u64, bytes: usize, kind: u32, flags: u64);
    fn cuMulticastGetGranularity(granule: *mut usize, properties: &MulticastProperties, option: u32);
    fn cuMulticastCreate(object: *mut u64, properties: &MulticastProperties);
    fn cuMulticastAddDevice(object: u64, device: i32);
    fn cuMulticastBindMem(object: u64, offset: usize, pages: u64, offset_in_pages: usize, bytes: usize, flags: u64);
    fn cuMulticastUnbind(object: u64, device: i32, offset: usize, bytes: usize);
    // The older forms of these two are off unless the kernel module is told otherwise.
    fn cuStreamWriteValue32_v2(stream: *mut c_void, address: u64, value: u32, flags: u32);
    fn cuStreamWaitValue32_v2(stream: *mut c_void, address: u64, value: u32, flags: u32);
}
