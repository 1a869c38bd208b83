// SPDX-License-Identifier: Apache-2.0
//! Starts this program again as a child that talks in lines, over a socket on its standard input.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{self, Command, ExitStatus};
use std::time::Duration;

use rustix::fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create};

use super::network::Network;

/// A command that runs this program, on a `host` of `network` if there is one.
pub fn this_program(network: Option<&Network>, host: char) -> Command {
    // The file at this program's path may have been rebuilt since it began.
    let program = format!("/proc/{}/exe", process::id());
    network.map_or(Command::new(&program), |network| network.on(host, &program))
}

/// What children print. Unlike a pipe, it never blocks them.
pub struct Output(File);

impl Output {
    pub fn new() -> io::Result<Output> {
        let file = File::from(memfd_create("output", MemfdFlags::CLOEXEC)?);
        fcntl_setfl(&file, OFlags::APPEND)?;
        Ok(Output(file))
    }

    /// What has been printed since the last call.
    pub fn take(&mut self) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.0.rewind()?;
        self.0.read_to_end(&mut bytes)?;
        self.0.set_len(0)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// It is killed when this is dropped.
pub struct Child {
    pub process: process::Child,
    socket: BufReader<UnixStream>,
}

impl Child {
    pub fn start(mut command: Command, output: &Output) -> io::Result<Child> {
        let (socket, theirs) = UnixStream::pair()?;
        command.stdin(OwnedFd::from(theirs)).stdout(output.0.try_clone()?).stderr(output.0.try_clone()?);
        Ok(Child { process: command.spawn()?, socket: BufReader::new(socket) })
    }

    /// For writing to it.
    pub fn socket(&self) -> &UnixStream {
        self.socket.get_ref()
    }

    /// Its next line, or `None` if it has ended. It fails with `WouldBlock` after `timeout`, which must not be zero.
    pub fn read_line(&mut self, timeout: Duration) -> io::Result<Option<String>> {
        self.socket().set_read_timeout(Some(timeout))?;
        let mut text = String::new();
        match self.socket.read_line(&mut text) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(error),
            _ => Ok(text.strip_suffix('\n').map(String::from)),
        }
    }

    /// If it has ended already, returns how.
    pub fn kill(&mut self) -> io::Result<ExitStatus> {
        self.process.kill()?;
        self.process.wait()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Nothing is left to do about a process that cannot be killed.
        let _ = self.kill();
    }
}
