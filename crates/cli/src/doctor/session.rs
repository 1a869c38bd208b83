// SPDX-License-Identifier: Apache-2.0
//! One process's run: what it has found so far, and a watchdog that reports as much if a stage never ends. quoit's own
//! waits have deadlines, but a driver, a device or a file system can block for good.

use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use quoit::Launcher;

use super::findings::{Check, Finding, Report, Status};
use super::options::Options;
use super::output;
use crate::variable::variable;
use crate::{exit, files};

/// How many timeouts a rank waits to hear from the others, which is more than any test takes.
pub(super) const WAIT_TIMEOUTS: u32 = 5;
/// How many a stage may take that includes such a wait.
pub(super) const STAGE_TIMEOUTS: u32 = 2 * WAIT_TIMEOUTS;
/// A stage that takes longer says so.
const QUIET: Duration = Duration::from_secs(10);

pub(super) struct Session {
    pub(super) options: Options,
    launcher: Option<Launcher>,
    report: Mutex<Report>,
    stage: Mutex<Option<Stage>>,
    /// Set once the report is out.
    exit_status: OnceLock<u8>,
}

struct Stage {
    check: Check,
    what: String,
    began: Instant,
    limit: Duration,
    is_announced: bool,
}

impl Session {
    /// It lives as long as the process, since the watchdog also covers the exit handlers.
    pub(super) fn new(options: Options, launcher: Option<Launcher>) -> Result<&'static Session> {
        let session = Session {
            options,
            launcher,
            report: Mutex::default(),
            stage: Mutex::new(None),
            exit_status: OnceLock::new(),
        };
        let session: &Session = Box::leak(Box::new(session));
        let host = variable("QUOIT_HOST_ID").or_else(sysinfo::System::host_name).unwrap_or_else(|| "localhost".into());
        session.report().hosts.insert(session.rank(), host);
        thread::Builder::new().spawn(|| session.watch()).context("cannot start a thread")?;
        Ok(session)
    }

    pub(super) fn launcher(&self) -> Option<&Launcher> {
        self.launcher.as_ref()
    }

    pub(super) fn rank(&self) -> usize {
        self.launcher().map_or(0, Launcher::rank)
    }

    pub(super) fn size(&self) -> usize {
        self.launcher().map_or(1, Launcher::size)
    }

    pub(super) fn report(&self) -> MutexGuard<'_, Report> {
        self.report.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds a finding about this rank.
    pub(super) fn add(&self, finding: Finding) {
        self.report().findings.push(finding.about([self.rank()]));
    }

    pub(super) fn add_all(&self, findings: Vec<Finding>) {
        findings.into_iter().for_each(|finding| self.add(finding));
    }

    /// Notes something that should be the same on all ranks.
    pub(super) fn add_property(&self, name: &str, value: impl ToString) {
        self.report()
            .properties
            .entry(name.into())
            .or_default()
            .entry(value.to_string())
            .or_default()
            .push(self.rank());
    }

    /// Begins a stage, which may take so many `timeouts`.
    pub(super) fn begin(&self, check: Check, what: impl Into<String>, timeouts: u32) {
        let limit = self.options.timeout * timeouts;
        *self.current() = Some(Stage { check, what: what.into(), began: Instant::now(), limit, is_announced: false });
    }

    /// Prints the report, and returns the exit status. Ranks other than the first print only their errors.
    pub(super) fn publish(&self) -> u8 {
        // A reader may take its time.
        *self.current() = None;
        let status = *self.exit_status.get_or_init(|| self.print());
        self.begin(Check::Job, "exiting", 1);
        status
    }

    /// Ends with the status of the report that rank 0 has published.
    pub(super) fn defer(&self, status: u8) -> u8 {
        self.begin(Check::Job, "exiting", 1);
        *self.exit_status.get_or_init(|| status)
    }

    fn print(&self) -> u8 {
        let mut report = self.report().clone();
        report.tidy();
        if self.rank() > 0 {
            _ = io::stderr().write_all(output::errors(&report).as_bytes());
            // A launcher ends the job at the first failure, and rank 0 may be about to print.
            thread::sleep(Duration::from_secs(1));
            return 1;
        }
        let show = if self.options.json { output::json } else { output::text };
        if let Err(error) = files::print(&show(&report, self.launcher())) {
            exit::failure(&error);
            return 1;
        }
        u8::from(report.status() >= if self.options.strict { Status::Warning } else { Status::Error })
    }

    fn current(&self) -> MutexGuard<'_, Option<Stage>> {
        self.stage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn watch(&self) {
        loop {
            thread::sleep(Duration::from_millis(100));
            // While this is held, the main thread begins nothing else.
            let mut current = self.current();
            let Some(stage) = current.as_mut() else { continue };
            if stage.began.elapsed() > stage.limit {
                let finding = stage.check.error(format_args!("{} did not end within {:?}", stage.what, stage.limit));
                self.add(finding.advise("see `dmesg` for a device that is stuck, or raise --timeout"));
                let status = *self.exit_status.get_or_init(|| self.print());
                // SAFETY: it has no preconditions. Exit handlers could wait for what is stuck.
                unsafe { libc::_exit(status.into()) }
            } else if self.rank() == 0 && !stage.is_announced && stage.began.elapsed() > QUIET {
                stage.is_announced = true;
                _ = io::stderr().write_all(format!("still {}\n", stage.what).as_bytes());
            }
        }
    }
}
