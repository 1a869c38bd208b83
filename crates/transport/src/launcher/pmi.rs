// SPDX-License-Identifier: Apache-2.0
//! Version 1 of the PMI wire protocol, through which rank 0 publishes its addresses.
//!
//! Hydra kills a job when a rank that has spoken PMI exits without `finalize`, and closes the socket
//! after one. The program may yet call `MPI_Init`, which uses the same socket, so that word waits
//! until the process exits.

use std::ffi::{c_int, c_void};
use std::io::{self, BufRead, BufReader, Read};
use std::net::IpAddr;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::time::Duration;
use std::{process, ptr};

use libloading::os::unix::Library;
use rustix::net::{SendFlags, send};

const KEY: &str = "quoit-first-host";
/// As many as always fit in a value of 256 bytes.
const MAX_ADDRESSES: usize = 6;
const MAX_REPLY: u64 = 4096;

/// The socket, and the process that owes a `finalize` on it. A forked child owes none.
static SESSION: OnceLock<(UnixStream, u32)> = OnceLock::new();

pub(super) fn first_host(socket: RawFd, rank: usize, own: &[IpAddr]) -> Result<Vec<String>, String> {
    let socket = duplicate(socket).map_err(|error| format!("PMI_FD is not an open socket: {error}"))?;
    let (socket, _) = SESSION.get_or_init(|| (socket, process::id()));
    finalize_at_exit().map_err(|error| error.to_string())?;
    share_addresses(socket, rank, own).map_err(|error| error.to_string())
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

/// Unlike `atexit`, glibc's `on_exit` tells the status, so a rank that fails still ends its job.
fn finalize_at_exit() -> Result<(), libloading::Error> {
    type OnExit = unsafe extern "C" fn(extern "C" fn(c_int, *mut c_void), *mut c_void) -> c_int;
    // SAFETY: that is the function's type, and the handler ignores its pointer.
    unsafe { Library::this().get::<OnExit>(b"on_exit")?(finalize, ptr::null_mut()) };
    Ok(())
}

extern "C" fn finalize(status: c_int, _: *mut c_void) {
    if let Some((socket, _)) = SESSION.get().filter(|(_, owner)| status == 0 && *owner == process::id()) {
        // This fails, and does no harm, if `MPI_Finalize` has been called.
        let _ = socket.set_read_timeout(Some(Duration::from_secs(5))).and_then(|()| request(socket, "finalize"));
    }
}
