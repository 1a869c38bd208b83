// SPDX-License-Identifier: Apache-2.0
//! The `Config` that NCCL's variables and an `ncclConfig_t` come to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use quoit::Config;
use quoit::tools::{PerProcess, Setup, notice, with_untyped_bytes};

use crate::abi::Status;
use crate::failure::{Failure, Result};
use crate::options::Options;
use crate::variables::rules::{self, RULES};
use crate::variables::{OWN, Variables, is_read};
use crate::{lock, log};

/// quoit's own variables win over NCCL's, and those over `options`. Only a bad one of quoit's is an error.
pub(crate) fn from(variables: &Variables, options: Options) -> Result<Config> {
    log::show_version();
    variables.log_level().map_err(|why| Failure::new(Status::InvalidArgument, why))?;
    // No rule makes this setting. Coming first, it also finds any bad variable of quoit's in the environment.
    let timeout = variables.get("QUOIT_TIMEOUT").unwrap_or("off");
    let mut config =
        with_untyped_bytes(Config::default()).capture_environment().or_variable("QUOIT_TIMEOUT", timeout)?;
    for (name, text) in &variables.values {
        if OWN.contains(&name.as_str()) {
            continue;
        } else if Setup::VARIABLES.contains(&name.as_str()) {
            config = config.or_variable(name, text)?;
        } else if name.starts_with("NCCL_") && !is_read(name) {
            inform(format!("{name}={text} is ignored: quoit has no such setting"));
        }
    }
    let mut makers: BTreeMap<_, _> = variables.values.keys().map(|name| (name.as_str(), name.as_str())).collect();
    for (name, setting, translate) in RULES {
        let Some(text) = variables.get(name) else { continue };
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
            Err(why) => notice(format_args!("{name}={text} is ignored: {why}")),
        }
    }
    if let Some(Ok(Some(blocks))) = options.max_ctas.map(|most| rules::blocks(&most.to_string())) {
        config = config.or_variable("QUOIT_MAX_BLOCKS", &blocks)?;
    }
    // NCCL has no heartbeats, so its callers hold ranks in debuggers for as long as they like.
    config = config.or_variable("QUOIT_ALLOW_PAUSES", "on")?;
    Ok(config.or_variable("QUOIT_ORDER_GRAPHS", &options.mixes_graphs.to_string())?)
}

fn inform(line: String) {
    if tracing::enabled!(tracing::Level::INFO) && is_first_time(&line) {
        tracing::info!("{line}");
    }
}

/// The variables are read for each communicator, and a program may make hundreds.
fn is_first_time(line: &str) -> bool {
    static SAID: PerProcess<Mutex<BTreeSet<String>>> = PerProcess::new();
    lock(&SAID).insert(line.into())
}
