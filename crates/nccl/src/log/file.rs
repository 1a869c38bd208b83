// SPDX-License-Identifier: Apache-2.0
//! The file that `NCCL_DEBUG_FILE` names. It may be a pipe, whose reader must not hold up the job.

use std::fs::File;

use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use quoit::tools::{LineWriter, notice, parse_file};

use rustix::fs::OFlags;

pub(super) struct LogFile {
    file: File,
    path: PathBuf,
    writer: LineWriter,
}

impl LogFile {
    /// Returns none for a word such as `off`. An error is the reason.
    pub(super) fn open(name: &str) -> Result<Option<LogFile>, String> {
        let Some(path) = parse_file(name)? else { return Ok(None) };
        // Ranks may have been given one file.
        let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32;
        let file = File::options().create(true).append(true).custom_flags(flags).open(&path);
        let file = file.map_err(|error| format!("cannot open {}: {error}", path.display()))?;
        Ok(Some(LogFile { file, path, writer: LineWriter::new() }))
    }

    pub(super) fn write(&mut self, line: &str) {
        if let Err(error) = self.writer.write(&self.file, line) {
            notice(format_args!("the log is losing lines, as {} cannot be written to: {error}", self.path.display()));
        }
    }
}
