// SPDX-License-Identifier: Apache-2.0
//! Reading sysfs.

use std::fs;
use std::path::Path;

/// A value in sysfs, or nothing if it cannot be read.
pub(super) fn attribute(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap_or_default().trim().into()
}

/// A stand-in for sysfs with these paths and values.
#[cfg(test)]
pub(super) fn sysfs_with(
    files: impl IntoIterator<Item = (impl AsRef<Path>, impl std::fmt::Display)>,
) -> tempfile::TempDir {
    let sysfs = tempfile::tempdir().unwrap();
    for (path, value) in files {
        let path = sysfs.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{value}\n")).unwrap();
    }
    sysfs
}
