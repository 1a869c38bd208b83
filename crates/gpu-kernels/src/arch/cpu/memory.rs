// SPDX-License-Identifier: Apache-2.0
//! The CPU device's memory. Each unsafe function needs its address to be aligned and mapped.

extern crate std;

use crate::arch::{Address, Pack};
use core::cell::Cell;
use core::sync::atomic::{AtomicU64, Ordering};
use std::{thread, thread_local, time::Duration};

pub(crate) use core::sync::atomic::fence;

pub(crate) const VECTORISES: bool = true;
pub(super) const SPINS_BEFORE_YIELD: u32 = 64;
const SPINS_BEFORE_SLEEP: u32 = 2048;
/// Waits count spins between their looks at the host's news, which must not be many sleeps apart.
const SPINS_PER_SLEEP: u32 = 8;

/// Does a little of the proxy's work, and tells whether there was any.
pub type Errand<'a> = dyn Fn() -> bool + 'a;

thread_local! {
    static ERRAND: Cell<Option<*const Errand<'static>>> = const { Cell::new(None) };
}

/// Runs `body`, whose kernels do `errand` on this thread rather than wait for the proxy's to get a core.
pub fn with_errand<T>(errand: &Errand<'static>, body: impl FnOnce() -> T) -> T {
    struct Restore(Option<*const Errand<'static>>);

    impl Drop for Restore {
        fn drop(&mut self) {
            ERRAND.with(|errand| errand.set(self.0));
        }
    }

    let _restore = Restore(ERRAND.with(|current| current.replace(Some(errand))));
    body()
}

fn run_errand() -> bool {
    // SAFETY: `with_errand` borrows it for as long as it is set.
    matches!(ERRAND.with(Cell::get), Some(errand) if unsafe { (*errand)() })
}

/// Lets the rank that is waited for run, even when ranks outnumber cores.
pub(crate) fn pause(spins: u32) {
    if run_errand() || spins < SPINS_BEFORE_YIELD {
        core::hint::spin_loop();
    } else if spins < SPINS_BEFORE_SLEEP {
        thread::yield_now();
    } else if spins % SPINS_PER_SLEEP == 0 {
        thread::sleep(Duration::from_micros(50));
    }
}

#[inline(always)]
unsafe fn flag<'a>(at: Address) -> &'a AtomicU64 {
    &*(at as *const AtomicU64)
}

#[inline(always)]
pub(in crate::arch) unsafe fn load_flag(at: Address, order: Ordering) -> u64 {
    flag(at).load(order)
}

#[inline(always)]
pub(in crate::arch) unsafe fn store_flag(at: Address, value: u64, order: Ordering) {
    flag(at).store(value, order);
}

#[inline(always)]
pub(in crate::arch) unsafe fn add_to_flag(at: Address, value: u64) -> u64 {
    flag(at).fetch_add(value, Ordering::Relaxed)
}

#[inline(always)]
pub(in crate::arch) unsafe fn claim_flag(at: Address, value: u64) -> bool {
    flag(at).compare_exchange(0, value, Ordering::Relaxed, Ordering::Relaxed).is_ok()
}

#[inline(always)]
pub(crate) unsafe fn load_flag_pair(at: Address, order: Ordering) -> [u64; 2] {
    [load_flag(at, order), load_flag(at + 8, order)]
}

#[inline(always)]
pub(crate) unsafe fn store_flag_pair(at: Address, pair: [u64; 2]) {
    store_flag(at, pair[0], Ordering::Relaxed);
    store_flag(at + 8, pair[1], Ordering::Relaxed);
}

#[inline(always)]
pub(crate) unsafe fn load(at: Address, bytes: u64) -> u64 {
    match bytes {
        1 => (at as *const u8).read().into(),
        2 => (at as *const u16).read().into(),
        4 => (at as *const u32).read().into(),
        _ => (at as *const u64).read(),
    }
}

#[inline(always)]
pub(crate) unsafe fn store(at: Address, bytes: u64, value: u64) {
    match bytes {
        1 => (at as *mut u8).write(value as u8),
        2 => (at as *mut u16).write(value as u16),
        4 => (at as *mut u32).write(value as u32),
        _ => (at as *mut u64).write(value),
    }
}

#[inline(always)]
pub(crate) unsafe fn load_pack(at: Address) -> Pack {
    (at as *const Pack).read()
}

#[inline(always)]
pub(crate) unsafe fn store_pack(at: Address, pack: Pack) {
    (at as *mut Pack).write(pack);
}
