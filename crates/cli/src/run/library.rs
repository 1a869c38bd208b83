// SPDX-License-Identifier: Apache-2.0
//! Finding the libnccl that was installed with this program, by a path that the dynamic loader can take.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

pub(super) const NAME: &str = "libnccl.so.2";
/// From the folder above this program's. It holds only quoit's libnccl, so putting it first in a search path hides no
/// other library, and an NCCL in `lib` is never taken for quoit's.
const FOLDER: &str = "libexec/quoit";

/// A folder that holds [`NAME`] and `libnccl.so`.
pub(super) fn folder() -> Result<PathBuf> {
    let program = env::current_exe().context("cannot find this program's own path")?;
    let installed = program.ancestors().nth(2).unwrap_or(Path::new("/")).join(FOLDER);
    ensure!(
        installed.join(NAME).exists(),
        "there is no {}; `quoit run` needs the `quoit` of a wheel or of `cargo xtask install`, which bring that library",
        installed.join(NAME).display()
    );
    let folder = if is_plain(&installed) { installed } else { plain_link_to(&installed)? };
    // If the loader cannot preload it, it only warns, and the command runs on NVIDIA's library.
    // SAFETY: the command is about to load the same library.
    unsafe { libloading::Library::new(folder.join(NAME)) }.context("cannot load quoit's libnccl")?;
    Ok(folder)
}

/// The loader splits its lists at spaces, colons and semicolons, expands words after `$`, and has no way to quote them.
fn is_plain(path: &Path) -> bool {
    path.is_absolute() && !path.as_os_str().as_encoded_bytes().iter().any(|byte| b" :;$".contains(byte))
}

/// The link is never removed, as the command's children may need it at any time. A home folder comes first, since a
/// job's other hosts often share it.
fn plain_link_to(folder: &Path) -> Result<PathBuf> {
    let named = |variable| env::var_os(variable).map(PathBuf::from);
    let caches = [named("XDG_CACHE_HOME"), env::home_dir().map(|home| home.join(".cache")), named("XDG_RUNTIME_DIR")];
    let cache = caches.into_iter().flatten().find(|cache| is_plain(cache)).with_context(|| {
        format!(
            "the loader cannot take a path with a space, `:`, `;` or `$`, such as {}; set XDG_CACHE_HOME to a folder \
             with none, to hold a link to it",
            folder.display()
        )
    })?;
    let mut hasher = DefaultHasher::new();
    folder.hash(&mut hasher);
    let links = cache.join("quoit/links");
    let link = links.join(format!("{:016x}", hasher.finish()));

    let make = || -> Result<()> {
        fs::create_dir_all(&links)?;
        match symlink(folder, &link) {
            // An earlier run has made it, or another rank just now.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                ensure!(fs::read_link(&link).is_ok_and(|target| target == folder), "something else has that name");
            }
            made => made?,
        }
        Ok(())
    };
    make().with_context(|| {
        format!("cannot make {} (see XDG_CACHE_HOME) as a link to {}", link.display(), folder.display())
    })?;
    Ok(link)
}
