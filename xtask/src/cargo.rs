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

/// The path of the shared library `lib{name}.so`.
pub(crate) fn library(artifacts: &[Artifact], name: &str) -> Result<PathBuf> {
    Ok(library_artifact(artifacts, name)?.filenames[0].clone().into())
}

pub(crate) fn library_artifact<'a>(artifacts: &'a [Artifact], name: &str) -> Result<&'a Artifact> {
    let file = format!("lib{name}.so");
    let is_it = |artifact: &&Artifact| artifact.filenames.first().is_some_and(|path| path.ends_with(&file));
    artifacts.iter().find(is_it).with_context(|| format!("cargo built no {file}"))
}

/// Turns on the `cuda` feature, and gives the library's build script the assemblers that make its machine code.
pub(crate) fn build_for_gpus(root: &Path, cargo: &mut Command) -> Result<()> {
    cargo.arg("--features=cuda");
    let toolchain = Toolchain::locate(root)?;
    let mut toolkits = Vec::from_iter(env::var_os("CUDA_LIBRARY_PATH").iter().flat_map(env::split_paths));
    match toolchain.install_cuda() {
        Ok(fetched) => toolkits.extend(fetched),
        // The build script also looks for the machine's own, and warns of each GPU that it has no assembler for.
        Err(error) => eprintln!("warning: cannot fetch ptxas: {error:#}"),
    }
    cargo.env("CUDA_LIBRARY_PATH", env::join_paths(toolkits)?);
    Ok(())
}
