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
    /// For longer than the heartbeat timeout, in a job that allows that. It must raise no alarm.
    Pause,
    /// A call is refused for a bad argument, and soon made again, which must raise none either.
    CorrectedRefusal,
    /// The same, but it is not made again.
    Refusal,
    /// A buffer cannot be had, and the call that was to use it is not made.
    OutOfMemory,
    /// For a while, which may or may not be felt.
    OutOfDescriptors,
    /// Of one data connection.
    Reset,
    /// Of those that come to the victim, until it has an error.
    LargePacketLoss,
    /// Its victims are the side that must not carry on.
    #[value(skip)]
    Partition,
}

impl Fault {
    /// Whether its victim cannot be among those that finish the round.
    pub(crate) fn is_fatal(self) -> bool {
        self.ends_the_process() || matches!(self, Fault::Abort | Fault::Drop | Fault::LongStop | Fault::Partition)
    }

    /// Whether the others are sure to get an error.
    pub(crate) fn is_felt(self) -> bool {
        self.is_fatal() || self == Fault::Revoke || self.withholds_a_call() || self.breaks_a_connection()
    }

    /// Whether no rank may get one.
    pub(crate) fn is_harmless(self) -> bool {
        matches!(self, Fault::ShortStop | Fault::Pause | Fault::CorrectedRefusal)
    }

    pub(crate) fn ends_the_process(self) -> bool {
        matches!(self, Fault::Kill | Fault::Exit)
    }

    pub(crate) fn is_silence(self) -> bool {
        matches!(self, Fault::CloseStop | Fault::LongStop | Fault::Partition)
    }

    pub(crate) fn withholds_a_call(self) -> bool {
        matches!(self, Fault::Refusal | Fault::OutOfMemory)
    }

    pub(crate) fn breaks_a_connection(self) -> bool {
        matches!(self, Fault::Reset | Fault::LargePacketLoss)
    }

    /// Whether it lasts until the round's first error, and so cannot follow another fault.
    pub(crate) fn comes_first(self) -> bool {
        self.withholds_a_call() || self.breaks_a_connection() || self == Fault::OutOfDescriptors
    }
}
