// SPDX-License-Identifier: Apache-2.0
//! The `Config` that NCCL's variables and an `ncclConfig_t` come to.

use std::collections::BTreeSet;
use std::sync::Mutex;

use quoit::Config;
use quoit::tools::nccl::{self, Effect, Variables};
use quoit::tools::{PerProcess, Setup, notice, with_untyped_bytes};

use crate::abi::Status;
use crate::failure::{Failure, Result};
use crate::options::Options;
use crate::{lock, log};

/// quoit's own variables win over NCCL's, and those over `options`. Only a bad one of quoit's is an error.
pub(crate) fn from(variables: &Variables, options: Options) -> Result<Config> {
    log::show_version();
    variables.log_level().map_err(|why| Failure::new(Status::InvalidArgument, why))?;
    // No rule makes this setting. Coming first, it also finds any bad variable of quoit's in the environment.
    let timeout = variables.get("QUOIT_TIMEOUT").unwrap_or("off");
    let mut config =
        with_untyped_bytes(Config::default()).capture_environment().or_variable("QUOIT_TIMEOUT", timeout)?;
    for (name, text) in variables.values.iter().filter(|(name, _)| Setup::VARIABLES.contains(&name.as_str())) {
        config = config.or_variable(name, text)?;
    }
    config = variables.apply(config, |name, text, effect| match effect {
        Effect::Refused(_) => notice(effect.describe(name, text)),
        _ => inform(effect.describe(name, text)),
    });
    if let Some(Ok(Some(blocks))) = options.max_ctas.map(|most| nccl::blocks(&most.to_string())) {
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
