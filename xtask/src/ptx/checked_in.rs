// SPDX-License-Identifier: Apache-2.0
//! The compressed PTX in the repository, and the hash of the sources that it was built from.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use flate2::{Compression, GzBuilder};

use super::variant::{Module, VARIANTS, Variant};
use crate::fingerprint::{Comments, Fingerprint};
use crate::toolchain;

pub(super) const DIR: &str = "crates/host/ptx";
pub(super) const HASH_FILE: &str = "sources.sha256";
const SOURCES: [&str; 5] = [
    "crates/gpu-kernels/Cargo.toml",
    "crates/gpu-kernels/src",
    "crates/gpu-kernels/entry/Cargo.lock",
    "crates/gpu-kernels/entry/Cargo.toml",
    "crates/gpu-kernels/entry/src",
];

/// Hashes the kernel sources and the toolchain that compiles them.
pub(super) fn hash_sources(root: &Path) -> Result<String> {
    let mut fingerprint = Fingerprint::default();
    for path in SOURCES {
        fingerprint.add_files(root, path, Comments::Count)?;
    }
    fingerprint.add_text(&toolchain::key(root)?);
    fingerprint.add_files(&root.join(toolchain::RECIPE), "build-ptx", Comments::Ignore)?;
    Ok(fingerprint.hex())
}

pub(super) fn ensure_fresh(root: &Path) -> Result<()> {
    let recorded = fs_err::read_to_string(root.join(DIR).join(HASH_FILE))
        .context("the checked-in PTX has no hash: run `cargo xtask ptx`")?;
    ensure!(
        recorded.trim() == hash_sources(root)?,
        "the checked-in PTX is older than its sources: run `cargo xtask ptx`"
    );
    Ok(())
}

pub(super) fn read(root: &Path) -> Result<Vec<Module>> {
    let read_one = |variant| {
        let text = read_compressed(&path(root, variant)).context("run `cargo xtask ptx`")?;
        Ok(Module { variant, text })
    };
    VARIANTS.iter().map(read_one).collect()
}

pub(super) fn write(root: &Path, modules: &[Module], sources_hash: &str) -> Result<()> {
    let dir = root.join(DIR);
    fs_err::create_dir_all(&dir)?;
    for module in modules {
        write_if_changed(&path(root, module.variant), &compress(&module.text)?)?;
    }
    write_if_changed(&dir.join(HASH_FILE), format!("{sources_hash}\n").as_bytes())
}

/// Gzip with no time or name in the header, so equal texts give equal bytes.
pub(super) fn compress(text: &str) -> Result<Vec<u8>> {
    let mut encoder = GzBuilder::new().write(Vec::new(), Compression::best());
    encoder.write_all(text.as_bytes())?;
    Ok(encoder.finish()?)
}

pub(super) fn read_compressed(path: &Path) -> Result<String> {
    io::read_to_string(GzDecoder::new(fs_err::File::open(path)?))
        .with_context(|| format!("cannot unpack {}", path.display()))
}

fn path(root: &Path, variant: &Variant) -> PathBuf {
    root.join(DIR).join(variant.file_name() + ".gz")
}

/// A new modification time would make cargo rebuild the host crate.
pub(super) fn write_if_changed(path: &Path, bytes: &[u8]) -> Result<()> {
    if !fs_err::read(path).is_ok_and(|old| old == bytes) {
        fs_err::write(path, bytes)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ptx::lint;
    use crate::workspace_root;

    #[test]
    fn ptx_is_as_new_as_its_sources() -> Result<()> {
        ensure_fresh(&workspace_root())
    }

    #[test]
    fn ptx_keeps_the_rules() -> Result<()> {
        let root = workspace_root();
        let mut problems = Vec::new();
        let mut compressed_bytes = 0;
        for Module { variant, text } in read(&root)? {
            for finding in lint::instructions(&text) {
                problems.push(format!("{}:{finding}", variant.file_name()));
            }
            compressed_bytes += fs_err::read(path(&root, variant))?.len();
        }
        problems.extend(lint::size(compressed_bytes));
        ensure!(problems.is_empty(), "{}", problems.join("\n"));
        Ok(())
    }
}
