// SPDX-License-Identifier: Apache-2.0
//! The kernel toolchain's place in the cache, and the scripts that build and drive it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::fingerprint::{Comments, Fingerprint};
use crate::process;

/// The recipe's folder in the workspace.
pub(crate) const RECIPE: &str = "xtask/toolchain";

/// The toolchain's own assembler is for the oldest driver that quoit supports, and knows no GPU from this one on.
const FIRST_BLACKWELL: u32 = 100;
/// The first release of CUDA that knows them, whose machine code all their drivers load.
const BLACKWELL_CUDA: &str = "12.8.93";

/// The cache folder for this checkout's recipe, built or not.
pub(crate) struct Toolchain {
    recipe: PathBuf,
    dir: PathBuf,
}

impl Toolchain {
    pub(crate) fn locate(root: &Path) -> Result<Self> {
        let name = format!("toolchain-{}", key(root)?);
        Ok(Self { recipe: root.join(RECIPE), dir: user_cache()?.join("quoit").join(name) })
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    /// A folder whose `bin/ptxas` assembles for `sm_{arch}`. That is fetched if it is missing.
    pub(crate) fn toolkit_for(&self, arch: u32) -> Result<PathBuf> {
        if arch < FIRST_BLACKWELL {
            return self.build_through("cuda", &["--cuda-only"]).map(|()| self.dir.join("cuda"));
        }
        let dir = self.dir.with_file_name(format!("ptxas-{BLACKWELL_CUDA}"));
        if !dir.exists() {
            // It gets its name only once it is whole.
            let (mut micromamba, partial) = (Command::new("micromamba"), dir.with_extension("partial"));
            micromamba.args(["create", "-q", "-y", "--override-channels", "-c", "conda-forge", "--no-deps", "-p"]);
            process::run(micromamba.arg(&partial).arg(format!("cuda-nvcc-tools={BLACKWELL_CUDA}")))?;
            fs_err::rename(partial, &dir)?;
        }
        Ok(dir)
    }

    pub(crate) fn ptxas_for(&self, arch: u32) -> Result<PathBuf> {
        Ok(self.toolkit_for(arch)?.join("bin/ptxas"))
    }

    /// Builds whatever is missing of the whole toolchain.
    pub(crate) fn install(&self) -> Result<()> {
        self.build_through("check", &[])
    }

    /// Fetches the assemblers, if they are missing, and returns their folders, the oldest first.
    pub(crate) fn install_cuda(&self) -> Result<Vec<PathBuf>> {
        [0, FIRST_BLACKWELL].into_iter().map(|arch| self.toolkit_for(arch)).collect()
    }

    /// Compiles the kernel crate in `package` to the PTX file `output`.
    pub(crate) fn compile(
        &self,
        package: &Path,
        arch: u32,
        cargo_options: &[String],
        target_dir: &Path,
        output: &Path,
    ) -> Result<()> {
        ensure!(
            self.has_finished("check"),
            "no kernel toolchain in {}: run `cargo xtask toolchain` (about 20 minutes)",
            self.dir.display()
        );
        process::run(
            Command::new(self.recipe.join("build-ptx"))
                .args([&self.dir, package])
                .arg(arch.to_string())
                .arg(output)
                .args(cargo_options)
                .env("CARGO_TARGET_DIR", target_dir),
        )
    }

    fn build_through(&self, last_step: &str, options: &[&str]) -> Result<()> {
        if self.has_finished(last_step) {
            return Ok(());
        }
        let script = self.recipe.join("build-toolchain.sh");
        process::run(Command::new(script).args(options).arg(&self.dir))
    }

    fn has_finished(&self, step: &str) -> bool {
        self.dir.join(".done").join(step).exists()
    }
}

/// A short hash of everything that decides what the recipe builds.
pub(crate) fn key(root: &Path) -> Result<String> {
    let recipe = root.join(RECIPE);
    let mut fingerprint = Fingerprint::default();
    fingerprint.add_files(&recipe, "patches", Comments::Count)?;
    for path in ["build-toolchain.sh", "builder/Cargo.lock", "builder/Cargo.toml", "builder/src", "shims"] {
        fingerprint.add_files(&recipe, path, Comments::Ignore)?;
    }
    Ok(fingerprint.hex()[..16].to_owned())
}

fn user_cache() -> Result<PathBuf> {
    // The XDG specification says to ignore an empty or relative value.
    env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|dir| dir.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("no cache folder: set XDG_CACHE_HOME or HOME")
}
