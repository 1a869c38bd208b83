// SPDX-License-Identifier: Apache-2.0
//! What the kernel knows of the other end of a TCP connection. That end's kernel acknowledges whether or not its process
//! runs, so this tells a process that is late from a host that is out of reach.

use std::mem::{self, offset_of};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

/// Linux answers at most two probes of a closed window in a second, so the first few may go unanswered on a sound path.
const UNANSWERED_PROBES: u8 = 3;

pub(crate) struct TcpInfo {
    /// How many bytes the peer's kernel has acknowledged, and how long ago it last sent an acknowledgement.
    pub(crate) acknowledged: u64,
    pub(crate) since_acknowledgement: Duration,
    /// Whether bytes have been written that it has not.
    pub(crate) has_backlog: bool,
    /// Whether it answers that it has no room, since its process is not reading.
    pub(crate) is_receiver_full: bool,
}

impl TcpInfo {
    /// None if the kernel does not keep these figures, as before Linux 5.4 and in some sandboxes. The handshake must be over.
    pub(crate) fn of(socket: impl AsFd) -> Option<TcpInfo> {
        // SAFETY: all its fields are numbers.
        let mut info: libc::tcp_info = unsafe { mem::zeroed() };
        let mut length = size_of_val(&info) as libc::socklen_t;
        let socket = socket.as_fd().as_raw_fd();
        // SAFETY: it writes at most `length` bytes to `info`.
        let status =
            unsafe { libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut length) };
        let has_window = length as usize > offset_of!(libc::tcp_info, tcpi_snd_wnd);
        (status == 0 && has_window && info.tcpi_bytes_acked > 0).then(|| TcpInfo {
            acknowledged: info.tcpi_bytes_acked,
            since_acknowledgement: Duration::from_millis(info.tcpi_last_ack_recv.into()),
            has_backlog: info.tcpi_unacked > 0 || info.tcpi_notsent_bytes > 0,
            is_receiver_full: info.tcpi_snd_wnd == 0 && info.tcpi_probes < UNANSWERED_PROBES,
        })
    }
}
