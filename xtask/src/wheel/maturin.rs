// SPDX-License-Identifier: Apache-2.0
//! Fetching maturin, and having it pack what is already built.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use cargo_metadata::{Artifact, Message};
use fs_err::os::unix::fs::symlink;

use crate::{cargo, install, process};

const VERSION: &str = "1.17.3";
/// Where maturin looks for a wheel's other files. It takes no argument for that.
const DATA: &str = "crates/python/quoit._native.data";

pub(super) struct Maturin {
    program: PathBuf,
}

impl Maturin {
    /// Installs it from PyPI in the target folder, unless it is there.
    pub(super) fn fetch(target: &Path) -> Result<Self> {
        let environment = target.join(format!("maturin-{VERSION}"));
        let program = environment.join("bin/maturin");
        if !program.exists() {
            process::run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&environment))?;
            let mut pip = Command::new(environment.join("bin/python"));
            pip.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--only-binary=:all:"]);
            process::run(pip.arg(format!("maturin=={VERSION}")))?;
        }
        Ok(Self { program })
    }

    /// Makes a wheel in `work` of the Python sources, `extension` and the files in `data`, and returns its path.
    pub(super) fn pack(
        &self,
        root: &Path,
        extension: &Artifact,
        data: &Path,
        tag: &str,
        work: &Path,
    ) -> Result<PathBuf> {
        let mut maturin = Command::new(&self.program);
        maturin.current_dir(root.join("crates/python"));
        maturin.args(["build", "--auditwheel=check", "--compatibility", tag, "--out"]).arg(work);
        maturin.env("CARGO", root.join("xtask/src/wheel/cargo")).env("REAL_CARGO", cargo::command(root).get_program());
        maturin.env("BUILT", serde_json::to_string(&Message::CompilerArtifact(extension.clone()))?);

        let link = root.join(DATA);
        install::place(&link, |link| symlink(data, link))?;
        let outcome = process::run(&mut maturin);
        fs_err::remove_file(link)?;
        outcome?;

        let mut files = fs_err::read_dir(work)?.flatten().map(|entry| entry.path());
        files.find(|file| file.extension().is_some_and(|ending| ending == "whl")).context("maturin made no wheel")
    }
}
