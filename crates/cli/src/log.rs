// SPDX-License-Identifier: Apache-2.0
//! The library's events, written to stderr at the level that `QUOIT_LOG` names.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, io};

use anyhow::{Result, anyhow};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::writer::MakeWriterExt;

/// Relaxed: it stands alone.
static IS_MUTED: AtomicBool = AtomicBool::new(false);

/// For faults that the command is about to cause on purpose. It does nothing if `QUOIT_LOG` is set.
pub(crate) fn mute() {
    IS_MUTED.store(env::var_os("QUOIT_LOG").is_none(), Relaxed);
}

pub(crate) fn start() -> Result<()> {
    let text = env::var_os("QUOIT_LOG").unwrap_or_default();
    let level = match text.to_string_lossy().trim().to_lowercase().as_str() {
        "" | "warning" => LevelFilter::WARN,
        "none" => LevelFilter::OFF,
        name => name
            .parse()
            .map_err(|_| anyhow!("QUOIT_LOG: {text:?} is not one of off, error, warn, info, debug, trace"))?,
    };
    let writer = io::stderr.with_filter(|_| !IS_MUTED.load(Relaxed));
    // A report of a closed stderr would panic.
    let log = tracing_subscriber::fmt().with_max_level(level).with_writer(writer).log_internal_errors(false);
    log.with_target(false).try_init().map_err(|error| anyhow!(error))
}
