// SPDX-License-Identifier: Apache-2.0
//! NCCL's variables, from the environment and its files. libnccl goes by them, and so does `quoit doctor`.

mod algorithms;
mod effects;
mod file;
mod rules;

use std::collections::BTreeMap;
use std::env;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use tracing::level_filters::LevelFilter;

use crate::Config;
use crate::base::stderr::notice;
pub use effects::Effect;
pub use rules::{blocks, integer};

/// Those that libnccl reads for itself.
const OWN: [&str; 5] = ["QUOIT_LOG", "NCCL_DEBUG", "NCCL_DEBUG_FILE", "NCCL_CONF_FILE", "NCCL_COMM_BLOCKING"];

/// A file that is something else could have half a million bad lines.
const MOST_COMPLAINTS: usize = 20;

#[derive(Default)]
pub struct Variables {
    /// `NCCL_*` and `QUOIT_*`. None is empty.
    pub values: BTreeMap<String, String>,
    /// A sentence for each name, line or file that has been ignored.
    pub complaints: Vec<String>,
}

impl Variables {
    /// Says its complaints on stderr.
    pub fn read() -> Variables {
        let variables = Variables::read_quietly();
        variables.complaints.iter().for_each(notice);
        variables
    }

    /// The environment wins over the user's file, and that over the machine's.
    pub fn read_quietly() -> Variables {
        let mut variables = Variables::default();
        for (name, value) in env::vars_os() {
            let name = name.to_string_lossy();
            if let Some(meant) = misspelling_of(&name) {
                variables.complaints.push(format!("{name} is ignored: did you mean {meant}?"));
            }
            variables.offer(&name, &value.to_string_lossy());
        }
        let named = variables.get("NCCL_CONF_FILE").map(PathBuf::from);
        if let Some(path) = named.clone().or_else(|| Some(env::home_dir()?.join(".nccl.conf"))) {
            variables.read_file(&path, named.is_some());
        }
        variables.read_file(Path::new("/etc/nccl.conf"), false);
        variables
    }

    fn offer(&mut self, name: &str, value: &str) {
        if (name.starts_with("NCCL_") || name.starts_with("QUOIT_")) && !value.trim().is_empty() {
            self.values.entry(name.into()).or_insert_with(|| value.trim().into());
        }
    }

    fn read_file(&mut self, path: &Path, is_expected: bool) {
        let lines = file::read(path);
        let path = path.display();
        let lines = match lines {
            Ok(lines) => lines,
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) && !is_expected => {
                return;
            }
            Err(error) => return self.complaints.push(format!("{path} is ignored: {error}")),
        };
        let (mut complaints, mut unknown) = (Vec::new(), Vec::new());
        for (number, line) in lines {
            match line {
                Err(why) => complaints.push((number, why)),
                Ok((name, _)) if name == "NCCL_CONF_FILE" => {
                    complaints.push((number, "no file can name another".into()))
                }
                Ok((name, value)) => {
                    self.offer(&name, &value);
                    if !is_read(&name) {
                        unknown.push(name);
                    }
                }
            }
        }
        for (number, why) in complaints.iter().take(MOST_COMPLAINTS) {
            self.complaints.push(format!("line {number} of {path} is ignored: {why}"));
        }
        if complaints.len() > MOST_COMPLAINTS {
            self.complaints.push(format!("{} more lines of {path} are ignored", complaints.len() - MOST_COMPLAINTS));
        }
        // A machine's file often has many that only NCCL needs, so they share a line.
        if !unknown.is_empty() {
            self.complaints
                .push(format!("{path} has settings that quoit does not, which are ignored: {}", unknown.join(", ")));
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    pub fn switch(&self, name: &str) -> Option<bool> {
        let text = self.get(name)?;
        let is_on = rules::is_on(text);
        if let Err(why) = is_on {
            notice(format_args!("{name}={text} is ignored: {why}"));
        }
        is_on.ok()
    }

    /// Whether ranks are to meet at an address, and not where an id says.
    pub fn has_address(&self) -> bool {
        self.get("NCCL_COMM_ID").is_some_and(|text| Config::default().or_variable("QUOIT_ADDRESS", text).is_ok())
    }

    /// What `QUOIT_LOG` asks for, which wins over `NCCL_DEBUG`.
    pub fn log_level(&self) -> Result<Option<LevelFilter>, String> {
        let parse = |text: &str| match text.to_lowercase().as_str() {
            "warning" => Ok(LevelFilter::WARN),
            "none" => Ok(LevelFilter::OFF),
            name => name
                .parse()
                .map_err(|_| format!("QUOIT_LOG: {text:?} is not one of off, error, warn, info, debug, trace")),
        };
        self.get("QUOIT_LOG").map(parse).transpose()
    }
}

/// The names that libnccl reads, besides quoit's settings.
pub fn names() -> impl Iterator<Item = &'static str> {
    OWN.into_iter().chain(rules::names())
}

fn is_read(name: &str) -> bool {
    names().any(|known| known == name) || Config::VARIABLES.contains(&name)
}

/// NCCL has hundreds of variables that mean nothing here, so only one slip from a known name counts.
fn misspelling_of(name: &str) -> Option<&'static str> {
    let is_near = |known: &&str| {
        known.len().abs_diff(name.len()) <= 1 && strsim::osa_distance(known, &name.to_ascii_uppercase()) <= 1
    };
    names().filter(|known| known.starts_with("NCCL_")).find(is_near).filter(|_| !is_read(name))
}
