// SPDX-License-Identifier: Apache-2.0
//! The faults that a round can have.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Fault {
    Kill,
    Exit,
    Abort,
    Drop,
    Revoke,
    /// For a quarter of the heartbeat timeout at most, which must raise no alarm.
    ShortStop,
    /// For about the heartbeat timeout, which may go either way.
    CloseStop,
    /// Until the others have given up on it.
    LongStop,
    /// Its victims are the side that must not carry on.
    #[value(skip)]
    Partition,
}

impl Fault {
    /// Whether its victim cannot be among those that finish the round.
    pub(crate) fn is_fatal(self) -> bool {
        !matches!(self, Fault::Revoke | Fault::ShortStop | Fault::CloseStop)
    }

    /// Whether the others are sure to get an error.
    pub(crate) fn is_felt(self) -> bool {
        self.is_fatal() || self == Fault::Revoke
    }

    pub(crate) fn ends_the_process(self) -> bool {
        matches!(self, Fault::Kill | Fault::Exit)
    }

    pub(crate) fn is_silence(self) -> bool {
        matches!(self, Fault::CloseStop | Fault::LongStop | Fault::Partition)
    }
}
