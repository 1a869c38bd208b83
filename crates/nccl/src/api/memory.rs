// SPDX-License-Identifier: Apache-2.0
//! Allocation, registration, windows, suspension and statistics.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Arc, Mutex, OnceLock};

use quoit::tools::PerProcess;
use quoit::tools::Refused;
use quoit::{Communicator, ShareableMemory, WindowOrdering};

use crate::abi::Address;
use crate::comm::COMMS;
use crate::export::export;
use crate::failure::{Result, invalid, misuse};
use crate::group::{self, Item};
use crate::handles::Handle;
use crate::job::Job;
use crate::lock;
use crate::placement::Placement;
use crate::pointers::Out;
use crate::window::{WINDOWS, Window};

const STRICT_ORDERING: c_int = 2;
const SUSPEND_MEMORY: c_int = 1;

static ALLOCATIONS: PerProcess<Mutex<BTreeMap<Address, ShareableMemory>>> = PerProcess::new();

export!(
    fn ncclMemAlloc(pointer: Out<Address>, bytes: usize) -> Result<()> {
        pointer.set("ptr", 0)?;
        if bytes > 0 {
            let memory = ShareableMemory::new(Placement::current()?.device, bytes)?;
            pointer.set("ptr", memory.address())?;
            lock(&ALLOCATIONS).insert(memory.address(), memory);
        }
        Ok(())
    }

    fn ncclMemFree(address: Address) -> Result<()> {
        let memory = lock(&ALLOCATIONS).remove(&address);
        // A list that was being changed at the fork cannot be read, and may have had it.
        let is_inherited =
            || ALLOCATIONS.inherited().any(|list| list.try_lock().map_or(true, |it| it.contains_key(&address)));
        if memory.is_some() || address == 0 || is_inherited() {
            Ok(())
        } else {
            Err(invalid!("{address:#x} is not from ncclMemAlloc"))
        }
    }

    // quoit gains nothing by knowing of a buffer, so there is only a handle to keep.
    fn ncclCommRegister(comm: Handle, buffer: Address, bytes: usize, registration: Out<Handle>) -> Result<()> {
        let comm = COMMS.get(comm)?;
        let handle = Handle::new();
        if buffer == 0 && bytes > 0 {
            return Err(invalid!("the buffer is null"));
        }
        registration.set("handle", handle)?;
        lock(&comm.registrations).insert(handle);
        Ok(())
    }

    fn ncclCommDeregister(comm: Handle, registration: Handle) -> Result<()> {
        if comm.is_inherited() {
            return Ok(());
        }
        let was_there = lock(&COMMS.get(comm)?.registrations).remove(&registration) || registration == Handle::NULL;
        if was_there {
            Ok(())
        } else {
            Err(misuse!("the handle is not of a buffer that this communicator has registered"))
        }
    }

    fn ncclCommWindowRegister(
        comm: Handle,
        buffer: Address,
        bytes: usize,
        out: Out<Handle>,
        flags: c_int,
    ) -> Result<()> {
        group::submit_on(comm, Refused::SetUp, || {
            out.set("win", Handle::NULL)?;
            let comm = COMMS.get(comm)?;
            comm.usable()?;
            if buffer == 0 || bytes == 0 {
                return Err(invalid!("a window cannot be {bytes} bytes at {buffer:#x}"));
            }
            let ordering = if flags & STRICT_ORDERING == 0 { WindowOrdering::Relaxed } else { WindowOrdering::Strict };
            let window = Arc::new(Window { owner: Arc::downgrade(&comm), made: OnceLock::new() });
            let pending = WINDOWS.insert_pending(Arc::clone(&window), out.place("win")?);
            Ok(Item::Job(Job::new(comm, move |comm| {
                // SAFETY: NCCL asks the same of its callers.
                let made = unsafe { comm.made()?.register_window(buffer, bytes, ordering) }?;
                window.made.get_or_init(|| made);
                pending.keep();
                // All ranks are here now, and later only some may put.
                if let Err(failure) = comm.channels() {
                    tracing::warn!("one-sided calls could not be set up: {}", failure.message);
                }
                Ok(())
            })))
        })
    }

    fn ncclCommWindowDeregister(comm: Handle, window: Handle) -> Result<()> {
        if comm.is_inherited() {
            return Ok(());
        }
        let comm = COMMS.get(comm)?;
        if window == Handle::NULL { Ok(()) } else { Window::named(&comm, window).map(|named| named.deregister(window)) }
    }

    fn ncclWinGetUserPtr(comm: Handle, window: Handle, pointer: Out<Address>) -> Result<()> {
        pointer.set("outUserPtr", Window::named(&*COMMS.get(comm)?, window)?.made()?.address())
    }

    fn ncclCommSuspend(comm: Handle, flags: c_int) -> Result<()> {
        group::submit_on(comm, Refused::SetUp, || match flags {
            0 => COMMS.get(comm).map(|_| Item::Nothing),
            SUSPEND_MEMORY => change(comm, false, Communicator::suspend),
            _ => Err(invalid!("{flags:#x} are not flags of a suspension")),
        })
    }

    fn ncclCommResume(comm: Handle) -> Result<()> {
        group::submit_on(comm, Refused::SetUp, || change(comm, true, Communicator::resume))
    }

    fn ncclCommMemStats(comm: Handle, statistic: c_int, value: Out<u64>) -> Result<()> {
        let stats = COMMS.get(comm)?.ready()?.memory_stats();
        let values =
            [stats.releasable(), stats.is_suspended().into(), stats.total() - stats.releasable(), stats.total()];
        let found = values.get(statistic as usize).ok_or_else(|| invalid!("{statistic} is not a memory statistic"))?;
        value.set("value", *found as u64)
    }
);

fn change(comm: Handle, is_suspended: bool, apply: fn(&Communicator) -> quoit::Result<()>) -> Result<Item> {
    let comm = COMMS.get(comm)?;
    if comm.usable()?.memory_stats().is_suspended() != is_suspended {
        return Err(misuse!(
            "the communicator is {}",
            if is_suspended { "not suspended" } else { "suspended already" }
        ));
    }
    Ok(Item::Job(Job::new(comm, move |comm| Ok(apply(comm.made()?)?))))
}
