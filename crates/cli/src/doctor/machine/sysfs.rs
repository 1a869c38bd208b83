// SPDX-License-Identifier: Apache-2.0
//! Reading sysfs.

use std::fs;
use std::path::Path;

/// A value in sysfs, or nothing if it cannot be read.
pub(super) fn attribute(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap_or_default().trim().into()
}

/// The names in a folder, in order.
pub(super) fn entries(folder: &Path) -> Vec<String> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = all.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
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
