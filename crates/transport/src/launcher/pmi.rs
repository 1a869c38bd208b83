// SPDX-License-Identifier: Apache-2.0
//! Version 1 of the PMI wire protocol, through which rank 0 publishes its addresses.

use std::io::{self, BufRead, BufReader, Read};
use std::net::IpAddr;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::{SendFlags, send};

use super::finalize;

const KEY: &str = "quoit-first-host";
/// As many as always fit in a value of 256 bytes.
const MAX_ADDRESSES: usize = 6;
const MAX_REPLY: u64 = 4096;

pub(super) fn first_host(socket: RawFd, rank: usize, own: &[IpAddr]) -> Result<Vec<String>, String> {
    let socket = duplicate(socket).map_err(|error| format!("PMI_FD is not an open socket: {error}"))?;
    let kept = socket.try_clone().map_err(|error| error.to_string())?;
    finalize::at_exit(move || {
        // This fails, and does no harm, if MPI has said it already.
        let _ = kept.set_read_timeout(Some(Duration::from_secs(5))).and_then(|()| request(&kept, "finalize"));
    })?;
    share_addresses(&socket, rank, own).map_err(|error| error.to_string())
}

fn duplicate(socket: RawFd) -> io::Result<UnixStream> {
    // SAFETY: the launcher opened this descriptor for the libraries of this process to share. If the
    // program has closed it, the one call made on it fails.
    let socket = UnixStream::from(unsafe { BorrowedFd::borrow_raw(socket) }.try_clone_to_owned()?);
    socket.peer_addr()?;
    Ok(socket)
}

pub(super) fn share_addresses(socket: &UnixStream, rank: usize, own: &[IpAddr]) -> io::Result<Vec<String>> {
    request(socket, "init pmi_version=1 pmi_subversion=1")?;
    let store = ask(socket, "get_my_kvsname", "kvsname")?;
    if rank == 0 {
        let addresses: Vec<_> = own.iter().take(MAX_ADDRESSES).map(IpAddr::to_string).collect();
        request(socket, &format!("put kvsname={store} key={KEY} value={}", addresses.join(",")))?;
    }
    request(socket, "barrier_in")?;
    let addresses = ask(socket, &format!("get kvsname={store} key={KEY}"), "value")?;
    Ok(addresses.split(',').map(Into::into).collect())
}

/// Sends a command, and returns one field of the reply.
fn ask(socket: &UnixStream, command: &str, name: &str) -> io::Result<String> {
    let reply = request(socket, command)?;
    field(&reply, name).map(Into::into).ok_or_else(|| refusal(command, &reply))
}

fn request(socket: &UnixStream, command: &str) -> io::Result<String> {
    // With one short line under way at a time, it is sent whole and nothing follows its reply.
    send(socket, format!("cmd={command}\n").as_bytes(), SendFlags::NOSIGNAL)?;
    let mut reply = String::new();
    BufReader::new(socket.take(MAX_REPLY)).read_line(&mut reply)?;
    match (field(&reply, "cmd"), field(&reply, "rc")) {
        (Some(_), None | Some("0")) => Ok(reply),
        _ => Err(refusal(command, &reply)),
    }
}

fn field<'a>(reply: &'a str, name: &str) -> Option<&'a str> {
    reply.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

fn refusal(command: &str, reply: &str) -> io::Error {
    io::Error::other(format!("it answered {command:?} with {:?}", reply.trim()))
}
