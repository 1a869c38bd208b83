// SPDX-License-Identifier: Apache-2.0
//! GDRCopy maps GPU memory for the CPU, which can then add to a flag without a copy engine. This has never run.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_ulong, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock};

use libloading::Library;

use super::Context;
use super::shared::Mapping;
use crate::device::{Backend, Memory};

/// `GPU_PAGE_SIZE`. A mapping that is aligned to it begins exactly where it was asked to.
const PAGE: u64 = 1 << 16;
/// Mappings take from the GPU's BAR, which may be small. Flags in further pages go by copy engine.
const MOST_PAGES: usize = 64;

/// A `gdr_mh_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Pin(c_ulong);

/// As `gdrapi.h` of version 2 declares them.
struct Api {
    session: *mut c_void,
    pin: unsafe extern "C" fn(*mut c_void, c_ulong, usize, u64, u32, *mut Pin) -> c_int,
    unpin: unsafe extern "C" fn(*mut c_void, Pin) -> c_int,
    map: unsafe extern "C" fn(*mut c_void, Pin, *mut *mut c_void, usize) -> c_int,
    unmap: unsafe extern "C" fn(*mut c_void, Pin, *mut c_void, usize) -> c_int,
    store: unsafe extern "C" fn(Pin, *mut c_void, *const u64, usize) -> c_int,
    load: unsafe extern "C" fn(Pin, *mut u64, *const c_void, usize) -> c_int,
    close: unsafe extern "C" fn(*mut c_void) -> c_int,
}

// SAFETY: a session belongs to one `Flags`, and so is used by one thread at a time.
unsafe impl Send for Api {}
// SAFETY: likewise.
unsafe impl Sync for Api {}

pub(super) static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| {
    // SAFETY: loading it runs nothing unsound.
    unsafe { Library::new("libgdrapi.so.2") }.ok()
});

impl Api {
    fn open() -> Option<Api> {
        let library = LIBRARY.as_ref()?;
        // SAFETY: each has its declared type, and the library is never unloaded.
        unsafe {
            Some(Api {
                pin: *library.get(b"gdr_pin_buffer").ok()?,
                unpin: *library.get(b"gdr_unpin_buffer").ok()?,
                map: *library.get(b"gdr_map").ok()?,
                unmap: *library.get(b"gdr_unmap").ok()?,
                store: *library.get(b"gdr_copy_to_mapping").ok()?,
                load: *library.get(b"gdr_copy_from_mapping").ok()?,
                close: *library.get(b"gdr_close").ok()?,
                session: library.get::<unsafe extern "C" fn() -> *mut c_void>(b"gdr_open").ok()?().as_mut()?,
            })
        }
    }
}

impl Drop for Api {
    fn drop(&mut self) {
        // SAFETY: its pages have been dropped, as they held it.
        unsafe { (self.close)(self.session) };
    }
}

struct Page {
    api: Arc<Api>,
    pin: Pin,
    /// Where the CPU sees it, or 0.
    mapped: usize,
}

impl Page {
    fn map(api: &Arc<Api>, address: u64) -> Option<Page> {
        let (mut pin, mut mapped) = (Pin(0), null_mut());
        // SAFETY: each writes one value, and the driver checks the address. The tokens are not in use.
        unsafe {
            ((api.pin)(api.session, address, PAGE as usize, 0, 0, &raw mut pin) == 0).then_some(())?;
            let mut page = Page { api: Arc::clone(api), pin, mapped: 0 };
            ((api.map)(api.session, pin, &raw mut mapped, PAGE as usize) == 0).then_some(())?;
            page.mapped = mapped as usize;
            Some(page)
        }
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: neither is used again.
        unsafe {
            if self.mapped != 0 {
                (self.api.unmap)(self.api.session, self.pin, self.mapped as _, PAGE as usize);
            }
            (self.api.unpin)(self.api.session, self.pin);
        }
    }
}

pub(super) struct Flags {
    api: Arc<Api>,
    /// By window and address, since another window may come to have that address. None if it was refused.
    pages: BTreeMap<(u32, u64), Option<Page>>,
}

impl Flags {
    /// None unless the library is there, and the GPU has been seen to get what is stored through it.
    pub(super) fn open(context: &Arc<Context>) -> Option<Flags> {
        const TRIAL: u64 = 0x0123_4567_89ab_cdef;
        let mut flags = Flags { api: Arc::new(Api::open()?), pages: BTreeMap::new() };
        let (spare, mut seen) = (Mapping::private(Arc::clone(context), PAGE as usize).ok()?, [0]);
        // SAFETY: the word is this function's own.
        let is_proven = unsafe {
            (0..2).all(|_| flags.add(0, spare.address(), TRIAL).is_some())
                && context.peek(spare.address(), &mut seen).is_ok()
        } && seen == [2 * TRIAL];
        flags.pages.clear();
        tracing::info!(is_proven, "tried GDRCopy");
        is_proven.then_some(flags)
    }

    /// Does nothing if the word cannot be mapped.
    ///
    /// # Safety
    /// It is aligned and in the window with this `key`, and nothing else is writing to it.
    pub(super) unsafe fn add(&mut self, key: u32, word: u64, amount: u64) -> Option<()> {
        let (start, api, mut value) = (word - word % PAGE, &self.api, 0u64);
        if self.pages.len() < MOST_PAGES {
            self.pages.entry((key, start)).or_insert_with(|| Page::map(api, start));
        }
        let page = self.pages.get(&(key, start))?.as_ref()?;
        let mapped = (page.mapped + (word - start) as usize) as *mut c_void;
        // SAFETY: the word is in the mapping. The library moves an aligned word whole, and fences after a store.
        unsafe {
            ((api.load)(page.pin, &raw mut value, mapped, 8) == 0).then_some(())?;
            ((api.store)(page.pin, mapped, &value.wrapping_add(amount), 8) == 0).then_some(())
        }
    }

    pub(super) fn keep_only(&mut self, is_wanted: &dyn Fn(u32) -> bool) {
        self.pages.retain(|&(key, _), _| is_wanted(key));
    }
}
