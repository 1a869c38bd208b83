// SPDX-License-Identifier: Apache-2.0
//! `cargo xtask wheel`: the Python package, libnccl and the `quoit` command, as one file for pip.

mod manylinux;
mod maturin;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use cargo_metadata::MetadataCommand;

use self::maturin::Maturin;
use crate::{cargo, install, process};

/// The largest file that PyPI takes.
const MOST_BYTES: u64 = 100_000_000;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The folder that gets the wheel [default: `wheels` in the target folder]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Cargo's profile; any other than `release` has machine code only for the GPUs that CUDAARCHS names
    #[arg(long, default_value = "release")]
    profile: String,
}

pub(crate) fn run(root: &Path, Options { out, profile }: &Options) -> Result<()> {
    let target = PathBuf::from(MetadataCommand::new().current_dir(root).no_deps().exec()?.target_directory);
    let out = out.clone().unwrap_or_else(|| target.join("wheels"));
    // Before the long build, so that a bad folder or a lack of Python fails at once.
    fs_err::create_dir_all(&out)?;
    let maturin = Maturin::fetch(&target)?;
    let artifacts = install::build(root, false, profile)?;

    let work = tempfile::tempdir_in(&target)?;
    // An installer puts `scripts` on PATH, and `data` at the environment's root. libnccl stays out of `lib`, where it
    // would overwrite conda's NCCL, and programs that nobody meant to switch would find it.
    let data = work.path().join("data");
    let (command, libraries) = (data.join("scripts/quoit"), data.join("data").join(install::FOR_RUN));
    let (library, alias) = (libraries.join("libnccl.so.2"), libraries.join("libnccl.so"));
    let mut extension = cargo::library_artifact(&artifacts, "_native")?.clone();
    let module = work.path().join("lib_native.so");
    strip(&cargo::program(&artifacts, "quoit")?, &command)?;
    strip(&cargo::library(&artifacts, "nccl")?, &library)?;
    strip(&cargo::library(&artifacts, "_native")?, &module)?;
    make_alias(&library, &alias)?;
    extension.filenames = vec![module.clone().try_into()?];

    let tag = manylinux::tag(&[&command, &library, &module])?;
    let packed = maturin.pack(root, &extension, &data, &tag, work.path())?;
    let bytes = fs_err::metadata(&packed)?.len();
    ensure!(bytes <= MOST_BYTES, "the wheel has {bytes} bytes, and PyPI takes {MOST_BYTES}");
    let wheel = out.join(packed.strip_prefix(work.path())?);
    fs_err::copy(packed, &wheel)?;
    println!("{}", wheel.display());
    Ok(())
}

/// Keeps the functions' names, for backtraces and profiles.
fn strip(built: &Path, copy: &Path) -> Result<()> {
    if let Some(folder) = copy.parent() {
        fs_err::create_dir_all(folder)?;
    }
    process::run(Command::new("strip").args(["--strip-debug", "-o"]).args([copy, built]))
}

/// cudarc opens only `libnccl.so`, and a wheel cannot hold a link. An empty library that needs the real one serves as
/// well, since `dlsym` searches what a library needs.
fn make_alias(library: &Path, alias: &Path) -> Result<()> {
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-nostdlib", "-Wl,--no-as-needed,-rpath,$ORIGIN", "-o"]).args([alias, library]);
    process::run(&mut cc)
}
