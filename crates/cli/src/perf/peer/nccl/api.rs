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

pub(in crate::perf) struct Api {
    get_version: unsafe extern "C" fn(*mut c_int) -> Status,
    get_unique_id: unsafe extern "C" fn(*mut UniqueId) -> Status,
    get_error_string: unsafe extern "C" fn(Status) -> *const c_char,
    get_last_error: unsafe extern "C" fn(Handle) -> *const c_char,
    pub(super) comm_init_rank: unsafe extern "C" fn(*mut Handle, c_int, UniqueId, c_int) -> Status,
    pub(super) comm_get_async_error: unsafe extern "C" fn(Handle, *mut Status) -> Status,
    pub(super) comm_destroy: unsafe extern "C" fn(Handle) -> Status,
    pub(super) create_premul_sum: unsafe extern "C" fn(*mut c_int, *mut c_void, c_int, c_int, Handle) -> Status,
    group_start: unsafe extern "C" fn() -> Status,
    group_end: unsafe extern "C" fn() -> Status,
    pub(super) send: unsafe extern "C" fn(*const c_void, usize, c_int, c_int, Handle, Stream) -> Status,
    pub(super) recv: unsafe extern "C" fn(*mut c_void, usize, c_int, c_int, Handle, Stream) -> Status,
    pub(super) all_reduce: WithOne,
    pub(super) all_gather: Plain,
    pub(super) reduce_scatter: WithOne,
    pub(super) broadcast: WithOne,
    pub(super) reduce: WithTwo,
    // Older releases lack these.
    windows: Option<WindowApi>,
    pub(super) all_to_all: Option<Plain>,
    pub(super) gather: Option<WithOne>,
    pub(super) scatter: Option<WithOne>,
}

impl Api {
    pub(in crate::perf) fn load(path: &Path) -> Result<Api> {
        Api::open(path).with_context(|| format!("cannot load NCCL from {}", path.display()))
    }

    fn open(path: &Path) -> Result<Api, libloading::Error> {
        // SAFETY: the user vouches that this is NCCL, and the signatures are those of `nccl.h`. It
        // is never unloaded, as it leaves threads running.
        unsafe {
            let library = ManuallyDrop::new(libloading::Library::new(path)?);
            Ok(Api {
                get_version: *library.get(b"ncclGetVersion")?,
                get_unique_id: *library.get(b"ncclGetUniqueId")?,
                get_error_string: *library.get(b"ncclGetErrorString")?,
                get_last_error: *library.get(b"ncclGetLastError")?,
                comm_init_rank: *library.get(b"ncclCommInitRank")?,
                comm_get_async_error: *library.get(b"ncclCommGetAsyncError")?,
                comm_destroy: *library.get(b"ncclCommDestroy")?,
                create_premul_sum: *library.get(b"ncclRedOpCreatePreMulSum")?,
                group_start: *library.get(b"ncclGroupStart")?,
                group_end: *library.get(b"ncclGroupEnd")?,
                send: *library.get(b"ncclSend")?,
                recv: *library.get(b"ncclRecv")?,
                all_reduce: *library.get(b"ncclAllReduce")?,
                all_gather: *library.get(b"ncclAllGather")?,
                reduce_scatter: *library.get(b"ncclReduceScatter")?,
                broadcast: *library.get(b"ncclBroadcast")?,
                reduce: *library.get(b"ncclReduce")?,
                windows: WindowApi::find(&library).ok(),
                all_to_all: library.get(b"ncclAlltoAll").ok().map(|function| *function),
                gather: library.get(b"ncclGather").ok().map(|function| *function),
                scatter: library.get(b"ncclScatter").ok().map(|function| *function),
            })
        }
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

    pub(super) fn window_api(&self) -> Result<&WindowApi> {
        self.windows.as_ref().context("--buffers window needs an NCCL that has ncclCommWindowRegister")
    }

    /// On the current context's GPU.
    pub(in crate::perf) fn allocate(&self, bytes: usize) -> Result<Box<dyn Allocation>> {
        let (windows, mut address) = (self.window_api()?, null_mut());
        // SAFETY: it writes one pointer.
        self.check("ncclMemAlloc", unsafe { (windows.allocate)(&raw mut address, bytes) })?;
        Ok(Box::new(Memory { address: address as u64, free: windows.free }))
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

pub(super) struct WindowApi {
    allocate: unsafe extern "C" fn(*mut *mut c_void, usize) -> Status,
    free: Free,
    pub(super) register: unsafe extern "C" fn(Handle, *mut c_void, usize, *mut Window, c_int) -> Status,
    pub(super) deregister: unsafe extern "C" fn(Handle, Window) -> Status,
}

impl WindowApi {
    /// # Safety
    /// The library is NCCL, and is never unloaded.
    unsafe fn find(library: &libloading::Library) -> Result<WindowApi, libloading::Error> {
        // SAFETY: the signatures are those of `nccl.h`.
        unsafe {
            Ok(WindowApi {
                allocate: *library.get(b"ncclMemAlloc")?,
                free: *library.get(b"ncclMemFree")?,
                register: *library.get(b"ncclCommWindowRegister")?,
                deregister: *library.get(b"ncclCommWindowDeregister")?,
            })
        }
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
