// SPDX-License-Identifier: Apache-2.0
//! Keeps track of which files in a folder are the bundle's, so that no other is ever lost.

use std::io::ErrorKind;
use std::path::{Component, Path};

use anyhow::{Result, ensure};

/// Names the bundle's files, one a line. `run` reads it too.
const LIST: &str = "quoit-bundle.list";

/// Removes an earlier bundle from `dir`, and makes room for the files `names`.
pub(super) fn claim(dir: &Path, names: &[&str]) -> Result<()> {
    let list = dir.join(LIST);
    let earlier = match fs_err::read_to_string(&list) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        other => other?,
    };
    for name in earlier.lines() {
        let mut parts = Path::new(name).components();
        ensure!(
            !name.is_empty() && parts.all(|part| matches!(part, Component::Normal(_))),
            "{} is damaged: `{name}` is not a file in the bundle",
            list.display()
        );
    }
    for name in names {
        let path = dir.join(name);
        ensure!(
            path.symlink_metadata().is_err() || earlier.lines().any(|line| line == *name),
            "{} is not from an earlier bundle: move it, or choose another folder",
            path.display()
        );
    }

    for name in earlier.lines() {
        match fs_err::remove_file(dir.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            other => other?,
        }
    }
    // Listed before they are written, so that an interrupted bundle can be replaced.
    fs_err::write(list, names.join("\n") + "\n")?;
    for parent in names.iter().filter_map(|name| Path::new(name).parent()) {
        fs_err::create_dir_all(dir.join(parent))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removes_only_the_earlier_bundle() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let dir = dir.path();
        claim(dir, &["tests/old", "never-written"])?;
        fs_err::write(dir.join("tests/old"), "")?;
        fs_err::write(dir.join("tests/notes"), "")?;
        claim(dir, &["tests/new"])?;
        assert!(!dir.join("tests/old").exists());
        assert!(dir.join("tests/notes").exists());
        Ok(())
    }

    #[test]
    fn refuses_to_overwrite_another_file() -> Result<()> {
        let dir = tempfile::tempdir()?;
        fs_err::write(dir.path().join("run"), "mine")?;
        assert!(claim(dir.path(), &["run"]).is_err());
        assert_eq!(fs_err::read_to_string(dir.path().join("run"))?, "mine");
        Ok(())
    }

    #[test]
    fn refuses_a_list_that_leads_out_of_the_folder() -> Result<()> {
        let outer = tempfile::tempdir()?;
        let dir = outer.path().join("bundle");
        fs_err::create_dir(&dir)?;
        fs_err::write(outer.path().join("notes"), "")?;
        fs_err::write(dir.join(LIST), "../notes\n")?;
        assert!(claim(&dir, &["run"]).is_err());
        assert!(outer.path().join("notes").exists());
        Ok(())
    }
}
