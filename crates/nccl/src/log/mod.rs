// SPDX-License-Identifier: Apache-2.0
//! quoit's events, written where and when `QUOIT_LOG`, `NCCL_DEBUG` and `NCCL_DEBUG_FILE` say.

mod file;

use std::fmt::{self, Write as _};
use std::io;
use std::sync::{Mutex, Once, OnceLock};

use file::LogFile;
use quoit::tools::nccl::Variables;
use quoit::tools::{LineWriter, PerProcess, notice};
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::lock;

#[derive(Default)]
struct Sink {
    /// None if not even the version is to be shown.
    level: Option<LevelFilter>,
    /// None for stdout.
    file: Option<LogFile>,
}

static SINK: PerProcess<Mutex<Sink>> = PerProcess::new();

/// It is put off until there may be something to say, as programs set the variables after asking for the version.
pub(crate) fn start() {
    static INSTALLED: Once = Once::new();
    static CONFIGURED: PerProcess<OnceLock<()>> = PerProcess::new();
    // This library has a `tracing` of its own, so there is no other.
    INSTALLED.call_once(|| _ = tracing::subscriber::set_global_default(Log));
    CONFIGURED.get_or_init(configure);
}

/// Reads the variables again.
pub(crate) fn restart() {
    start();
    configure();
}

fn configure() {
    let variables = Variables::read();
    let name = variables.get("NCCL_DEBUG").unwrap_or("NONE");
    let (level, is_known) = match name.to_ascii_uppercase().as_str() {
        "NONE" => (None, true),
        "VERSION" => (Some(LevelFilter::OFF), true),
        "WARN" => (Some(LevelFilter::WARN), true),
        "INFO" | "ABORT" => (Some(LevelFilter::DEBUG), true),
        "TRACE" => (Some(LevelFilter::TRACE), true),
        _ => (Some(LevelFilter::WARN), false),
    };
    // A bad one of quoit's is an error where a communicator is configured.
    let own = variables.log_level().unwrap_or_default();
    let (level, is_known) = own.map_or((level, is_known), |own| ((own != LevelFilter::OFF).then_some(own), true));
    let path = level.and(variables.get("NCCL_DEBUG_FILE")).map(expand);
    let opened = path.map_or(Ok(None), |path| LogFile::open(&path));
    let file = opened.unwrap_or_else(|why| {
        notice(format_args!("NCCL_DEBUG_FILE is ignored: {why}"));
        None
    });
    *lock(&SINK) = Sink { level, file };
    tracing::callsite::rebuild_interest_cache();
    if !is_known {
        notice(format_args!("NCCL_DEBUG={name} is taken for WARN: it is not one of NONE, VERSION, WARN, INFO, TRACE"));
    }
}

pub(crate) fn show_version() {
    static SHOWN: Once = Once::new();
    start();
    SHOWN.call_once(|| write_line(concat!("NCCL version 2.29.7+quoit", env!("CARGO_PKG_VERSION"), "\n")));
}

fn write_line(line: &str) {
    static STDOUT: LineWriter = LineWriter::new();
    match &mut *lock(&SINK) {
        Sink { level: None, .. } => {}
        Sink { file: Some(file), .. } => file.write(line),
        // A program may have closed it.
        Sink { file: None, .. } => _ = STDOUT.write(io::stdout(), line),
    }
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().split('.').next().unwrap_or_default().into()
}

fn expand(pattern: &str) -> String {
    let expand = |part: &str| part.replace("%p", &std::process::id().to_string()).replace("%h", &host_name());
    pattern.split("%%").map(expand).collect::<Vec<_>>().join("%")
}

struct Log;

impl Subscriber for Log {
    fn enabled(&self, metadata: &Metadata) -> bool {
        !metadata.is_span() && lock(&SINK).level.is_some_and(|level| *metadata.level() <= level)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        lock(&SINK).level.or(Some(LevelFilter::OFF))
    }

    fn event(&self, event: &Event) {
        let level = match *event.metadata().level() {
            Level::ERROR | Level::WARN => "WARN",
            Level::TRACE => "TRACE",
            _ => "INFO",
        };
        let mut line = format!("{}:{} NCCL {level} quoit:", host_name(), std::process::id());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            // Writing to a string cannot fail.
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        write_line(&(line + "\n"));
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
