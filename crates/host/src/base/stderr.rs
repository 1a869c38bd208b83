// SPDX-License-Identifier: Apache-2.0
//! What a user must see even if the log has no reader.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io;
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use quoit_transport::fork::PerProcess;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::pipe::PIPE_BUF;

use crate::lock;

/// A notice may quote a file that holds anything.
const MOST_CHARACTERS: usize = 1000;
/// How long a line waits for room.
const WRITE_SECONDS: i64 = 1;

static STDERR: LineWriter = LineWriter::new();

/// Says that something which the user asked for is not being done. It says each thing once, as the settings are read for each communicator, and a program may make hundreds.
pub fn notice(text: impl Display) {
    static SAID: PerProcess<Mutex<BTreeSet<String>>> = PerProcess::new();
    let printable = |character: char| if character.is_control() { char::REPLACEMENT_CHARACTER } else { character };
    let text: String = text.to_string().chars().take(MOST_CHARACTERS).map(printable).collect();
    let line = format!("quoit: {text}\n");
    let is_news = lock(&SAID).insert(text);
    if is_news {
        // There is nobody to tell if this fails.
        let _ = STDERR.write(io::stderr(), &line);
    }
}

/// A way for data that is slower than the machine seemed to promise.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SlowPath {
    Tcp,
    /// RDMA, but not by the best ports.
    OtherPorts,
    /// Within a machine, by host memory or the network.
    WithoutNvlink,
    /// By a link that may be NVLink, as if it were PCIe.
    UnknownLink,
}

/// Says why a communicator takes a slow `path`. Later ones that take it only log that, as their reasons differ in their ranks.
pub(crate) fn notice_slow_path(path: SlowPath, text: impl Display) {
    static SAID: PerProcess<Mutex<BTreeSet<SlowPath>>> = PerProcess::new();
    tracing::info!("{text}");
    let is_news = lock(&SAID).insert(path);
    if is_news {
        notice(text);
    }
}

/// For an error that no caller may ever be given. The line goes in one piece, as other ranks may be writing theirs.
pub(crate) fn print_error(rank: usize, error: &impl Display) {
    // There is nobody to tell if this fails.
    let _ = STDERR.write(io::stderr(), &format!("quoit: rank {rank}: {error}\n"));
}

/// Writes the lines of one log, and drops them if its reader has stopped reading.
#[derive(Default)]
pub struct LineWriter {
    /// Whether the last line found no room in time. No other is then waited for. Relaxed: it stands alone.
    is_full: AtomicBool,
}

impl LineWriter {
    /// For a log that has had room so far.
    pub const fn new() -> LineWriter {
        LineWriter { is_full: AtomicBool::new(false) }
    }

    /// It does without the lock that `std` has for each standard stream, which a forked child may have inherited held.
    pub fn write(&self, file: impl AsFd, line: &str) -> io::Result<()> {
        let mut bytes = line.as_bytes();
        while !bytes.is_empty() {
            let timeout = Timespec { tv_sec: if self.is_full.load(Relaxed) { 0 } else { WRITE_SECONDS }, tv_nsec: 0 };
            let is_full = retry_on_intr(|| poll(&mut [PollFd::new(&file, PollFlags::OUT)], Some(&timeout)))? == 0;
            self.is_full.store(is_full, Relaxed);
            if is_full {
                return Err(io::Error::other("its reader does not keep up"));
            }
            // A pipe that has room has it for this much.
            match rustix::io::write(&file, &bytes[..bytes.len().min(PIPE_BUF)]) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => bytes = &bytes[count..],
                Err(Errno::INTR | Errno::AGAIN) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}
