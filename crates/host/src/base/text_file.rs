// SPDX-License-Identifier: Apache-2.0
//! Reading a file that a user names, which may be anything.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;

/// How long a pipe's writer has to open it.
const WRITER_TIMEOUT: Duration = Duration::from_secs(2);

/// A file in UTF-8, or in UTF-16 with a byte-order mark.
pub struct TextFile {
    /// It has U+FFFD for what could not be decoded.
    pub text: String,
    is_damaged: bool,
}

impl TextFile {
    /// Never waits for another program, and so takes only a regular file or `/dev/null`.
    pub fn read(path: &Path, most_bytes: u64) -> io::Result<TextFile> {
        let kind = fs::metadata(path)?;
        let is_null = kind.file_type().is_char_device() && kind.rdev() == rustix::fs::makedev(1, 3);
        if !kind.is_file() && !is_null {
            return Err(io::Error::other("it is not a regular file"));
        }
        TextFile::finish(open(path)?, Vec::new(), most_bytes)
    }

    /// For a command's input, which may also be a terminal, or a pipe that has a writer.
    pub fn read_or_receive(path: &Path, most_bytes: u64) -> io::Result<TextFile> {
        let (file, mut bytes, began) = (open(path)?, Vec::new(), Instant::now());
        while file.metadata()?.file_type().is_fifo() {
            // With no writer it is at its end, and with a silent one it would block.
            match (&file).take(1).read_to_end(&mut bytes) {
                Ok(0) if began.elapsed() < WRITER_TIMEOUT => thread::sleep(Duration::from_millis(10)),
                Ok(0) => return Err(io::Error::other("it is not a regular file, but a pipe that nothing writes to")),
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                _ => break,
            }
        }
        rustix::io::ioctl_fionbio(&file, false)?;
        TextFile::finish(file, bytes, most_bytes)
    }

    /// The text, if all of it could be decoded.
    pub fn whole(self) -> io::Result<String> {
        if self.is_damaged { Err(io::Error::other("it is not UTF-8 text")) } else { Ok(self.text) }
    }

    fn finish(file: File, mut bytes: Vec<u8>, most_bytes: u64) -> io::Result<TextFile> {
        // A length spares the reading, but not every file has one.
        let length = file.metadata()?.len();
        if length <= most_bytes {
            file.take(most_bytes + 1).read_to_end(&mut bytes)?;
        }
        if length.max(bytes.len() as u64) > most_bytes {
            let (shift, unit) = if most_bytes < 1 << 20 { (10, "KiB") } else { (20, "MiB") };
            return Err(io::Error::other(format!("it is over {} {unit}", most_bytes >> shift)));
        }
        let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
        Ok(TextFile { text: text.into_owned(), is_damaged })
    }
}

/// Opening a pipe would otherwise wait for its other end.
fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32).open(path)
}
