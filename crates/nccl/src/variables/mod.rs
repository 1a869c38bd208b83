// SPDX-License-Identifier: Apache-2.0
//! NCCL's variables, from the environment and its files, and the `Config` that they come to.

mod algorithms;
mod file;
mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use quoit::Config;
use rules::RULES;

use crate::abi::Status;
use crate::failure::{Failure, Result};
use crate::options::Options;
use crate::{lock, log};

/// Those that this library reads for itself.
const OWN: [&str; 5] = ["QUOIT_LOG", "NCCL_DEBUG", "NCCL_DEBUG_FILE", "NCCL_CONF_FILE", "NCCL_COMM_BLOCKING"];

#[derive(Default)]
pub(crate) struct Variables {
    /// `NCCL_*` and `QUOIT_*`. None is empty.
    values: BTreeMap<String, String>,
    /// They wait here, since the log itself depends on the variables.
    complaints: Vec<String>,
}

impl Variables {
    /// The environment wins over the user's file, and that over the machine's.
    pub(crate) fn read() -> Variables {
        let mut variables = Variables::default();
        env::vars_os().for_each(|(name, value)| variables.offer(&name.to_string_lossy(), &value.to_string_lossy()));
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
        let (text, path) = (file::read(path), path.display());
        match text {
            Err(error) if error.kind() == ErrorKind::NotFound && !is_expected => {}
            Err(error) => self.complaints.push(format!("{path} is ignored: {error}")),
            Ok(text) => file::parse(&text).for_each(|line| match line {
                Ok((name, value)) => self.offer(&name, &value),
                Err(number) => {
                    self.complaints.push(format!("line {number} of {path} is ignored: it is not NAME=VALUE"))
                }
            }),
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    pub(crate) fn switch(&self, name: &str) -> Option<bool> {
        let text = self.get(name)?;
        rules::is_on(text).inspect_err(|why| warn(format!("{name}={text} is ignored: {why}"))).ok()
    }

    /// Whether ranks are to meet at an address, and not where an id says.
    pub(crate) fn has_address(&self) -> bool {
        self.get("NCCL_COMM_ID").is_some_and(|text| Config::default().or_variable("QUOIT_ADDRESS", text).is_ok())
    }

    /// quoit's own variables win over NCCL's, and those over `options`. Only a bad one of quoit's is an error.
    pub(crate) fn config(&self, options: Options) -> Result<Config> {
        log::show_version();
        log::own_level(self).map_err(|why| Failure::new(Status::InvalidArgument, why))?;
        self.complaints.iter().cloned().for_each(warn);
        // No rule makes this setting. Coming first, it also finds any bad variable of quoit's in the environment.
        let mut config = Config::default().or_variable("QUOIT_TIMEOUT", self.get("QUOIT_TIMEOUT").unwrap_or("off"))?;
        for (name, text) in &self.values {
            if OWN.contains(&name.as_str()) {
                continue;
            } else if name.starts_with("QUOIT_") {
                match config.or_variable(name, text) {
                    Ok(with_it) => config = with_it,
                    Err(error @ quoit::Error::InvalidSetting { .. }) => return Err(error.into()),
                    Err(_) => warn(format!("{name} is not one of quoit's settings")),
                }
            } else if RULES.iter().all(|rule| rule.0 != name) {
                inform(format!("{name}={text} is ignored: quoit has no such setting"));
            }
        }
        let mut makers: BTreeMap<_, _> = self.values.keys().map(|name| (name.as_str(), name.as_str())).collect();
        for (name, setting, translate) in RULES {
            let Some(text) = self.get(name) else { continue };
            let apply = |value: String| match config.or_variable(setting, &value) {
                Ok(with_it) => Ok((with_it, value)),
                Err(error) => Err(error.to_string()),
            };
            match translate(text).map_err(String::from).and_then(|value| value.map(apply).transpose()) {
                Ok(Some(_)) if makers.contains_key(setting) => {
                    inform(format!("{name}={text} yields to {}", makers[setting]))
                }
                Ok(Some((with_it, value))) => {
                    inform(format!("{name}={text} is taken as {setting}={value}"));
                    makers.insert(setting, name);
                    config = with_it;
                }
                Ok(None) => {}
                Err(why) => warn(format!("{name}={text} is ignored: {why}")),
            }
        }
        if let Some(Ok(Some(blocks))) = options.max_ctas.map(|most| rules::blocks(&most.to_string())) {
            config = config.or_variable("QUOIT_MAX_BLOCKS", &blocks)?;
        }
        Ok(config.or_variable("QUOIT_ORDER_GRAPHS", &options.mixes_graphs.to_string())?)
    }
}

fn warn(line: String) {
    if tracing::enabled!(tracing::Level::WARN) && is_news(&line) {
        tracing::warn!("{line}");
    }
}

fn inform(line: String) {
    if tracing::enabled!(tracing::Level::INFO) && is_news(&line) {
        tracing::info!("{line}");
    }
}

/// The variables are read for each communicator, and a program may make hundreds.
fn is_news(line: &str) -> bool {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    lock(&SAID).insert(line.into())
}
