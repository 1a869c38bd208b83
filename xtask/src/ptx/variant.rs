// SPDX-License-Identifier: Apache-2.0
//! The builds that are made of a kernel crate, one for each kind of GPU and place of the scratch.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::toolchain::Toolchain;

pub(super) const ENTRY_CRATE: &str = "crates/gpu-kernels/entry";

/// One build of the entry crate.
pub(super) struct Variant {
    pub(super) arch: u32,
    pub(super) features: &'static str,
    /// The architectures that ptxas checks it for.
    pub(super) assembled_for: &'static [u32],
}

pub(super) const VARIANTS: [Variant; 4] = [
    Variant { arch: 70, features: "", assembled_for: &[70, 80] },
    Variant { arch: 90, features: "sm90", assembled_for: &[90, 100, 120] },
    Variant { arch: 70, features: "through-host", assembled_for: &[70, 80] },
    Variant { arch: 90, features: "sm90,through-host", assembled_for: &[90, 100, 120] },
];

impl Variant {
    pub(super) fn file_name(&self) -> String {
        format!("sm_{}{}.ptx", self.arch, if self.features.contains("through-host") { "_through_host" } else { "" })
    }

    /// Builds `package`, and leaves the compiler's output in `dir`.
    pub(super) fn compile(
        &'static self,
        toolchain: &Toolchain,
        package: &Path,
        cargo_options: &[String],
        target_dir: &Path,
        dir: &Path,
    ) -> Result<Module> {
        let path = dir.join(self.file_name());
        let compiled = toolchain.compile(package, self.arch, cargo_options, target_dir, &path);
        compiled.with_context(|| format!("cannot build {}", self.file_name()))?;
        Ok(Module { variant: self, text: without_unrolling(&fs_err::read_to_string(path)?)? })
    }
}

/// A variant's PTX.
pub(super) struct Module {
    pub(super) variant: &'static Variant,
    pub(super) text: String,
}

pub(super) fn output_dir(root: &Path) -> PathBuf {
    root.join("target/ptx")
}

/// Tells the assembler to leave loops as they are. A short kernel's time goes mostly on fetching its
/// instructions, and the source already unrolls what gains by it.
fn without_unrolling(ptx: &str) -> Result<String> {
    let (header, body) = ptx.split_once(".address_size 64\n").context("the PTX has no `.address_size 64`")?;
    Ok(format!("{header}.address_size 64\n.pragma \"nounroll\";\n{body}"))
}
