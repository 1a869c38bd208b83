// SPDX-License-Identifier: Apache-2.0
//! Running cargo, and finding what it built.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use cargo_metadata::{Artifact, Message};

use crate::process;
use crate::toolchain::Toolchain;

/// The cargo that runs this program, in the workspace at `root`.
pub(crate) fn command(root: &Path) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(root);
    cargo
}

/// Runs a command that builds, and returns what it built.
pub(crate) fn artifacts(cargo: &mut Command) -> Result<Vec<Artifact>> {
    cargo.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit());
    let mut artifacts = Vec::new();
    for message in Message::parse_stream(&process::capture(cargo)?.stdout[..]) {
        if let Message::CompilerArtifact(artifact) = message? {
            artifacts.push(artifact);
        }
    }
    Ok(artifacts)
}

pub(crate) fn program(artifacts: &[Artifact], name: &str) -> Result<PathBuf> {
    let mut named = artifacts.iter().filter(|artifact| artifact.target.name == name && !artifact.profile.test);
    named
        .find_map(|artifact| artifact.executable.clone())
        .map(Into::into)
        .with_context(|| format!("cargo built no `{name}`"))
}

pub(crate) fn library(artifacts: &[Artifact]) -> Result<PathBuf> {
    let mut files = artifacts.iter().flat_map(|artifact| &artifact.filenames);
    files.find(|file| file.ends_with("libnccl.so")).map(Into::into).context("cargo built no libnccl.so")
}

/// Lets the `ib` feature build without the whole of rdma-core.
pub(crate) fn use_own_cmake(root: &Path, cargo: &mut Command) {
    cargo.env("CMAKE", env::var_os("CMAKE").unwrap_or_else(|| root.join("xtask/rdma/cmake").into()));
}

/// Turns on the `cuda` feature, with the toolchain's stub to link if the machine has no toolkit.
pub(crate) fn link_cuda(root: &Path, cargo: &mut Command) -> Result<()> {
    cargo.arg("--features=cuda");
    if !cust_finds_cuda() {
        let toolchain = Toolchain::locate(root)?;
        toolchain.install_cuda()?;
        cargo.env("CUDA_LIBRARY_PATH", toolchain.cuda_dir());
    }
    Ok(())
}

/// Looks where cust's build script does.
fn cust_finds_cuda() -> bool {
    let is_versioned_toolkit = |entry: std::fs::DirEntry| {
        entry.file_name().to_string_lossy().starts_with("cuda-") && is_toolkit(&entry.path())
    };
    env::var_os("CUDA_LIBRARY_PATH").is_some_and(|path| !path.is_empty())
        || is_toolkit(Path::new("/opt/cuda"))
        || is_toolkit(Path::new("/usr/local/cuda"))
        || std::fs::read_dir("/usr/local").is_ok_and(|dir| dir.flatten().any(is_versioned_toolkit))
}

/// An installation of only the runtime has no stub to link.
fn is_toolkit(dir: &Path) -> bool {
    dir.join("lib64/stubs/libcuda.so").exists()
}
