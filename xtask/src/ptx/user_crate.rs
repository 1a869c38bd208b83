// SPDX-License-Identifier: Apache-2.0
//! Kernel crates other than quoit's own: ordinary libraries, whose PTX goes in their `ptx` folder.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cargo_metadata::{Edition, MetadataCommand};

use super::variant::{ENTRY_CRATE, Module, VARIANTS, Variant, output_dir};
use super::{checked_in, lint, ptxas};
use crate::fingerprint::{Comments, Fingerprint};
use crate::toolchain::{self, Toolchain};

/// Those whose PTX is checked in beside the library's.
pub(super) const IN_WORKSPACE: [&str; 2] = ["examples/fused-norm", "tests/kernels"];

pub(super) struct UserCrate<'a> {
    root: &'a Path,
    dir: PathBuf,
    package: String,
    /// One for every GPU, and one for sm_90 if it has the feature for that.
    variants: Vec<&'static Variant>,
    /// Whether its manifest asks for the PTX to be stored compressed.
    is_compressed: bool,
}

impl UserCrate<'_> {
    pub(super) fn open<'a>(root: &'a Path, dir: &Path) -> Result<UserCrate<'a>> {
        let dir = fs_err::canonicalize(dir)?;
        let manifest = dir.join("Cargo.toml");
        ensure!(manifest.is_file(), "{} is not a folder with a Cargo.toml", dir.display());
        let packages = MetadataCommand::new().manifest_path(&manifest).no_deps().exec()?.packages;
        let package = packages.into_iter().find(|package| package.manifest_path == manifest);
        let package = package.with_context(|| format!("{} has no [package]", manifest.display()))?;
        let name = package.name.to_string();
        ensure!(package.edition <= Edition::E2021, "{name} needs edition 2021, as the kernel compiler is Rust 1.63");
        let is_library = package.targets.iter().any(|target| target.is_lib() || target.is_rlib());
        ensure!(is_library, "{name} has no library of the ordinary kind");
        let is_wanted =
            |variant: &&Variant| variant.features.is_empty() || package.features.contains_key(variant.features);
        let is_compressed = package.metadata["quoit"]["compress-ptx"] == true;
        Ok(UserCrate { root, dir, package: name, variants: VARIANTS.iter().filter(is_wanted).collect(), is_compressed })
    }

    pub(super) fn update(&self) -> Result<()> {
        // Taken first, so that an edit during the build leaves the result marked as stale.
        let hash = self.hash_sources()?;
        self.write(&self.build()?, &hash)
    }

    fn write(&self, modules: &[Module], hash: &str) -> Result<()> {
        fs_err::create_dir_all(self.stored(""))?;
        for Module { variant, text } in modules {
            let bytes = if self.is_compressed { checked_in::compress(text)? } else { text.clone().into_bytes() };
            checked_in::write_if_changed(&self.file_of(variant), &bytes)?;
        }
        checked_in::write_if_changed(&self.stored(checked_in::HASH_FILE), format!("{hash}\n").as_bytes())?;
        println!("wrote {}", self.stored("").display());
        Ok(())
    }

    pub(super) fn check(&self) -> Result<()> {
        self.ensure_fresh()?;
        let is_same = self.build()?.iter().zip(self.read()?).all(|(built, stored)| built.text == stored.text);
        ensure!(is_same, "the PTX of {} is not what its sources build: {}", self.package, self.remedy());
        println!("{} matches its sources", self.stored("").display());
        Ok(())
    }

    pub(super) fn assemble(&self) -> Result<()> {
        let modules = self.read()?;
        let toolchain = Toolchain::locate(self.root)?;
        self.inspect(&toolchain, &modules)
    }

    fn stored(&self, name: &str) -> PathBuf {
        self.dir.join("ptx").join(name)
    }

    fn file_of(&self, variant: &Variant) -> PathBuf {
        self.stored(&(variant.file_name() + if self.is_compressed { ".gz" } else { "" }))
    }

    fn scratch(&self) -> PathBuf {
        output_dir(self.root).join("crates").join(&self.package)
    }

    fn remedy(&self) -> String {
        format!("run `cargo xtask ptx --crate {}`", self.dir.display())
    }

    fn hash_sources(&self) -> Result<String> {
        let mut fingerprint = Fingerprint::default();
        fingerprint.add_text(&checked_in::hash_sources(self.root)?);
        for path in ["Cargo.toml", "src"] {
            fingerprint.add_files(&self.dir, path, Comments::Count)?;
        }
        Ok(fingerprint.hex())
    }

    fn ensure_fresh(&self) -> Result<()> {
        let recorded = fs_err::read_to_string(self.stored(checked_in::HASH_FILE)).unwrap_or_default();
        let is_fresh = recorded.trim() == self.hash_sources()?;
        ensure!(is_fresh, "the PTX of {} is older than its sources: {}", self.package, self.remedy());
        Ok(())
    }

    fn read(&self) -> Result<Vec<Module>> {
        let read_one = |&variant: &&'static Variant| {
            let path = self.file_of(variant);
            let text = match self.is_compressed {
                true => checked_in::read_compressed(&path),
                false => fs_err::read_to_string(path).map_err(Into::into),
            };
            Ok(Module { variant, text: text.with_context(|| self.remedy())? })
        };
        self.variants.iter().map(read_one).collect()
    }

    fn build(&self) -> Result<Vec<Module>> {
        let toolchain = Toolchain::locate(self.root)?;
        let wrapper = self.wrap()?;
        let target_dir = output_dir(self.root).join(format!("build-{}", toolchain::key(self.root)?));
        let compile = |&variant: &&'static Variant| {
            let features =
                variant.features.split_terminator(',').map(|feature| format!("--features=kernels/{feature}"));
            variant.compile(&toolchain, &wrapper, &features.collect::<Vec<_>>(), &target_dir, &self.scratch())
        };
        let modules = self.variants.iter().map(compile).collect::<Result<Vec<_>>>()?;
        self.inspect(&toolchain, &modules).map(|()| modules)
    }

    /// Makes the `cdylib` that the kernel compiler wants, so that the crate can stay in any workspace. It starts from
    /// the versions that quoit's own kernels are built with.
    fn wrap(&self) -> Result<PathBuf> {
        let dir = self.scratch().join("wrapper");
        let package = &self.package;
        fs_err::create_dir_all(dir.join("src"))?;
        let manifest = format!(
            "[package]\nname = \"{package}-ptx\"\nedition = \"2021\"\nrust-version = \"1.63\"\n\
             [lib]\ncrate-type = [\"cdylib\"]\n\
             [dependencies]\ncuda_std = \"=0.2.2\"\nkernels = {{ package = \"{package}\", path = {:?} }}\n\
             [workspace]\n",
            self.dir
        );
        checked_in::write_if_changed(&dir.join("Cargo.toml"), manifest.as_bytes())?;
        checked_in::write_if_changed(
            &dir.join("src/lib.rs"),
            b"#![no_std]\nextern crate cuda_std;\npub use kernels::*;\n",
        )?;
        fs_err::copy(self.root.join(ENTRY_CRATE).join("Cargo.lock"), dir.join("Cargo.lock"))?;
        Ok(dir)
    }

    /// Only too narrow a scope fails. The other rules are about speed and last bits, which are the user's to judge.
    fn inspect(&self, toolchain: &Toolchain, modules: &[Module]) -> Result<()> {
        fs_err::create_dir_all(self.scratch())?;
        let mut problems = Vec::new();
        for Module { variant, text } in modules {
            let path = self.scratch().join(variant.file_name());
            fs_err::write(&path, text)?;
            let functions = ptxas::assemble(&toolchain.ptxas_for(variant.arch)?, &path, variant.arch)
                .with_context(|| format!("cannot assemble the kernels of {}", self.package))?;
            ptxas::print_kernels(variant.arch, &functions, text);
            let located = |finding| format!("{}:{finding}", path.display());
            let advice =
                lint::advice(text).into_iter().map(located).chain(functions.iter().filter_map(lint::resources));
            advice.for_each(|advice| eprintln!("warning: {advice}"));
            problems.extend(lint::scopes(text).into_iter().map(located));
        }
        ensure!(problems.is_empty(), "the PTX breaks the rules in docs/toolchain.md:\n  {}", problems.join("\n  "));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace_root;

    #[test]
    fn the_ptx_of_the_example_and_the_tests_is_fresh_and_keeps_the_rules() -> Result<()> {
        let root = workspace_root();
        for dir in IN_WORKSPACE {
            let user_crate = UserCrate::open(&root, &root.join(dir))?;
            user_crate.ensure_fresh()?;
            for Module { text, .. } in user_crate.read()? {
                let finding = lint::scopes(&text).into_iter().chain(lint::advice(&text)).next();
                assert_eq!(finding.map(|finding| finding.to_string()), None, "{dir}");
            }
        }
        Ok(())
    }

    #[test]
    fn the_ptx_is_stored_plain_unless_the_manifest_asks() -> Result<()> {
        let root = workspace_root();
        for (metadata, file, start) in
            [("", "sm_70.ptx", &b"ret;"[..]), ("metadata.quoit.compress-ptx = true", "sm_70.ptx.gz", &[0x1f, 0x8b])]
        {
            let dir = tempfile::tempdir()?;
            let manifest = format!("[package]\nname = 'mine'\n{metadata}\n[lib]\npath = 'lib.rs'\n[workspace]\n");
            fs_err::write(dir.path().join("Cargo.toml"), manifest)?;
            let user_crate = UserCrate::open(&root, dir.path())?;
            user_crate.write(&[Module { variant: &VARIANTS[0], text: "ret;".into() }], "hash")?;
            assert!(fs_err::read(dir.path().join("ptx").join(file))?.starts_with(start), "{file}");
            assert_eq!(user_crate.read()?[0].text, "ret;");
        }
        Ok(())
    }

    #[test]
    fn what_is_no_kernel_crate_is_refused_by_name() {
        let root = workspace_root();
        for (dir, reason) in [("docs", "not a folder with"), ("", "no [package]"), ("crates/host", "edition 2021")] {
            let error = UserCrate::open(&root, &root.join(dir)).map(drop).unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }
}
