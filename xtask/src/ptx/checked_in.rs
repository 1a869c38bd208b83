// SPDX-License-Identifier: Apache-2.0
//! The compressed PTX in the repository, and the hash of the sources that it was built from.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use flate2::{Compression, GzBuilder};
use lzma_rust2::{LzmaOptions, LzmaReader, LzmaWriter};

use super::variant::{Module, VARIANTS, Variant};
use crate::fingerprint::{Comments, Fingerprint};
use crate::toolchain;

pub(super) const DIR: &str = "crates/host/ptx";
pub(super) const HASH_FILE: &str = "sources.sha256";
const ARCHIVE: &str = "kernels.lzma";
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
    let packed = fs_err::read(root.join(DIR).join(ARCHIVE)).context("run `cargo xtask ptx`")?;
    let all = io::read_to_string(LzmaReader::new_mem_limit(&packed[..], u32::MAX, None)?)?;
    let files: BTreeMap<_, _> = all.split_terminator('\0').filter_map(|file| file.split_once('\n')).collect();
    let read_one = |variant: &'static Variant| {
        let name = variant.file_name();
        let text = files.get(&*name).with_context(|| format!("{ARCHIVE} has no {name}: run `cargo xtask ptx`"))?;
        Ok(Module { variant, text: text.to_string() })
    };
    VARIANTS.iter().map(read_one).collect()
}

pub(super) fn write(root: &Path, packed: &[u8], sources_hash: &str) -> Result<()> {
    let dir = root.join(DIR);
    fs_err::create_dir_all(&dir)?;
    write_if_changed(&dir.join(ARCHIVE), packed)?;
    write_if_changed(&dir.join(HASH_FILE), format!("{sources_hash}\n").as_bytes())
}

/// One stream of each module's file name, a new line, its text and a zero byte. The modules are much alike, so with a
/// dictionary that reaches back to the others they take half of what they would apart.
pub(super) fn pack(modules: &[Module]) -> Result<Vec<u8>> {
    // Text has no alignment for the position bits to find.
    let options = LzmaOptions { dict_size: 32 << 20, pb: 0, ..LzmaOptions::with_preset(6) };
    let mut writer = LzmaWriter::new_use_header(Vec::new(), &options, None)?;
    for Module { variant, text } in modules {
        write!(writer, "{}\n{text}\0", variant.file_name())?;
    }
    Ok(writer.finish()?)
}

/// For a user's crate. Gzip with no time or name in the header, so equal texts give equal bytes.
pub(super) fn compress(text: &str) -> Result<Vec<u8>> {
    let mut encoder = GzBuilder::new().write(Vec::new(), Compression::best());
    encoder.write_all(text.as_bytes())?;
    Ok(encoder.finish()?)
}

pub(super) fn read_compressed(path: &Path) -> Result<String> {
    io::read_to_string(GzDecoder::new(fs_err::File::open(path)?))
        .with_context(|| format!("cannot unpack {}", path.display()))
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
        for Module { variant, text } in read(&root)? {
            for finding in lint::instructions(&text) {
                problems.push(format!("{}:{finding}", variant.file_name()));
            }
        }
        problems.extend(lint::size(fs_err::read(root.join(DIR).join(ARCHIVE))?.len()));
        ensure!(problems.is_empty(), "{}", problems.join("\n"));
        Ok(())
    }
}
