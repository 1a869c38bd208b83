// SPDX-License-Identifier: Apache-2.0
//! Sends NCCL through host memory even between ranks that share a GPU.
//!
//! `NCCL_P2P_DISABLE=1` sets its level of peer access to that of one GPU, so such ranks ignore it. No variable asks for less.

use std::ffi::{CStr, OsStr, c_int};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use elf::ElfStream;
use elf::endian::NativeEndian;

use super::Api;

/// The C++ name of NCCL's `static int ncclTopoUserP2pLevel`.
const LEVEL: &str = "_ZL20ncclTopoUserP2pLevel";
const NOT_YET_READ: c_int = -1;
/// Below every path's level, and unlike -2, which means that the user has set none.
const BELOW_ALL: c_int = -3;

/// No communicator of NCCL's has been made. Ranks on GPUs of their own need none of this, so a library that lacks the
/// symbol gets only a warning.
pub(in crate::perf) fn forbid_peer_access(api: &Api) -> Result<()> {
    // SAFETY: it is all pointers, which may be null.
    let mut library: libc::Dl_info = unsafe { std::mem::zeroed() };
    // SAFETY: it writes one description, and does not follow the address.
    ensure!(unsafe { libc::dladdr(api.get_version as *const _, &raw mut library) } != 0, "NCCL is in no file");
    // SAFETY: the loader keeps the name, and the library is never unloaded.
    let path = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(library.dli_fname) }.to_bytes()));
    let Some(offset) = offset_of_int(path, LEVEL).with_context(|| format!("cannot read {}", path.display()))? else {
        eprintln!(
            "warning: {} lacks the symbol {LEVEL}, so its ranks that share a GPU keep peer access",
            path.display()
        );
        return Ok(());
    };
    // SAFETY: the library's own table says that an int is there, and none of its threads has started.
    let level = unsafe { &mut *library.dli_fbase.byte_add(offset).cast::<c_int>() };
    // A later sweep finds it set.
    ensure!([NOT_YET_READ, BELOW_ALL].contains(level), "NCCL's {LEVEL} is {level}, and not {NOT_YET_READ}");
    *level = BELOW_ALL;
    Ok(())
}

/// Where a variable is, from the start of a library. A static one is only in the full table, which the loader does not read.
fn offset_of_int(path: &Path, name: &str) -> Result<Option<usize>> {
    let mut file = ElfStream::<NativeEndian, _>::open_stream(File::open(path)?)?;
    let Some((symbols, names)) = file.symbol_table()? else { return Ok(None) };
    let found = symbols.iter().find(|symbol| names.get(symbol.st_name as usize).is_ok_and(|it| it == name));
    Ok(found.filter(|symbol| symbol.st_size == size_of::<c_int>() as u64).map(|symbol| symbol.st_value as usize))
}
