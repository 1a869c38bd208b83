// SPDX-License-Identifier: Apache-2.0
//! The file of the user's own that gives a job its secret where nothing else does.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use quoit_transport::control::Secret;
use rustix::fs::{Mode, OFlags};
use rustix::process::geteuid;
use tempfile::NamedTempFile;

use crate::{Error, Result};

const MIN_CHARACTERS: usize = 32;
const MAX_BYTES: usize = 4 << 10;

/// The key in the first of `folders` that has one, or in which one can be made.
pub(crate) fn key_in(folders: &[&Path]) -> Result<Vec<u8>> {
    let advice = "set QUOIT_SECRET to the same long random value on all ranks";
    let mut obstacles = Vec::new();
    for folder in folders {
        // Several users may have one folder, as they do the temporary one, or a home under `sudo`.
        let path = folder.join(format!(".quoit-key-{}", geteuid().as_raw()));
        match path.symlink_metadata().map(drop).or_else(|_| create(folder, &path)) {
            Err(error) => obstacles.push(format!("{}: {error}", folder.display())),
            Ok(()) => {
                let refuse =
                    |error| format!("cannot use the key file {}: {error}; remove it, or {advice}", path.display());
                return read(&path).map_err(|error| Error::system(refuse(error)));
            }
        }
    }
    Err(Error::system(format_args!(
        "the job has no secret, and no key file can be made ({}); {advice}",
        obstacles.join("; ")
    )))
}

/// Many ranks may do this at once, on many hosts. The file gets its name only once it is whole, and only if no other has:
/// by a rename that replaces nothing, or on NFS by a link. Whoever wins, all then read the same.
fn create(folder: &Path, path: &Path) -> io::Result<()> {
    let mut draft = NamedTempFile::with_prefix_in(".quoit-draft-", folder)?;
    // Some file systems keep no owners or modes.
    check_privacy(&draft.as_file().metadata()?)?;
    writeln!(draft, "{}", hex::encode(Secret::random()?.tag(&[])))?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    // A link that another user planted could lead to a private file whose contents they know, and a FIFO would block.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let (file, mut key) = (File::from(rustix::fs::open(path, flags, Mode::empty())?), Vec::new());
    check_privacy(&file.metadata()?)?;
    if file.take(MAX_BYTES as u64 + 1).read_to_end(&mut key)? > MAX_BYTES {
        return Err(io::Error::other(format!("it is over {} KiB", MAX_BYTES >> 10)));
    }
    match key.trim_ascii() {
        key if key.len() < MIN_CHARACTERS => {
            Err(io::Error::other(format!("it has fewer than {MIN_CHARACTERS} characters")))
        }
        key => Ok(key.to_vec()),
    }
}

fn check_privacy(file: &Metadata) -> io::Result<()> {
    let faults = [
        (!file.is_file(), "it is not a regular file"),
        (file.uid() != geteuid().as_raw(), "it belongs to another user"),
        (file.mode() & 0o077 != 0, "other users may read or write it"),
    ];
    faults.into_iter().find(|fault| fault.0).map_or(Ok(()), |(_, fault)| Err(io::Error::other(fault)))
}
