// SPDX-License-Identifier: Apache-2.0
//! The marked blocks of a Markdown page, which the report fills. All else in the page stays as it is.

use anyhow::{Context, Result, ensure};

const OPENING: &str = "<!-- quoit report:";
const CLOSING: &str = "<!-- end -->";

/// A block's name, and its text if its section has been measured.
pub(crate) type Block = (String, Option<String>);

pub(crate) fn of(blocks: &[Block]) -> String {
    let marked = |(name, text): &Block| Some(format!("{OPENING} {name} -->\n\n{}\n{CLOSING}\n", text.as_ref()?));
    blocks.iter().filter_map(marked).collect::<Vec<_>>().join("\n")
}

/// A block with no text keeps what it has.
pub(crate) fn fill(page: &str, blocks: &[Block]) -> Result<String> {
    let newline = if page.contains("\r\n") { "\r\n" } else { "\n" };
    let mut parts = page.split(OPENING);
    let mut filled = parts.next().unwrap_or_default().to_owned();
    ensure!(filled.len() < page.len(), "it has no block such as `{OPENING} steps -->`");
    for part in parts {
        let (marker, body) = part.split_once("-->").context("a block's marker has no end")?;
        let name = marker.trim();
        let (old, rest) = body.split_once(CLOSING).with_context(|| format!("the block {name:?} has no `{CLOSING}`"))?;
        let (_, text) = blocks.iter().find(|block| block.0.eq_ignore_ascii_case(name)).with_context(|| {
            format!("{name:?} is not one of {}", blocks.iter().map(|block| &*block.0).collect::<Vec<_>>().join(", "))
        })?;
        let text = text.as_ref().map_or(old.into(), |text| format!("\n\n{text}\n").replace('\n', newline));
        filled += &format!("{OPENING}{marker}-->{text}{CLOSING}{rest}");
    }
    Ok(filled)
}
