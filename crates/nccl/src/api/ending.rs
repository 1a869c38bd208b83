// SPDX-License-Identifier: Apache-2.0
//! The ways in which a communicator ends.

use std::ffi::c_int;

use quoit::{Communicator, tools};

use crate::comm::{COMMS, Comm, Phase};
use crate::export::export;
use crate::failure::{Result, invalid};
use crate::group::{self, Item};
use crate::handles::Handle;
use crate::job::Job;
use crate::window::WINDOWS;

export!(
    fn ncclCommFinalize(handle: Handle) -> Result<()> {
        if handle == Handle::NULL || handle.is_inherited() {
            return Ok(());
        }
        group::submit(|| {
            let comm = COMMS.get(handle)?;
            comm.ready()?;
            if comm.phase() == Phase::Shrunk {
                return Ok(Item::Nothing);
            }
            comm.enter(Phase::Finalized, &[Phase::Active])?;
            Ok(Item::Job(Job::new(comm, |comm| {
                let made = comm.made()?;
                made.synchronize()?;
                tools::note_finalized(made);
                Ok(())
            })))
        })
    }

    fn ncclCommRevoke(handle: Handle, flags: c_int) -> Result<()> {
        if handle == Handle::NULL || handle.is_inherited() {
            return Ok(());
        } else if flags != 0 {
            return Err(invalid!("{flags:#x} are not flags of a revocation"));
        }
        let comm = COMMS.get(handle)?;
        let made = comm.ready()?;
        comm.enter(Phase::Revoked, &[Phase::Active, Phase::Shrunk])?;
        comm.forget_failure();
        let reclaimed = made.revoke_and_reclaim();
        // The calls end with the error that was asked for.
        let _ = made.synchronize();
        Ok(reclaimed?)
    }

    fn ncclCommDestroy(handle: Handle) -> Result<()> {
        if handle != Handle::NULL && !handle.is_inherited() {
            let comm = COMMS.get(handle)?;
            if comm.is_busy() || comm.failure().is_none() {
                comm.ready()?;
            }
            free(&comm, handle)?;
        }
        Ok(())
    }

    fn ncclCommAbort(handle: Handle) -> Result<()> {
        if handle != Handle::NULL && !handle.is_inherited() {
            let comm = COMMS.get(handle)?;
            // First, so that no held stream goes on before the windows are safe. `free` reports a failure.
            let _ = comm.made().map(Communicator::abort_and_reclaim);
            comm.abort();
            free(&comm, handle)?;
        }
        Ok(())
    }
);

/// Closes a communicator and takes back its handles. Calls that other threads are in keep it until they return.
fn free(comm: &Comm, handle: Handle) -> Result<()> {
    let closed = comm.close();
    for (handle, window) in WINDOWS.find(|window| window.is_of(comm)) {
        window.deregister(handle);
    }
    COMMS.remove(handle);
    closed
}
