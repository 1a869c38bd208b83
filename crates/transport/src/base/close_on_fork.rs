// SPDX-License-Identifier: Apache-2.0
//! Descriptors that a forked child closes at once. Linux has a flag for that only at `exec`.

use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

/// A bit for each descriptor, up to the most that Linux allows by default. A child may take no lock, so these are
/// atomics. SeqCst: they change only as a connection is made or closed.
static MARKS: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; 1 << 14];
static WORDS_IN_USE: AtomicUsize = AtomicUsize::new(0);

/// A forked child must neither use nor drop its copy.
pub(crate) struct CloseOnFork<T: AsRawFd>(T);

extern "C" fn close_marked() {
    for (index, word) in MARKS.iter().enumerate().take(WORDS_IN_USE.load(SeqCst)) {
        let bits = word.swap(0, SeqCst);
        for bit in (0..64).filter(|bit| bits >> bit & 1 != 0) {
            // SAFETY: its owner is the parent's, which the child never touches.
            unsafe { libc::close(64 * index as i32 + bit) };
        }
    }
}

impl<T: AsRawFd> CloseOnFork<T> {
    pub(crate) fn new(owner: T) -> CloseOnFork<T> {
        static HAS_HANDLER: AtomicBool = AtomicBool::new(false);
        if !HAS_HANDLER.swap(true, SeqCst) {
            // SAFETY: the handler only uses atomics and closes descriptors, which a forked child may do.
            unsafe { libc::pthread_atfork(None, None, Some(close_marked)) };
        }
        let number = owner.as_raw_fd() as usize;
        if let Some(word) = MARKS.get(number / 64) {
            WORDS_IN_USE.fetch_max(number / 64 + 1, SeqCst);
            word.fetch_or(1 << (number % 64), SeqCst);
        }
        CloseOnFork(owner)
    }
}

impl<T: AsRawFd> Deref for CloseOnFork<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsRawFd> Drop for CloseOnFork<T> {
    /// The mark goes before the descriptor, whose number may then become another's.
    fn drop(&mut self) {
        let number = self.0.as_raw_fd() as usize;
        if let Some(word) = MARKS.get(number / 64) {
            word.fetch_and(!(1 << (number % 64)), SeqCst);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use rustix::process::{Pid, WaitOptions, waitpid};

    use super::*;

    #[test]
    fn a_child_closes_only_what_is_marked() {
        let open = || File::open("/dev/null").unwrap();
        let marked = CloseOnFork::new(open());
        // The next is likely to get its number.
        drop(CloseOnFork::new(open()));
        let plain = open();
        // SAFETY: the child makes only system calls.
        let Some(child) = Pid::from_raw(unsafe { libc::fork() }) else {
            let is_right = rustix::io::fcntl_getfd(&*marked).is_err() && rustix::io::fcntl_getfd(&plain).is_ok();
            // SAFETY: it may be called at any time.
            unsafe { libc::_exit((!is_right).into()) }
        };
        assert_eq!(waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap().1.exit_status(), Some(0));
    }
}
