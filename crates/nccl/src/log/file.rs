// SPDX-License-Identifier: Apache-2.0
//! The file that `NCCL_DEBUG_FILE` names. It may be a pipe, whose reader must not hold up the job.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use quoit::tools::{notice, parse_file, write_all};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::io::retry_on_intr;

/// How long a full pipe's reader has to make room.
const WRITE_TIMEOUT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

pub(super) struct LogFile {
    file: File,
    path: PathBuf,
    /// Whether the last line was lost. No other is then waited for.
    is_failing: bool,
}

impl LogFile {
    /// Returns none for a word such as `off`. An error is the reason.
    pub(super) fn open(name: &str) -> Result<Option<LogFile>, String> {
        let Some(path) = parse_file(name)? else { return Ok(None) };
        // Ranks may have been given one file.
        let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32;
        let file = File::options().create(true).append(true).custom_flags(flags).open(&path);
        let file = file.map_err(|error| format!("cannot open {}: {error}", path.display()))?;
        Ok(Some(LogFile { file, path, is_failing: false }))
    }

    pub(super) fn write(&mut self, line: &str) {
        let outcome = self.write_waiting(line.as_bytes());
        self.is_failing = outcome.is_err();
        if let Err(error) = outcome {
            notice(format_args!("the log is losing lines, as {} cannot be written to: {error}", self.path.display()));
        }
    }

    fn write_waiting(&self, mut bytes: &[u8]) -> io::Result<()> {
        loop {
            match write_all(&self.file, &mut bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            let await_room = || poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], Some(&WRITE_TIMEOUT));
            if self.is_failing || retry_on_intr(await_room)? == 0 {
                return Err(io::Error::other("its reader does not keep up"));
            }
        }
    }
}
