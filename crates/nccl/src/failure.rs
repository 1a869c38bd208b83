// SPDX-License-Identifier: Apache-2.0
//! Errors as NCCL's callers get them: a code, and a message to ask for afterwards.

use std::sync::Mutex;

use quoit::Error;
use quoit::tools::PerProcess;

use crate::abi::Status;
use crate::{IS_ON_CPU, lock, log};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) status: Status,
    pub(crate) message: String,
}

/// Makes an `ncclInvalidArgument`, as `format!` would.
macro_rules! invalid {
    ($($text:tt)*) => {
        $crate::failure::Failure::new($crate::abi::Status::InvalidArgument, format!($($text)*))
    };
}

/// Makes an `ncclInvalidUsage` likewise.
macro_rules! misuse {
    ($($text:tt)*) => {
        $crate::failure::Failure::new($crate::abi::Status::InvalidUsage, format!($($text)*))
    };
}

pub(crate) use {invalid, misuse};

static LAST: PerProcess<Mutex<String>> = PerProcess::new();

/// The message of the process's latest failure.
pub(crate) fn last_message() -> String {
    lock(&LAST).clone()
}

impl Failure {
    /// It is no error, but ends a function as one does.
    pub(crate) const IN_PROGRESS: Failure = Failure { status: Status::InProgress, message: String::new() };

    pub(crate) fn new(status: Status, message: impl Into<String>) -> Failure {
        Failure { status, message: message.into() }
    }

    /// Keeps the message for `ncclGetLastError`, and logs it unless it is the same again, as when a watchdog polls.
    pub(crate) fn report(self, function: &str) -> Status {
        if self.status != Status::InProgress
            && std::mem::replace(&mut *lock(&LAST), self.message.clone()) != self.message
        {
            log::start();
            tracing::warn!("{function}: {}", self.message);
        }
        self.status
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        let status = match &error {
            Error::InvalidArgument { .. } | Error::InvalidSetting { .. } => Status::InvalidArgument,
            Error::Cuda { .. } => Status::UnhandledCudaError,
            Error::Unavailable { .. } | Error::OutOfMemory { .. } if !IS_ON_CPU => Status::UnhandledCudaError,
            Error::Mismatch { .. }
            | Error::Deadlock { .. }
            | Error::Overlap { .. }
            | Error::Conflict { .. }
            | Error::Suspended { .. }
            | Error::Forked { .. } => Status::InvalidUsage,
            Error::Bootstrap { missing, .. } if !missing.is_empty() => Status::RemoteError,
            Error::Aborted { .. }
            | Error::Revoked { .. }
            | Error::Expelled { .. }
            | Error::Minority { .. }
            | Error::PeerLost { .. }
            | Error::Refused { .. }
            | Error::Timeout { .. }
            | Error::Network { .. } => Status::RemoteError,
            _ => Status::SystemError,
        };
        Failure::new(status, error.to_string())
    }
}
