// SPDX-License-Identifier: Apache-2.0
//! The functions of `nccl.h` that are used.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::ptr::null_mut;

use anyhow::{Context, Result, bail};

use crate::perf::workspace::Allocation;

pub(super) type Status = c_int;
pub(super) const SUCCESS: Status = 0;

pub(super) const NO_WINDOWS: &str = "--buffers window needs an NCCL that has ncclCommWindowRegister";

/// An `ncclComm_t`.
pub(super) type Handle = *mut c_void;
/// An `ncclWindow_t`.
pub(super) type Window = *mut c_void;
type Free = unsafe extern "C" fn(*mut c_void) -> Status;
type Stream = *mut c_void;

// Each of these takes an input, an output, a count and a type, and then so many operators and roots.
type Plain = unsafe extern "C" fn(*const c_void, *mut c_void, usize, c_int, Handle, Stream) -> Status;
type WithOne = unsafe extern "C" fn(*const c_void, *mut c_void, usize, c_int, c_int, Handle, Stream) -> Status;
type WithTwo = unsafe extern "C" fn(*const c_void, *mut c_void, usize, c_int, c_int, c_int, Handle, Stream) -> Status;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct UniqueId(pub(super) [u8; 128]);

/// Declares `Api`, with a field for each function, and `Api::open`, which finds them.
macro_rules! functions {
    (always { $($field:ident = $name:ident: $type:ty;)* } newer { $($newer:ident = $its_name:ident: $its_type:ty;)* }) => {
        pub(in crate::perf) struct Api {
            $(pub(super) $field: $type,)*
            $(pub(super) $newer: Option<$its_type>,)*
        }

        impl Api {
            fn open(path: &Path) -> Result<Api, libloading::Error> {
                // SAFETY: the user vouches that this is NCCL, and the signatures are those of `nccl.h`. It
                // is never unloaded, as it leaves threads running.
                unsafe {
                    let library = ManuallyDrop::new(libloading::Library::new(path)?);
                    Ok(Api {
                        $($field: *library.get(stringify!($name).as_bytes())?,)*
                        $($newer: library.get(stringify!($its_name).as_bytes()).ok().map(|function| *function),)*
                    })
                }
            }
        }
    };
}

functions! {
    always {
        get_version = ncclGetVersion: unsafe extern "C" fn(*mut c_int) -> Status;
        get_unique_id = ncclGetUniqueId: unsafe extern "C" fn(*mut UniqueId) -> Status;
        get_error_string = ncclGetErrorString: unsafe extern "C" fn(Status) -> *const c_char;
        get_last_error = ncclGetLastError: unsafe extern "C" fn(Handle) -> *const c_char;
        comm_init_rank = ncclCommInitRank: unsafe extern "C" fn(*mut Handle, c_int, UniqueId, c_int) -> Status;
        comm_get_async_error = ncclCommGetAsyncError: unsafe extern "C" fn(Handle, *mut Status) -> Status;
        comm_destroy = ncclCommDestroy: unsafe extern "C" fn(Handle) -> Status;
        create_premul_sum = ncclRedOpCreatePreMulSum: unsafe extern "C" fn(*mut c_int, *mut c_void, c_int, c_int, Handle) -> Status;
        group_start = ncclGroupStart: unsafe extern "C" fn() -> Status;
        group_end = ncclGroupEnd: unsafe extern "C" fn() -> Status;
        send = ncclSend: unsafe extern "C" fn(*const c_void, usize, c_int, c_int, Handle, Stream) -> Status;
        recv = ncclRecv: unsafe extern "C" fn(*mut c_void, usize, c_int, c_int, Handle, Stream) -> Status;
        all_reduce = ncclAllReduce: WithOne;
        all_gather = ncclAllGather: Plain;
        reduce_scatter = ncclReduceScatter: WithOne;
        broadcast = ncclBroadcast: WithOne;
        reduce = ncclReduce: WithTwo;
    }
    newer {
        all_to_all = ncclAlltoAll: Plain;
        gather = ncclGather: WithOne;
        scatter = ncclScatter: WithOne;
        allocate = ncclMemAlloc: unsafe extern "C" fn(*mut *mut c_void, usize) -> Status;
        free = ncclMemFree: Free;
        register = ncclCommWindowRegister: unsafe extern "C" fn(Handle, *mut c_void, usize, *mut Window, c_int) -> Status;
        deregister = ncclCommWindowDeregister: unsafe extern "C" fn(Handle, Window) -> Status;
    }
}

impl Api {
    pub(in crate::perf) fn load(path: &Path) -> Result<Api> {
        Api::open(path).with_context(|| format!("cannot load NCCL from {}", path.display()))
    }

    pub(in crate::perf) fn version(&self) -> Result<String> {
        let mut code = 0;
        // SAFETY: it writes one integer.
        self.check("ncclGetVersion", unsafe { (self.get_version)(&raw mut code) })?;
        Ok(format!("{}.{}.{}", code / 10000, code / 100 % 100, code % 100))
    }

    pub(super) fn unique_id(&self) -> Result<UniqueId> {
        let mut id = UniqueId([0; 128]);
        // SAFETY: it writes one id.
        self.check("ncclGetUniqueId", unsafe { (self.get_unique_id)(&raw mut id) })?;
        Ok(id)
    }

    /// On the current context's GPU.
    pub(in crate::perf) fn allocate(&self, bytes: usize) -> Result<Box<dyn Allocation>> {
        let (allocate, free) = self.allocate.zip(self.free).context(NO_WINDOWS)?;
        let mut address = null_mut();
        // SAFETY: it writes one pointer.
        self.check("ncclMemAlloc", unsafe { allocate(&raw mut address, bytes) })?;
        Ok(Box::new(Memory { address: address as u64, free }))
    }

    /// Makes one group of the calls that `queue` makes.
    pub(super) fn group(&self, queue: impl FnOnce() -> Result<()>) -> Result<()> {
        // SAFETY: it takes no argument.
        self.check("ncclGroupStart", unsafe { (self.group_start)() })?;
        let queued = queue();
        // SAFETY: likewise, and the group was begun.
        queued.and(self.check("ncclGroupEnd", unsafe { (self.group_end)() }))
    }

    pub(super) fn check(&self, function: &str, status: Status) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: both return strings that NCCL keeps, and the second takes a null communicator.
        let texts = unsafe {
            [(self.get_error_string)(status), (self.get_last_error)(null_mut())]
                .map(|text| if text.is_null() { "".into() } else { CStr::from_ptr(text).to_string_lossy() })
        };
        bail!("{function} failed: {}", texts.join(": ").trim_end_matches([':', ' ', '\n']))
    }
}

struct Memory {
    address: u64,
    free: Free,
}

impl Allocation for Memory {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: NCCL allocated it, and it is not used again.
        unsafe { (self.free)(self.address as _) };
    }
}
