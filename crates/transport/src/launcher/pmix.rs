// SPDX-License-Identifier: Apache-2.0
//! Asks Open MPI's PMIx server for rank 0's host, through a `libpmix` that is loaded at run time.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::ptr;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use super::finalize;

const LIBRARY: &str = "libpmix.so.2";
const HOST_NAME: &CStr = c"pmix.hname";
const STRING: u16 = 3;

/// `pmix_proc_t`.
#[repr(C)]
struct Process {
    namespace: [c_char; 256],
    rank: u32,
}

/// The start of a `pmix_value_t`. The pointer is one member of a union.
#[repr(C)]
struct Value {
    kind: u16,
    string: *const c_char,
}

type Init = unsafe extern "C" fn(*mut Process, *const c_void, usize) -> c_int;
type Get = unsafe extern "C" fn(*const Process, *const c_char, *const c_void, usize, *mut *const Value) -> c_int;
type Finalize = unsafe extern "C" fn(*const c_void, usize) -> c_int;

/// How to use PMIx. It counts its users, so the program may be one too.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Client {
    /// Where Open MPI has its libraries.
    pub(super) folder: Option<PathBuf>,
    /// Whether to finalize only when the process exits.
    pub(super) stays_open: bool,
}

impl Client {
    pub(super) fn first_host(&self) -> Result<Vec<String>, String> {
        let (init, get, finalize) = load(self.folder.as_deref()).map_err(|error| error.to_string())?;
        let mut process = Process { namespace: [0; 256], rank: 0 };
        // SAFETY: it fills in the process, and takes an empty list of options.
        let status = unsafe { init(&mut process, ptr::null(), 0) };
        if status != 0 {
            return Err(format!("PMIx_Init failed with status {status}"));
        }
        let host = host_of(get, &Process { rank: 0, ..process });
        // SAFETY: it follows one `PMIx_Init`, and takes an empty list of options.
        let close = move || _ = unsafe { finalize(ptr::null(), 0) };
        if self.stays_open {
            finalize::at_exit(close)?;
        } else {
            close();
        }
        Ok(vec![host?])
    }
}

/// The value is left unfreed, once in a process's life, as the way to free it differs between versions.
fn host_of(get: Get, process: &Process) -> Result<String, String> {
    let mut value = ptr::null();
    // SAFETY: the pointers are valid, and the list of options is empty. A value is read only if PMIx
    // gave one, and as a string only if it says so.
    unsafe {
        let status = get(process, HOST_NAME.as_ptr(), ptr::null(), 0, &mut value);
        let found = value.as_ref().filter(|value| status == 0 && value.kind == STRING && !value.string.is_null());
        let host = found.map(|value| CStr::from_ptr(value.string).to_string_lossy().into_owned());
        host.ok_or_else(|| format!("PMIx_Get gave no name, and status {status}"))
    }
}

fn load(folder: Option<&Path>) -> Result<(Init, Get, Finalize), libloading::Error> {
    let beside_mpi = folder.map(|folder| folder.join(LIBRARY)).filter(|path| path.exists());
    // SAFETY: the library's initialisers ask nothing of the caller, the types are those of `pmix.h`,
    // and the library is never unloaded. It is global because its plug-ins may need its symbols.
    unsafe {
        let library = Library::open(Some(beside_mpi.unwrap_or(LIBRARY.into())), RTLD_NOW | RTLD_GLOBAL)?;
        let library = ManuallyDrop::new(library);
        Ok((*library.get(b"PMIx_Init")?, *library.get(b"PMIx_Get")?, *library.get(b"PMIx_Finalize")?))
    }
}
