// SPDX-License-Identifier: Apache-2.0
//! An [`Error`] that can travel, and whom it blames.

use quoit::Error;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Complaint {
    pub(crate) cause: Cause,
    pub(crate) text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Cause {
    Lost(usize),
    Aborted(usize),
    Revoked(usize),
    Expelled(usize),
    Refused(usize),
    /// The ends of the connection.
    Network([usize; 2]),
    OutOfDescriptors,
    Minority,
    /// An error of set-up, which names this rank as its cause in words alone.
    Named(usize),
    Other,
}

/// What follows a rank's number where an error gives that rank as a cause.
const DEEDS: [&str; 7] =
    [" could not join", " is gone", " was aborted", " revoked", " has not made", " cannot ", " is out of the job"];

/// The ranks that `text` gives as causes, the outermost first.
fn ranks_named_in(text: &str) -> impl Iterator<Item = usize> {
    text.split("rank ").skip(1).filter_map(|rest| {
        let (number, deed) = rest.split_at(rest.find(' ')?);
        number.parse().ok().filter(|_| DEEDS.iter().any(|known| deed.starts_with(known)))
    })
}

impl Complaint {
    /// The error is from a communicator of `members`. What it quotes from that communicator's making has the numbers of the
    /// `parent`'s members.
    pub(crate) fn new(error: &Error, members: &[usize], parent: &[usize]) -> Complaint {
        let text = error.to_string();
        let named = Vec::from_iter(ranks_named_in(&text));
        let cause = match (error, &named[..]) {
            _ if text.contains("run out of file descriptors") || text.contains("Too many open files") => {
                Cause::OutOfDescriptors
            }
            (&Error::Network { rank, .. }, &[other]) => Cause::Network([members[rank], members[other]]),
            (Error::PeerLost { .. }, &[_, .., innermost]) if !text.contains("cannot reach it") => {
                Cause::Named(parent[innermost])
            }
            (&Error::PeerLost { rank, .. }, _) => Cause::Lost(members[rank]),
            (&Error::Aborted { rank, .. }, _) => Cause::Aborted(members[rank]),
            (&Error::Revoked { rank, .. }, _) => Cause::Revoked(members[rank]),
            (&Error::Expelled { rank, .. }, _) => Cause::Expelled(members[rank]),
            (&Error::Refused { rank, .. }, _) => Cause::Refused(members[rank]),
            (Error::Minority { .. }, _) => Cause::Minority,
            (_, &[.., culprit, _]) if text.contains("cannot reach it") => Cause::Named(members[culprit]),
            (_, &[.., innermost]) => Cause::Named(members[innermost]),
            _ => Cause::Other,
        };
        Complaint { cause, text }
    }
}
