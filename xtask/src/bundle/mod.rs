// SPDX-License-Identifier: Apache-2.0
//! `cargo xtask bundle`: everything that runs on a GPU, for a machine without Rust.

mod folder;
mod nccl;
mod source;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use cargo_metadata::Artifact;

use self::source::{Source, files_in};
use crate::{cargo, process};

pub(crate) fn create(root: &Path, dir: &Path, is_nccl_only: bool) -> Result<()> {
    // Before the long build, so that a bad folder fails at once.
    fs_err::create_dir_all(dir)?;
    let artifacts = build(root, is_nccl_only)?;
    let mut contents = programs(&artifacts)?;
    contents.extend(nccl::contents(root, &artifacts)?);
    contents.extend(files_in(&root.join("tests"), "steps")?);
    contents.insert("with-mps".into(), Source::File(root.join("tests/with-mps")));
    if !is_nccl_only {
        contents.insert("run".into(), Source::File(root.join("xtask/src/bundle/run")));
    }
    folder::claim(dir, &contents.keys().map(String::as_str).collect::<Vec<_>>())?;
    for (name, source) in &contents {
        let path = dir.join(name);
        match source {
            // Stripping the copy lets the build share `target/release` with ordinary ones.
            Source::Built(built) => process::run(Command::new("strip").arg("-o").args([&path, built]))?,
            Source::File(file) => _ = fs_err::copy(file, path)?,
            Source::Link(target) => fs_err::os::unix::fs::symlink(target, path)?,
        }
    }
    let script = dir.join(if is_nccl_only { "nccl/check-gpu" } else { "run" });
    println!("bundled {} files; on a GPU machine, start {}", contents.len(), script.display());
    Ok(())
}

fn build(root: &Path, is_nccl_only: bool) -> Result<Vec<Artifact>> {
    let mut cargo = cargo::command(root);
    cargo.args(["build", "--release", "--package=quoit-cli", "--package=quoit-nccl", "--package=quoit-report"]);
    if !is_nccl_only {
        cargo.args(["--package=quoit", "--package=quoit-tests", "--lib", "--bins", "--examples", "--tests"]);
    }
    // As the installed library has it.
    cargo.arg("--features=ib");
    cargo::build_for_gpus(root, &mut cargo)?;
    cargo::artifacts(&mut cargo)
}

/// By their names in the bundle.
fn programs(artifacts: &[Artifact]) -> Result<BTreeMap<String, Source>> {
    let mut programs = BTreeMap::new();
    for artifact in artifacts {
        if let Some(executable) = &artifact.executable {
            let name = name_in_bundle(artifact);
            let clash = programs.insert(name.clone(), Source::Built(executable.into()));
            ensure!(clash.is_none(), "two programs would be named {name}");
        }
    }
    ensure!(programs.contains_key("quoit"), "cargo built no `quoit`");
    Ok(programs)
}

fn name_in_bundle(artifact: &Artifact) -> String {
    let target = &artifact.target;
    if artifact.profile.test {
        // Packages reuse target names, and a library and a binary may share one.
        let package = artifact.manifest_path.parent();
        let folder = package.and_then(|dir| dir.file_name()).unwrap_or_default();
        let suffix = if target.is_bin() { "-bin" } else { "" };
        format!("tests/{folder}-{}{suffix}", target.name)
    } else if target.is_example() {
        format!("examples/{}", target.name)
    } else {
        target.name.clone()
    }
}
