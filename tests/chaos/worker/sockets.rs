// SPDX-License-Identifier: Apache-2.0
//! Faults that a worker puts on its own TCP sockets, which needs no root.

use std::mem;
use std::os::fd::{BorrowedFd, RawFd};

/// The most descriptors that a worker may have. A low limit makes it quick to take them all, and to look through them.
pub(super) const DESCRIPTORS: RawFd = 512;

/// Each TCP socket of this process. Another thread may close one at any time, and then a call on it fails.
fn sockets() -> impl Iterator<Item = (RawFd, libc::tcp_info)> {
    (0..DESCRIPTORS).filter_map(|socket| {
        // SAFETY: its fields are numbers, and the call writes at most `length` bytes to it.
        unsafe {
            let (mut info, mut length) =
                (mem::zeroed::<libc::tcp_info>(), size_of::<libc::tcp_info>() as libc::socklen_t);
            let status =
                libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut length);
            (status == 0).then_some((socket, info))
        }
    })
}

/// A connection on which this process sends data. Nothing comes back on those but the two parts of the handshake.
pub(super) fn find_data_connection() -> Option<RawFd> {
    const ESTABLISHED: u8 = 1;
    let carries_data = |info: &libc::tcp_info| info.tcpi_data_segs_in == 2 && info.tcpi_data_segs_out > 2;
    sockets().find(|(_, info)| info.tcpi_state == ESTABLISHED && carries_data(info)).map(|(socket, _)| socket)
}

pub(super) fn reset(socket: RawFd) {
    // SAFETY: the communicator keeps it open until it fails.
    rustix::net::connect_unspec(unsafe { BorrowedFd::borrow_raw(socket) }).unwrap();
}

/// Drops the packets of more than 1,000 bytes that come to this process, or ends that. What a listener accepts
/// inherits its filter.
pub(super) fn lose_large_packets(is_on: bool) {
    use libc::{BPF_JGT, BPF_JMP, BPF_LD, BPF_LEN, BPF_RET};
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_LEN, 0, 0),
        step(BPF_JMP | BPF_JGT, 1, 1000),
        step(BPF_RET, 0, 0),
        step(BPF_RET, 0, u32::MAX),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let option = if is_on { libc::SO_ATTACH_FILTER } else { libc::SO_DETACH_FILTER };
    // The second pass finds what was accepted during the first.
    for (socket, _) in sockets().chain(sockets()) {
        // SAFETY: it only reads the program.
        unsafe {
            libc::setsockopt(socket, libc::SOL_SOCKET, option, (&raw const program).cast(), size_of_val(&program) as _)
        };
    }
}
