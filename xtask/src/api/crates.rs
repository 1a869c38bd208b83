// SPDX-License-Identifier: Apache-2.0
//! The public items of the Rust crates, as rustdoc sees them.

use std::path::Path;

use anyhow::{Context, Result};
use cargo_metadata::MetadataCommand;
use serde_json::{Value, json};

use super::list::List;
use crate::{cargo, process};

const CRATES: [&str; 3] = ["quoit", "quoit-kernels", "quoit-transport"];
/// Of the traits that the compiler implements, only `Send` and `Sync` are promised.
const UNPROMISED: [&str; 5] = ["::Freeze", "::Unpin", "::UnsafeUnpin", "::UnwindSafe", "::RefUnwindSafe"];

pub(super) fn list(root: &Path) -> Result<Vec<List>> {
    let metadata = MetadataCommand::new().current_dir(root).no_deps().exec()?;
    let mut cargo = cargo::command(root);
    // The whole workspace, so as to share what `cargo doc` and `cargo clippy` have compiled.
    cargo.args(["doc", "--workspace", "--no-deps", "--all-features"]);
    cargo.env("RUSTDOC", root.join("xtask/rustdoc"));
    cargo.env("RUSTDOCFLAGS", "-Zunstable-options --output-format=json --document-hidden-items");
    process::run(&mut cargo)?;

    let read = |name: &'static str| {
        let json = metadata.target_directory.join(format!("doc/{}.json", name.replace('-', "_")));
        let shown = json.with_extension("shown.json");
        fs_err::write(&shown, without_hidden_items(&fs_err::read_to_string(&json)?)?)?;
        let api = public_api::Builder::from_rustdoc_json(shown).omit_blanket_impls(true).build();
        let api = api.with_context(|| format!("cannot read {json}; its format must be that of Rust 1.95"))?;
        let is_promised = |line: &String| !UNPROMISED.iter().any(|name| line.contains(&format!("{name} for ")));
        Ok(List { name, lines: api.items().map(ToString::to_string).filter(is_promised).collect() })
    };
    CRATES.into_iter().map(read).collect()
}

/// Left to itself, rustdoc would also drop what a hidden module holds and the crate's root exports.
fn without_hidden_items(json: &str) -> Result<String> {
    let mut document: Value = serde_json::from_str(json)?;
    let hidden = json!({ "other": "#[doc(hidden)]" });
    let items = document["index"].as_object_mut().context("rustdoc's JSON has no index")?;
    items.retain(|_, item| !item["attrs"].as_array().is_some_and(|attributes| attributes.contains(&hidden)));
    Ok(document.to_string())
}
