// SPDX-License-Identifier: Apache-2.0
//! What an `ncclWindow_t` stands for.

use std::sync::{Arc, OnceLock, Weak};

use crate::abi::Address;
use crate::comm::Comm;
use crate::failure::{Result, invalid};
use crate::handles::{Handle, Registry};

pub(crate) static WINDOWS: Registry<Window> = Registry::new("window");

pub(crate) struct Window {
    pub(crate) owner: Weak<Comm>,
    /// Empty until all ranks have registered it.
    pub(crate) made: OnceLock<quoit::Window<u8>>,
}

/// A byte of a window.
#[derive(Clone)]
pub(crate) struct Position {
    pub(crate) window: Arc<Window>,
    pub(crate) offset: usize,
}

impl Position {
    /// Where it is in this rank's part.
    pub(crate) fn address(&self) -> Result<Address> {
        Ok(self.window.made()?.address() + self.offset as u64)
    }
}

impl Window {
    /// The window of `comm` that `handle` names.
    pub(crate) fn named(comm: &Comm, handle: Handle) -> Result<Arc<Window>> {
        let window = WINDOWS.get(handle)?;
        if window.is_of(comm) { Ok(window) } else { Err(invalid!("the window is another communicator's")) }
    }

    /// Where these bytes start in a window of `comm` that has them all.
    pub(crate) fn around(comm: &Comm, address: Address, bytes: usize) -> Option<Position> {
        WINDOWS.find(|window| window.is_of(comm)).into_iter().find_map(|(_, window)| {
            let offset = address.checked_sub(window.made.get()?.address())? as usize;
            window.check_range(comm.made().ok()?.rank(), offset, bytes).ok().map(|()| Position { window, offset })
        })
    }

    /// A put that is queued or captured keeps the window, so its memory cannot wait for the drop.
    pub(crate) fn deregister(&self, handle: Handle) {
        WINDOWS.remove(handle);
        if let Some(made) = self.made.get() {
            made.deregister();
        }
    }

    pub(crate) fn is_of(&self, comm: &Comm) -> bool {
        std::ptr::eq(self.owner.as_ptr(), comm)
    }

    pub(crate) fn made(&self) -> Result<&quoit::Window<u8>> {
        self.made.get().ok_or_else(|| invalid!("the window's registration has not ended"))
    }

    /// Checks that the part of `rank` has these bytes.
    pub(crate) fn check_range(&self, rank: usize, offset: usize, bytes: usize) -> Result<()> {
        let len = self.made()?.len_on(rank).unwrap_or(0);
        let fits = offset.checked_add(bytes).is_some_and(|end| end <= len);
        if fits {
            Ok(())
        } else {
            Err(invalid!("{bytes} bytes at offset {offset} do not fit the window on rank {rank}, which has {len}"))
        }
    }
}
