// SPDX-License-Identifier: Apache-2.0
//! The version, errors, the log, encryption and groups.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int, c_uint};

use crate::abi::{Encryption, MAGIC, SimInfo, Status, VERSION};
use crate::comm::COMMS;
use crate::export::{export, guard};
use crate::failure::{self, Failure, invalid, misuse};
use crate::group::{self, Group};
use crate::handles::Handle;
use crate::log;
use crate::pointers::{Out, Versioned};

const SIM_INFO_MAGIC: c_uint = 0x7468_5283;

/// By `ncclResult_t`.
const MEANINGS: [&CStr; 9] = [
    c"no error",
    c"unhandled cuda error (ncclGetLastError has the cause)",
    c"unhandled system error (ncclGetLastError has the cause)",
    c"internal error (a bug in quoit)",
    c"invalid argument (ncclGetLastError has the cause)",
    c"invalid usage (ncclGetLastError has the cause)",
    c"remote process exited or there was a network error",
    c"NCCL operation in progress",
    c"timeout",
];

thread_local! {
    /// What `ncclGetLastError` last returned here, which no other thread's failure may change.
    static SHOWN: RefCell<CString> = RefCell::default();
}

export!(
    fn ncclGetVersion(version: Out<c_int>) -> Result<()> {
        version.set("version", VERSION)
    }

    fn ncclGetErrorString(result: c_int) -> Result<*const c_char> {
        Ok(MEANINGS.get(result as usize).unwrap_or(&c"unknown result code").as_ptr())
    }

    fn ncclGetLastError(comm: Handle) -> Result<*const c_char> {
        let own = COMMS.get(comm).ok().and_then(|comm| comm.state().err()).filter(|it| it.status != Status::InProgress);
        let message = own.map_or_else(failure::last_message, |failure| failure.message).replace('\0', " ");
        let text =
            CString::new(if message.is_empty() { message } else { format!("quoit: {message}") }).unwrap_or_default();
        let show = |shown: &RefCell<CString>| {
            // An earlier pointer to the same text stays valid.
            if *shown.borrow() != text {
                shown.replace(text);
            }
            shown.borrow().as_ptr()
        };
        Ok(SHOWN.try_with(show).unwrap_or(c"".as_ptr()))
    }

    fn ncclCommGetAsyncError(comm: Handle, error: Out<Status>) -> Result<()> {
        let report = |failure: Failure| failure.report("ncclCommGetAsyncError");
        error.set("asyncError", COMMS.get(comm)?.state().map_or_else(report, |()| Status::Success))
    }

    fn ncclResetDebugInit() -> Result<()> {
        log::restart();
        Ok(())
    }

    fn ncclSetEncryption(config: Versioned<Encryption>) -> Result<()> {
        if config.is_null() {
            return Ok(());
        }
        let header = config.header("the config", MAGIC)?;
        match config.read_over(header, Encryption { header, mode: 0 }).mode {
            0 => Ok(()),
            1 => Err(misuse!("quoit cannot encrypt its connections; use a network that does")),
            mode => Err(invalid!("{mode} is not a mode of encryption")),
        }
    }

    fn ncclGroupStart() -> Result<()> {
        group::start();
        Ok(())
    }

    fn ncclGroupEnd() -> Result<()> {
        group::end()?.map_or(Ok(()), Group::run)
    }

    fn ncclGroupSimulateEnd(info: Versioned<SimInfo>) -> Result<()> {
        let Some(microseconds) = group::end()?.map(Group::estimate).transpose()? else { return Ok(()) };
        let header = info.header("simInfo", SIM_INFO_MAGIC)?;
        info.write(header, SimInfo { header, microseconds });
        Ok(())
    }
);

/// NCCL gives this one no twin.
#[unsafe(export_name = "ncclResetDebugInitInternal")]
extern "C" fn reset_debug_init_internal() {
    guard("ncclResetDebugInitInternal", || {
        log::restart();
        Ok(())
    });
}
