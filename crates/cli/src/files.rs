// SPDX-License-Identifier: Apache-2.0
//! Reading and writing the files that flags name, with errors that name them too.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use quoit::tools::TextFile;
use tempfile::NamedTempFile;

/// Returns the text without a byte-order mark.
pub fn read(path: &Path, most_bytes: u64) -> Result<String> {
    let text = TextFile::read_or_receive(path, most_bytes).and_then(TextFile::whole);
    text.with_context(|| format!("cannot read {}", path.display()))
}

/// Fails as `write` would, so that a run need not end before its path is found to be bad.
pub fn check_writable(path: &Path) -> Result<()> {
    draft(path).map(drop).with_context(|| format!("cannot write {}", path.display()))
}

/// A reader sees the old file or the new one, and never a part.
pub fn write(path: &Path, text: &str) -> Result<()> {
    let write = || -> Result<()> {
        let (mut draft, target) = draft(path)?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(target).map_err(|failure| failure.error)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// A new file beside what `path` leads to, and the path that it is to take.
fn draft(path: &Path) -> Result<(NamedTempFile, PathBuf)> {
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let old = fs::metadata(&target).ok();
    let folder = target.parent().unwrap_or(&target);
    let names_a_folder = target.as_os_str().as_encoded_bytes().ends_with(b"/");
    ensure!(!names_a_folder && old.as_ref().is_none_or(|old| old.is_file()), "it is not a regular file");
    ensure!(folder.is_dir(), "there is no folder {}", folder.display());
    // The umask applies, as it does to any new file.
    let draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    if let Some(old) = old {
        draft.as_file().set_permissions(old.permissions())?;
    }
    Ok((draft, target))
}

/// A reader that has gone is no error.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}
