// SPDX-License-Identifier: Apache-2.0
//! Hashes of source files that are the same in every checkout.

use std::path::Path;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

/// Whether an edit to a comment changes the hash.
#[derive(Clone, Copy)]
pub(crate) enum Comments {
    Count,
    Ignore,
}

/// A SHA-256 over names and contents, blind to the checkout's folder and its line endings.
#[derive(Default)]
pub(crate) struct Fingerprint(Sha256);

impl Fingerprint {
    pub(crate) fn add_text(&mut self, text: &str) {
        // The length keeps one text from running into the next.
        self.0.update((text.len() as u64).to_le_bytes());
        self.0.update(text);
    }

    /// Adds the file `base/path`, or every file under that folder but hidden ones, which
    /// editors leave behind.
    pub(crate) fn add_files(&mut self, base: &Path, path: &str, comments: Comments) -> Result<()> {
        let entries = WalkDir::new(base.join(path))
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        for entry in entries {
            let entry = entry.with_context(|| format!("cannot hash {path}"))?;
            if entry.file_type().is_dir() {
                continue;
            }
            let name = entry.path().strip_prefix(base)?.to_string_lossy();
            let text = fs_err::read_to_string(entry.path())?.replace("\r\n", "\n");
            self.add_text(&name.replace('\\', "/"));
            match comments {
                Comments::Count => self.add_text(&text),
                Comments::Ignore => self.add_text(&without_comments(&name, &text)),
            }
        }
        Ok(())
    }

    pub(crate) fn hex(self) -> String {
        format!("{:x}", self.0.finalize())
    }
}

/// Drops comments and blank lines from Rust, shell or TOML.
fn without_comments(name: &str, text: &str) -> String {
    let (leading, trailing) = if name.ends_with(".rs") { ("//", " // ") } else { ("#", " # ") };
    text.lines()
        .map(|line| line.split_once(trailing).map_or(line, |(code, _)| code))
        .map(str::trim)
        .filter(|code| !code.is_empty() && !code.starts_with(leading))
        .collect::<Vec<_>>()
        .join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Hashes `files` in a new folder each time.
    fn hash(files: &[(&str, &str)], comments: Comments) -> String {
        let base = tempfile::tempdir().unwrap();
        fs_err::create_dir(base.path().join("src")).unwrap();
        for (name, text) in files {
            fs_err::write(base.path().join("src").join(name), text).unwrap();
        }
        let mut fingerprint = Fingerprint::default();
        fingerprint.add_files(base.path(), "src", comments).unwrap();
        fingerprint.hex()
    }

    #[test]
    fn only_names_and_contents_count() {
        let hash = |files| hash(files, Comments::Count);
        let original = hash(&[("a.rs", "a\nb\n")]);
        assert_eq!(original, hash(&[("a.rs", "a\r\nb\r\n")]));
        assert_eq!(original, hash(&[("a.rs", "a\nb\n"), (".a.rs.swp", "x")]));
        assert_ne!(original, hash(&[("b.rs", "a\nb\n")]));
        assert_ne!(original, hash(&[("a.rs", "a\nc\n")]));
    }

    #[test]
    fn ignoring_comments_still_sees_code() {
        let hash = |name, text| hash(&[(name, text)], Comments::Ignore);
        assert_eq!(hash("sh", "V=1\n"), hash("sh", "# why\n\nV=1 # pinned\n"));
        assert_ne!(hash("sh", "V=1\n"), hash("sh", "V=2\n"));
        assert_eq!(hash("a.rs", "f();\n"), hash("a.rs", "// why\nf();\n"));
        assert_ne!(hash("a.rs", "f();\n"), hash("a.rs", "#[cfg(x)]\nf();\n"));
    }
}
