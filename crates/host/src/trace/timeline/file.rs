// SPDX-License-Identifier: Apache-2.0
//! A trace file, to which any number of threads and processes add.
//!
//! It is a JSON array with an event on each line. A writer takes the file's lock, and puts its lines and a new closing
//! bracket over the old one. So between writes the file is whole, however its writers end.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, OFlags, flock};

use crate::base::stderr::notice;

/// The first line, with the format's version.
pub(super) const HEAD: &str = "[{\"ph\":\"M\",\"name\":\"quoit_trace\",\"pid\":0,\"tid\":0,\"args\":{\"version\":1}}\n";
pub(super) const TAIL: &str = "]\n";
/// How long another's hold on the lock is waited out. It may be a process that has been stopped.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
/// How far back the last whole event is looked for. A writer that is killed leaves less than a line after it.
const MOST_SEARCHED: u64 = 16 << 20;

pub(super) struct TraceFile {
    pub(super) path: PathBuf,
}

pub(super) fn machine() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

impl TraceFile {
    /// Makes the file unless it is there, and refuses one that is no trace. In `pattern`, `%h` is the machine's name,
    /// `%p` the process's id and `%%` a percent sign.
    pub(super) fn open(pattern: &Path) -> Result<TraceFile, String> {
        let (mut path, mut rest) = (Vec::new(), pattern.as_os_str().as_bytes());
        while let [first, after @ ..] = rest {
            let expansion = match (first, after.first()) {
                (b'%', Some(b'h')) => Some(machine()),
                (b'%', Some(b'p')) => Some(std::process::id().to_string()),
                (b'%', Some(b'%')) => Some("%".into()),
                _ => None,
            };
            rest = &after[usize::from(expansion.is_some())..];
            path.extend(expansion.map_or(vec![*first], String::into_bytes));
        }
        let path = PathBuf::from(OsString::from_vec(path));
        // The program may change its directory later.
        let opened =
            std::path::absolute(&path).and_then(|path| end_of_events(&open(&path)?).map(|_| TraceFile { path }));
        opened.map_err(|error| format!("cannot write to {}: {error}", path.display()))
    }

    /// Adds `lines`, each of which begins with a comma. If the file cannot be locked they go to one beside it, and so
    /// does all that follows.
    pub(super) fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        let mut file = open(&self.path)?;
        if let Err(error) = lock(&file) {
            let own = crate::base::name::random_name().map_err(io::Error::other)? as u32;
            let shared = self.path.clone();
            self.path.as_mut_os_string().push(format!(".{own:08x}"));
            let (shared, own) = (shared.display(), self.path.display());
            notice(format_args!("cannot lock {shared}, so the trace goes on in {own}: {error}"));
            file = open(&self.path)?;
        }
        let written = write(&file, lines);
        // Closing is not enough if a child has been forked meanwhile. It fails only where there was no lock.
        let _ = flock(&file, FlockOperation::Unlock);
        written
    }
}

/// It is opened for each write, which lets a network file system show what other machines have added.
fn open(path: &Path) -> io::Result<File> {
    // A pipe would otherwise wait for its other end.
    let flags = OFlags::NONBLOCK.bits() as i32;
    let file = File::options().read(true).write(true).create(true).truncate(false).custom_flags(flags).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut head = [0; HEAD.len()];
    let length = file.read_at(&mut head, 0)?;
    if !HEAD.as_bytes().starts_with(&head[..length]) {
        return Err(io::Error::other("it holds something other than a trace of this version"));
    }
    Ok(file)
}

fn lock(file: &File) -> io::Result<()> {
    let (mut length, mut grew_at) = (0, Instant::now());
    loop {
        match flock(file, FlockOperation::NonBlockingLockExclusive).map_err(io::Error::from) {
            Err(error) if error.kind() == ErrorKind::WouldBlock && grew_at.elapsed() < LOCK_TIMEOUT => {}
            outcome => return outcome,
        }
        // A file that grows is only busy.
        let latest = file.metadata()?.len();
        if latest != length {
            (length, grew_at) = (latest, Instant::now());
        }
        thread::sleep(Duration::from_millis(1));
    }
}

fn write(file: &File, lines: &[u8]) -> io::Result<()> {
    let (length, end) = (file.metadata()?.len(), end_of_events(file)?);
    let text = [if end == 0 { HEAD.as_bytes() } else { &[] }, lines, TAIL.as_bytes()].concat();
    if length > end + TAIL.len() as u64 {
        file.set_len(end)?;
    }
    file.write_all_at(&text, end).inspect_err(|_| {
        // The disk may be full. The old bracket had room, and the first error is the one to report.
        let _ =
            file.set_len(end).and_then(|()| if end == 0 { Ok(()) } else { file.write_all_at(TAIL.as_bytes(), end) });
    })
}

/// Where the last whole event ends. A writer that was killed may have left half a line, and no bracket.
fn end_of_events(file: &File) -> io::Result<u64> {
    let length = file.metadata()?.len();
    let (mut end, mut buffer) = (length, [0; 4096]);
    while end > 1 {
        if length - end >= MOST_SEARCHED {
            return Err(io::Error::other(format!("its last {} MiB hold no whole event", MOST_SEARCHED >> 20)));
        }
        let start = end.saturating_sub(buffer.len() as u64);
        // It may be short for a reader that has no lock.
        let count = file.read_at(&mut buffer[..(end - start) as usize], start)?;
        let bytes = &buffer[..count];
        match bytes.windows(2).rposition(|pair| pair == b"}\n") {
            Some(at) => return Ok(start + at as u64 + 2),
            None => end = start + 1,
        }
    }
    Ok(0)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn numbers(path: &Path) -> Vec<u64> {
        let events: Vec<serde_json::Value> = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        events[1..].iter().map(|event| event["n"].as_u64().unwrap()).collect()
    }

    fn add(file: &mut TraceFile, number: u64) {
        file.append(format!(",{{\"n\":{number}}}\n").as_bytes()).unwrap();
    }

    #[test]
    fn writers_that_share_a_file_lose_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("trace.json");
        thread::scope(|scope| {
            for writer in 0..8 {
                let path = &path;
                scope.spawn(move || {
                    let mut file = TraceFile::open(path).unwrap();
                    (0..50).for_each(|index| add(&mut file, 50 * writer + index));
                });
            }
        });
        let mut numbers = numbers(&path);
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq(0..400));
    }

    #[test]
    fn the_next_writer_mends_a_file_that_was_cut_off_anywhere() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("trace.json");
        let whole = format!("{HEAD},{{\"n\":1,\"text\":\"{}\"}}\n{TAIL}", "x".repeat(9000));
        for length in (0..100).chain(4150..4200).chain(whole.len() - 6..=whole.len()) {
            fs::write(&path, &whole[..length]).unwrap();
            add(&mut TraceFile::open(&path).unwrap(), 2);
            assert_eq!(numbers(&path), [1, 2][usize::from(length < whole.len() - TAIL.len())..], "{length}");
        }
    }

    #[test]
    fn a_lock_that_is_never_let_go_sends_events_to_a_file_beside() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("trace.json");
        let mut file = TraceFile::open(&path).unwrap();
        add(&mut file, 1);
        let holder = File::open(&path).unwrap();
        flock(&holder, FlockOperation::LockExclusive).unwrap();
        (2..4).for_each(|number| add(&mut file, number));
        assert_eq!((numbers(&path), numbers(&file.path)), (vec![1], vec![2, 3]));
    }

    #[test]
    fn only_a_trace_is_written_to() {
        let folder = tempfile::tempdir().unwrap();
        let [notes, pipe] = ["notes.json", "pipe"].map(|name| folder.path().join(name));
        fs::write(&notes, "[1]").unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
        let refusal = |path: &Path| TraceFile::open(path).err().unwrap();
        assert!(refusal(&notes).ends_with("something other than a trace of this version"));
        assert!(refusal(&pipe).ends_with("not a regular file"));
        assert!(refusal(&folder.path().join("none/trace.json")).contains("none/trace.json: No such file"));
        assert_eq!(fs::read(&notes).unwrap(), b"[1]");
    }

    #[test]
    fn a_name_may_have_the_machine_and_the_process() {
        let folder = tempfile::tempdir().unwrap();
        let file = TraceFile::open(&folder.path().join("%h é.%p.%%p.%x%")).unwrap();
        assert_eq!(file.path, folder.path().join(format!("{} é.{}.%p.%x%", machine(), std::process::id())));
    }
}
