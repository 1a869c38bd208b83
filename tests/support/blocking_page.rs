// SPDX-License-Identifier: Apache-2.0
//! Holds a kernel of the CPU device at a chosen place in its call, by a page that it cannot read until the test lets it.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;
use std::{mem, ptr, thread};

use rustix::mm::{MprotectFlags, mprotect};
use rustix::param::page_size;

use crate::eventually;

// SeqCst throughout, as speed does not matter.
/// The page, or zero once it can be read again.
static PAGE: AtomicUsize = AtomicUsize::new(0);
static HAS_CAUGHT: AtomicBool = AtomicBool::new(false);

/// A process has one at a time. The kernel goes on when it is dropped.
pub struct BlockingPage(());

impl BlockingPage {
    /// # Safety
    /// `address` is in a `Mapping` that outlives this, and that nothing else reads meanwhile.
    pub unsafe fn at(address: u64) -> BlockingPage {
        let page = address as usize & !(page_size() - 1);
        HAS_CAUGHT.store(false, SeqCst);
        assert_eq!(PAGE.swap(page, SeqCst), 0);
        // SAFETY: the handler takes these arguments and only sleeps, and the page is the caller's.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (hold as *const () as usize, libc::SA_SIGINFO);
            assert_eq!(libc::sigaction(libc::SIGSEGV, &raw const action, ptr::null_mut()), 0);
            mprotect(page as _, page_size(), MprotectFlags::empty()).unwrap();
        }
        BlockingPage(())
    }

    /// Returns once a kernel has come to the page.
    pub fn await_kernel(&self) {
        eventually(|| HAS_CAUGHT.load(SeqCst));
    }
}

impl Drop for BlockingPage {
    fn drop(&mut self) {
        // SAFETY: as in `at`.
        unsafe { mprotect(PAGE.load(SeqCst) as _, page_size(), MprotectFlags::READ | MprotectFlags::WRITE) }.unwrap();
        PAGE.store(0, SeqCst);
    }
}

/// When it returns, the access is made again. Any other bad access then ends the process as usual.
extern "C" fn hold(signal: libc::c_int, fault: &libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: this signal has an address.
    let page = unsafe { fault.si_addr() } as usize & !(page_size() - 1);
    if page == 0 || page != PAGE.load(SeqCst) {
        // SAFETY: it may be called in a handler.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
        return;
    }
    HAS_CAUGHT.store(true, SeqCst);
    while PAGE.load(SeqCst) == page {
        thread::sleep(Duration::from_millis(1));
    }
}
