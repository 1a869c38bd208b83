// SPDX-License-Identifier: Apache-2.0
//! What the kernel says of a peer's process, whose sockets prove nothing: they stay open after its death if a
//! child has them too, and a firewall can close them while it lives.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, getpid, pidfd_open, test_kill_process};
use serde::{Deserialize, Serialize};

use super::secret::{Digest, digest};

/// Tells a process from all others, past and present.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Process {
    /// Of the kernel's boot id and the pid namespace.
    pub(crate) realm: Digest,
    /// Of those and the network namespace.
    pub(crate) host: Digest,
    pub(crate) pid: i32,
    /// In clock ticks since the boot.
    pub(crate) started: u64,
}

/// What a process is doing.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ProcessState {
    /// As far as is known.
    Running,
    Stopped,
    /// It will never run again. That holds before its sockets close, and a driver can take seconds more to let it end.
    Dead,
}

impl Process {
    /// This process, if `/proc` tells.
    pub(crate) fn this() -> Option<Process> {
        let boot = fs::read("/proc/sys/kernel/random/boot_id").ok()?;
        let namespace = |kind| fs::read_link(format!("/proc/self/ns/{kind}")).map(|it| it.into_os_string().into_vec());
        let realm = digest(&[&boot, &namespace("pid").ok()?]);
        let host = digest(&[&realm, &namespace("net").unwrap_or_default()]);
        Some(Process { realm, host, pid: getpid().as_raw_nonzero().get(), started: Stat::read("/proc/self")?.started })
    }

    /// Whether `other` is another process, whose number means the same here.
    pub(crate) fn can_see(&self, other: &Process) -> bool {
        other.realm == self.realm && other.pid != self.pid && other.pid > 0
    }

    /// A descriptor that is readable once `other` has ended, if this process can see it.
    pub(crate) fn watch(&self, other: &Process) -> Option<OwnedFd> {
        let pid = self.can_see(other).then(|| Pid::from_raw(other.pid))??;
        let descriptor = pidfd_open(pid, PidfdFlags::empty()).ok()?;
        // Only now: if the number is still that process's, it was when the descriptor was opened.
        other.stat().map(|_| descriptor)
    }

    /// Of one that can be seen: whether all its threads have ended, and closed its files.
    pub(crate) fn has_ended(&self) -> bool {
        // `/proc` may hide a process, so only a signal shows that there is none.
        self.stat().is_some_and(|stat| stat.state == 'Z' && stat.threads <= 1)
            || Pid::from_raw(self.pid).is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
    }

    /// Of one that can be seen.
    pub(crate) fn state(&self) -> ProcessState {
        let has_no_live_thread = || {
            let threads = fs::read_dir(format!("/proc/{}/task", self.pid));
            threads
                .is_ok_and(|threads| threads.flatten().filter_map(|it| Stat::read(it.path())).all(|it| it.is_exiting))
        };
        match self.stat() {
            Some(first_thread) if first_thread.is_exiting && has_no_live_thread() => ProcessState::Dead,
            Some(first_thread) if matches!(first_thread.state, 'T' | 't') => ProcessState::Stopped,
            _ if self.has_ended() => ProcessState::Dead,
            _ => ProcessState::Running,
        }
    }

    fn stat(&self) -> Option<Stat> {
        Stat::read(format!("/proc/{}", self.pid)).filter(|stat| stat.started == self.started)
    }
}

struct Stat {
    state: char,
    /// Whether the thread has given up its memory, which it does before its files.
    is_exiting: bool,
    threads: u64,
    started: u64,
}

impl Stat {
    fn read(folder: impl AsRef<Path>) -> Option<Stat> {
        let bytes = fs::read(folder.as_ref().join("stat")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        // The second field is a name in brackets, which may have anything in it. The numbers are those of proc(5).
        let fields = Vec::from_iter(text.rsplit_once(')')?.1.split_whitespace());
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let state = fields.first()?.chars().next()?;
        let is_exiting = field(23)? == 0;
        Some(Stat { state, is_exiting, threads: field(20)?, started: field(22)? })
    }
}
