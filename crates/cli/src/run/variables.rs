// SPDX-License-Identifier: Apache-2.0
//! The variables by which NCCL's callers choose their library.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::library::NAME;

pub(super) fn switching_to(folder: &Path) -> [(&'static str, OsString); 6] {
    let library = folder.join(NAME).into_os_string();
    [
        // PyTorch, JAX, CuPy and DeepEP bring NVIDIA's library, by RPATH or by its full path. One that is preloaded
        // comes first, for their symbols and for a `dlopen` of its name.
        ("LD_PRELOAD", preloading(&library)),
        // cudarc opens `libnccl.so`, which is not that name.
        ("LD_LIBRARY_PATH", searching_first(folder.as_os_str())),
        // These open the path in their variable, which may name NVIDIA's library.
        ("VLLM_NCCL_SO_PATH", library.clone()),
        ("SGLANG_NCCL_SO_PATH", library.clone()),
        ("SGLANG_DIFFUSION_NCCL_SO_PATH", library),
        // DeepEP refuses to be imported where two libnccls are mapped. Its EP_NCCL_ROOT_DIR must go on naming
        // NVIDIA's, whose headers it compiles with.
        ("EP_SUPPRESS_NCCL_CHECK", "1".into()),
    ]
}

/// The library goes after the user's own, since sanitizers and tools that wrap NCCL's functions must come first, but
/// before any other libnccl.
fn preloading(library: &OsStr) -> OsString {
    let old = env::var_os("LD_PRELOAD").unwrap_or_default();
    let entries = old.as_bytes().split(|byte| b" :".contains(byte)).map(OsStr::from_bytes);
    let is_nccl =
        |entry: &&OsStr| Path::new(entry).file_name().is_some_and(|name| name.as_bytes().starts_with(b"libnccl.so"));
    let (nccls, others): (Vec<_>, Vec<_>) =
        entries.filter(|&entry| !entry.is_empty() && entry != library).partition(is_nccl);
    [others, vec![library], nccls].concat().join(OsStr::new(":"))
}

fn searching_first(folder: &OsStr) -> OsString {
    // An empty entry would stand for the current folder.
    match env::var_os("LD_LIBRARY_PATH").filter(|old| !old.is_empty()) {
        Some(old) => [folder, &old].join(OsStr::new(":")),
        None => folder.into(),
    }
}
