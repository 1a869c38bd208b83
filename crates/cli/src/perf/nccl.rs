// SPDX-License-Identifier: Apache-2.0
//! NCCL, loaded at run time.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::ptr::null_mut;

use anyhow::{Context, Result, bail};

use super::collective::Call;
use super::library::Library;

type Status = c_int;
const SUCCESS: Status = 0;

/// An `ncclComm_t`.
pub(super) type Handle = *mut c_void;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct UniqueId([u8; 128]);

pub(super) struct Api {
    get_version: unsafe extern "C" fn(*mut c_int) -> Status,
    get_unique_id: unsafe extern "C" fn(*mut UniqueId) -> Status,
    get_error_string: unsafe extern "C" fn(Status) -> *const c_char,
    get_last_error: unsafe extern "C" fn(Handle) -> *const c_char,
    comm_init_rank: unsafe extern "C" fn(*mut Handle, c_int, UniqueId, c_int) -> Status,
    comm_get_async_error: unsafe extern "C" fn(Handle, *mut Status) -> Status,
    comm_destroy: unsafe extern "C" fn(Handle) -> Status,
    pub(super) all_reduce:
        unsafe extern "C" fn(*const c_void, *mut c_void, usize, c_int, c_int, Handle, *mut c_void) -> Status,
}

impl Api {
    pub(super) fn load(path: &Path) -> Result<Api> {
        // The loader would look for a bare name everywhere but in the current folder.
        let found = if path.is_file() { Path::new(".").join(path) } else { path.to_owned() };
        Api::open(&found).with_context(|| format!("cannot load NCCL from {}", path.display()))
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
                all_reduce: *library.get(b"ncclAllReduce")?,
            })
        }
    }

    pub(super) fn version(&self) -> Result<String> {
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

    /// Makes a rank on the current context's GPU. It waits for all the other ranks.
    pub(super) fn join(&self, id: UniqueId, rank: usize, ranks: usize) -> Result<Comm<'_>> {
        let mut handle = null_mut();
        // SAFETY: it writes one handle.
        let status = unsafe { (self.comm_init_rank)(&raw mut handle, ranks as c_int, id, rank as c_int) };
        self.check("ncclCommInitRank", status)?;
        Ok(Comm { api: self, handle })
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

/// It has no `Drop`, since ranks must leave together.
pub(super) struct Comm<'a> {
    api: &'a Api,
    handle: Handle,
}

// SAFETY: NCCL lets any thread use a communicator.
unsafe impl Send for Comm<'_> {}
// SAFETY: `check` is thread-safe, and only the thread that holds the rank's workspace may make calls.
unsafe impl Sync for Comm<'_> {}

impl Comm<'_> {
    /// # Safety
    /// It is not used again.
    pub(super) unsafe fn destroy(&self) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.api.check("ncclCommDestroy", unsafe { (self.api.comm_destroy)(self.handle) })
    }
}

impl Library for Comm<'_> {
    unsafe fn enqueue(&self, call: &Call) -> Result<()> {
        // SAFETY: passed on to the caller; and the handle is live.
        unsafe { call.on_nccl(self.api, self.handle) }
    }

    fn check(&self) -> Result<()> {
        let mut state = SUCCESS;
        // SAFETY: the handle is live, and it writes one integer.
        let status = unsafe { (self.api.comm_get_async_error)(self.handle, &raw mut state) };
        self.api.check("ncclCommGetAsyncError", status)?;
        self.api.check("an NCCL call", state)
    }

    fn wait_on_cpu(&self) -> Result<()> {
        bail!("NCCL does not run on the CPU")
    }
}
