// SPDX-License-Identifier: Apache-2.0
//! What a user must see even if the log has no reader.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io;
use std::os::fd::AsFd;
use std::sync::Mutex;

use quoit_transport::fork::PerProcess;
use rustix::io::retry_on_intr;

use crate::lock;

/// A notice may quote a file that holds anything.
const MOST_CHARACTERS: usize = 1000;

/// Says that something which the user asked for is not being done. It says each thing once, as the settings are read for each communicator, and a program may make hundreds.
pub fn notice(text: impl Display) {
    static SAID: PerProcess<Mutex<BTreeSet<String>>> = PerProcess::new();
    let printable = |character: char| if character.is_control() { char::REPLACEMENT_CHARACTER } else { character };
    let text: String = text.to_string().chars().take(MOST_CHARACTERS).map(printable).collect();
    let line = format!("quoit: {text}\n");
    let is_news = lock(&SAID).insert(text);
    if is_news {
        // There is nobody to tell if this fails.
        let _ = write_all(io::stderr(), &mut line.as_bytes());
    }
}

/// For an error that no caller may ever be given. The line goes in one piece, as other ranks may be writing theirs.
pub(crate) fn print_error(rank: usize, error: &impl Display) {
    // There is nobody to tell if this fails.
    let _ = write_all(io::stderr(), &mut format!("quoit: rank {rank}: {error}\n").as_bytes());
}

/// Writes without the lock that `std` has for each standard stream, which a forked child may have inherited held. After
/// an error `bytes` is what is left.
pub fn write_all(file: impl AsFd, bytes: &mut &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match retry_on_intr(|| rustix::io::write(&file, bytes))? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            count => *bytes = &bytes[count..],
        }
    }
    Ok(())
}
