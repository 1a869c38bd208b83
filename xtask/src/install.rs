// SPDX-License-Identifier: Apache-2.0
//! `cargo xtask install`: the `quoit` command, and `libnccl` with all that builds against it.

use std::env;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cargo_metadata::Artifact;

use crate::cargo::{self, library, program};

pub(crate) const LIBRARY: &str = "lib/libnccl.so.2.29.7";
/// Each link, and what it points to. cudarc opens only the last.
pub(crate) const LINKS: [(&str, &str); 2] =
    [("lib/libnccl.so.2", "libnccl.so.2.29.7"), ("lib/libnccl.so", "libnccl.so.2")];
/// Where `quoit run` looks for `libnccl.so.2` and `libnccl.so`. The folder holds nothing else.
pub(crate) const FOR_RUN: &str = "libexec/quoit";
/// Each file, and its source in `crates/nccl`.
pub(crate) const FILES: [(&str, &str); 4] = [
    ("include/nccl.h", "include/nccl.h"),
    ("lib/pkgconfig/nccl.pc", "package/nccl.pc"),
    ("lib/cmake/NCCL/NCCLConfig.cmake", "package/NCCLConfig.cmake"),
    ("lib/cmake/NCCL/NCCLConfigVersion.cmake", "package/NCCLConfigVersion.cmake"),
];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The folder that gets bin, lib, libexec and include
    #[arg(long, value_name = "DIR")]
    prefix: PathBuf,
    /// For tests: leave out GPUs and InfiniBand, and run the library's ranks on the CPU
    #[arg(long)]
    cpu: bool,
    /// Cargo's profile; `test` shares all that `cargo test` builds, hooks for testing included
    #[arg(long, default_value = "release")]
    profile: String,
}

pub(crate) fn run(root: &Path, Options { prefix, cpu, profile }: &Options) -> Result<()> {
    // Before the long build, so that a bad folder fails at once.
    fs_err::create_dir_all(prefix)?;
    let artifacts = build(root, *cpu, profile)?;

    let copy = |source: PathBuf| |to: &Path| fs_err::copy(source, to).map(drop);
    place(&prefix.join("bin/quoit"), copy(program(&artifacts, "quoit")?))?;
    place(&prefix.join(LIBRARY), copy(library(&artifacts, "nccl")?))?;
    for (name, source) in FILES {
        place(&prefix.join(name), copy(root.join("crates/nccl").join(source)))?;
    }
    for (name, target) in LINKS {
        place(&prefix.join(name), |link| fs_err::os::unix::fs::symlink(target, link))?;
    }
    for name in ["libnccl.so.2", "libnccl.so"] {
        let target = Path::new("../..").join(LIBRARY);
        place(&prefix.join(FOR_RUN).join(name), |link| fs_err::os::unix::fs::symlink(target, link))?;
    }
    let device = if *cpu { "the CPU only" } else { "GPUs, InfiniBand and RoCE" };
    println!("installed quoit and libnccl.so.2 in {}, for {device}", prefix.display());
    Ok(())
}

/// Builds `quoit`, libnccl and the Python extension. An installation and a wheel share this one build.
pub(crate) fn build(root: &Path, is_for_cpu: bool, profile: &str) -> Result<Vec<Artifact>> {
    let mut cargo = cargo::command(root);
    // Cargo reuses a build only if the same packages and kinds of target decide its features.
    let scope: &[_] = match profile {
        "test" => &["--workspace", "--lib", "--bins", "--tests"],
        _ => &["--package=quoit-cli", "--package=quoit-nccl", "--package=quoit-python"],
    };
    cargo.arg("build").args(scope).args(["--profile", profile]);
    // The extension is for CPython's stable ABI, whichever Python this machine has, if any.
    cargo.env("PYO3_NO_PYTHON", "1");
    if !is_for_cpu {
        cargo.arg("--features=cuda,ib");
        // Assembling takes minutes, which a build for development is not worth, unless it names its GPUs.
        if profile == "release" || env::var_os("CUDAARCHS").is_some_and(|gpus| !gpus.is_empty()) {
            cargo::build_for_gpus(root, &mut cargo)?;
        }
    }
    cargo::artifacts(&mut cargo)
}

/// Removes any earlier file first, as a running program may have it mapped.
pub(crate) fn place(path: &Path, make: impl FnOnce(&Path) -> std::io::Result<()>) -> Result<()> {
    if let Some(folder) = path.parent() {
        fs_err::create_dir_all(folder)?;
    }
    match fs_err::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(make(path)?),
    }
}
