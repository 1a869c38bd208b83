// SPDX-License-Identifier: Apache-2.0
//! The tuning file. Every later release must open what this one writes.

use std::collections::BTreeMap;
use std::path;
use std::sync::LazyLock;

use toml::{Table, Value};

use super::depth;
use super::links::{FIELDS, Figures, Links, PATHS, Path};
use crate::base::stderr::notice;
use crate::base::text_file::TextFile;

/// The key that marks a tuning file, and its value. That rises only if a field changes its meaning.
const MARK: &str = "quoit_tuning";
const VERSION: i64 = 1;
const HEADING: &str = "# A tuning file for quoit: what each kind of link costs. QUOIT_TUNING names the one to load.";
const MAX_BYTES: u64 = 64 << 10;
const MAX_DEPTH: u32 = 32;

/// All of a file's fields, known or not. An error is the reason, for the caller to put in context.
pub(crate) struct TuningFile(Table);

impl Default for Links {
    fn default() -> Links {
        static BUILT_IN: LazyLock<Links> = LazyLock::new(|| {
            let file = TuningFile::parse(include_str!("built_in.toml"));
            file.and_then(|file| file.over(Links::FREE)).expect("the built-in figures are valid")
        });
        *BUILT_IN
    }
}

impl Default for TuningFile {
    fn default() -> TuningFile {
        TuningFile(Table::from_iter([(MARK.into(), VERSION.into())]))
    }
}

impl TuningFile {
    /// Returns it with the figures that it comes to. The reason for an error names the file.
    pub(crate) fn load(path: &path::Path) -> Result<(TuningFile, Links), String> {
        let text = TextFile::read(path, MAX_BYTES).and_then(TextFile::whole).map_err(|error| error.to_string());
        let file = text.and_then(|text| TuningFile::parse(&text));
        file.and_then(|file| file.over(Links::default()).map(|links| (file, links)))
            .map_err(|reason| format!("{}: {reason}", path.display()))
    }

    pub(super) fn parse(text: &str) -> Result<TuningFile, String> {
        let line_at = |offset| text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        if let Some(offset) = depth::exceeds(text, MAX_DEPTH) {
            return Err(format!("line {} nests more than {MAX_DEPTH} levels deep", line_at(offset)));
        }
        let table: Table = text.parse().map_err(|error: toml::de::Error| {
            format!(
                "line {} is not valid TOML: {}",
                line_at(error.span().map_or(0, |span| span.start)),
                error.message()
            )
        })?;
        match table.get(MARK) {
            Some(Value::Integer(VERSION)) => Ok(TuningFile(table)),
            Some(Value::Integer(version)) if *version > VERSION => {
                Err(format!("its version is {version}, and this release of quoit reads version {VERSION}"))
            }
            _ => Err(format!("it is not a tuning file, which begins with `{MARK} = {VERSION}`")),
        }
    }

    /// Replaces those of `links`' figures that the file gives.
    pub(super) fn over(&self, mut links: Links) -> Result<Links, String> {
        let mut spellings = BTreeMap::new();
        for (name, section) in self.0.iter().filter(|(name, _)| *name != MARK) {
            let Some(&(path, _)) = PATHS.iter().find(|(_, known)| known.eq_ignore_ascii_case(name)) else {
                notice(format_args!("{name:?} in the tuning file is ignored: this release knows no such kind of link"));
                continue;
            };
            let section = section.as_table().ok_or_else(|| format!("{name} must be a section, as in [{name}]"))?;
            for (key, value) in section.iter().filter(|(key, _)| *key != "source") {
                let Some(field) = FIELDS.iter().find(|field| field.name.eq_ignore_ascii_case(key)) else {
                    notice(format_args!("{key:?} in the tuning file is ignored: this release knows no such figure"));
                    continue;
                };
                if let Some(other) = spellings.insert((path, field.name), format!("{name}.{key}")) {
                    notice(format_args!("{other} in the tuning file is ignored: {name}.{key} is the same figure"));
                }
                let number = value.as_float().or(value.as_integer().map(|whole| whole as f64));
                *(field.place)(&mut links[path]) =
                    number.filter(|number| field.range.contains(number)).ok_or_else(|| {
                        format!("{name}.{key} must be a number from {} to {}", field.range.start(), field.range.end())
                    })?;
            }
        }
        Ok(links)
    }

    /// Replaces one link's section.
    pub(crate) fn set(&mut self, path: Path, figures: Figures, source: &str) {
        let fields = path.fields().map(|field| (field.name.to_owned(), field.of(figures).into()));
        let section: Table = fields.chain([("source".into(), source.into())]).collect();
        self.0.retain(|name, _| !name.eq_ignore_ascii_case(path.name()));
        self.0.insert(path.name().into(), section.into());
    }

    pub(crate) fn text(&self) -> String {
        format!("{HEADING}\n{}", self.0)
    }
}
