// SPDX-License-Identifier: Apache-2.0
//! The bundle's folder `nccl`: the library as it is installed, and the programs that check it.

use std::path::Path;

use anyhow::Result;
use cargo_metadata::Artifact;

use super::source::{Source, files_in};
use crate::cargo;
use crate::install::{FILES, LIBRARY, LINKS};

pub(super) fn contents(root: &Path, artifacts: &[Artifact]) -> Result<Vec<(String, Source)>> {
    let mut cargo = cargo::command(root);
    cargo.args(["build", "--release", "--locked", "--manifest-path=tests/nccl/cudarc/Cargo.toml"]);
    let with_cudarc = cargo::program(&cargo::artifacts(&mut cargo)?, "with-cudarc")?;

    let (tests, package) = (root.join("tests/nccl"), root.join("crates/nccl"));
    let mut contents = vec![
        (LIBRARY.to_string(), Source::Built(cargo::library(artifacts, "nccl")?)),
        ("with-cudarc".into(), Source::Built(with_cudarc)),
        ("check-gpu".into(), Source::File(tests.join("check-gpu"))),
    ];
    contents.extend(LINKS.map(|(name, target)| (name.into(), Source::Link(target))));
    contents.extend(FILES.map(|(name, source)| (name.into(), Source::File(package.join(source)))));
    for folder in ["c", "python"] {
        contents.extend(files_in(&tests, folder)?);
    }
    Ok(contents.into_iter().map(|(name, source)| (format!("nccl/{name}"), source)).collect())
}
