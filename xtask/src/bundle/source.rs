// SPDX-License-Identifier: Apache-2.0
//! Where a bundle's files come from.

use std::path::{Path, PathBuf};

use anyhow::Result;

pub(super) enum Source {
    Built(PathBuf),
    File(PathBuf),
    Link(&'static str),
}

/// The files of `parent`'s `folder`, by their names in a bundle that has that folder.
pub(super) fn files_in(parent: &Path, folder: &str) -> Result<Vec<(String, Source)>> {
    let mut files = Vec::new();
    for entry in fs_err::read_dir(parent.join(folder))? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            files.push((format!("{folder}/{}", entry.file_name().display()), Source::File(entry.path())));
        }
    }
    Ok(files)
}
