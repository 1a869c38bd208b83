// SPDX-License-Identifier: Apache-2.0
//! All that ranks and the root say to each other.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::contact::Contact;
use super::origin::Origin;
use super::recovery::{BranchMessage, Decision, Round, Vote};
use crate::base::{Digest, Error, MAX_MESSAGE, MAX_RANKS};

const MAX_REASON: usize = 4 << 10;
const MAX_TERMS: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Frame {
    // From a rank to the root.
    CheckIn(Box<CheckIn>),
    /// The welcome has arrived.
    Linking,
    /// The rank has everybody's contact.
    Ready,
    /// The rank cannot go on, and asks for the result.
    Quit(Box<Error>),

    // From the root to a rank.
    /// The check-in has arrived. Sent again once it is known in which rank's process the root is.
    CheckedIn {
        host: Option<usize>,
    },
    /// Everybody has come.
    Welcome {
        /// Of the ranks at each of `distances` ahead.
        contacts: Vec<Contact>,
        /// Whether all have one id, whose secret is then the job's.
        has_one_id: bool,
        /// For a rank on the root's host: the address at which other hosts have reached that.
        own_address: Option<IpAddr>,
    },
    /// How the start-up ended, for all ranks.
    Finished(Result<(), Box<Error>>),

    // Between ranks.
    /// The dialer's first frame: it has taken up the link, and will say goodbye on it.
    Open,
    Message(Message),
    News(Item),
    /// A rank that stays has read a goodbye, and will pass it on with all that came before it.
    Noted,

    /// To a root, from another rank 0 that wants its port.
    Rival(Provenance),
    /// To the root, from a rank that has waited so long.
    WhoIsMissing(std::time::Duration),
    /// The answer, as a timeout.
    Missing(Box<Error>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CheckIn {
    pub(crate) size: usize,
    pub(crate) terms: Vec<(String, String)>,
    pub(crate) contact: Contact,
    /// Whether the root is in this rank's process.
    pub(crate) hosts_root: bool,
    /// Where the rank has reached the root, if that is on another host.
    pub(crate) remote_root: Option<IpAddr>,
    pub(crate) provenance: Provenance,
}

/// How a rank has come to meet at an address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Provenance {
    /// Of the id that it has, and whether another process made that.
    pub(crate) id: Option<Digest>,
    pub(crate) is_handed: bool,
    pub(crate) origin: Option<Origin>,
}

/// What one rank sends to one other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Message {
    User {
        channel: u8,
        bytes: Vec<u8>,
    },
    Piece {
        channel: u8,
        call: u64,
        piece: Piece,
    },
    /// A piece of the start-up's all-gather.
    Contacts(Piece),
    /// Becomes news.
    Told(Vec<u8>),
    Vote(Round, Vote),
    Branch(Box<BranchMessage>),
    /// The answer to the receiver's claim of this number.
    Ballot {
        number: u64,
        consents: bool,
    },
    /// Passed from link to link until it has come to `to`, so that it needs no new connection.
    Ping {
        from: usize,
        to: usize,
    },
    /// The answer, which travels likewise.
    Pong {
        from: usize,
        to: usize,
        is_out_of_descriptors: bool,
    },
}

/// Part of a round of an all-gather or a barrier.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Piece {
    Parts { barrier: bool, chunk: Chunk },
    Failed(Box<Error>),
}

/// The parts of `count` ranks, each after its length.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub(crate) count: usize,
    pub(crate) bytes: Arc<[u8]>,
}

/// News as it travels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Item {
    Announced {
        rank: usize,
        number: u64,
        bytes: Arc<[u8]>,
    },
    /// If it `lives_on`, it is still in the job, by another mesh.
    Left {
        rank: usize,
        reason: Arc<str>,
        lives_on: bool,
    },
    /// If it `has_hung_up`, it was not silent: a connection was closed or refused, as a death or a firewall would do.
    Lost {
        rank: usize,
        reason: Arc<str>,
        has_hung_up: bool,
    },
    Resigned {
        rank: usize,
        reason: Arc<str>,
        lives_on: bool,
    },
    /// `rank` was the root.
    Decided {
        rank: usize,
        instance: u64,
        decision: Decision,
    },
    /// A process watcher has seen the end of this lost rank's process.
    Dead {
        rank: usize,
    },
    /// `rank` asks that `members`, which rise, be the side that goes on.
    Claimed {
        rank: usize,
        number: u64,
        members: Arc<[usize]>,
    },
    /// That claim has failed, and binds nobody.
    Withdrawn {
        rank: usize,
        number: u64,
    },
    /// `rank` is silent, and its host is not. `number` counts its earlier pauses.
    Paused {
        rank: usize,
        number: u64,
    },
    /// Its own answer to that.
    Woke {
        rank: usize,
        number: u64,
    },
}

impl Frame {
    /// Roughly what it takes to hold it.
    pub(crate) fn weight(&self) -> usize {
        match self {
            Frame::Message(message) => message.weight(),
            _ => 64,
        }
    }

    /// Whether it keeps to the limits that hold in any job.
    pub(crate) fn is_valid(&self) -> bool {
        match self {
            Frame::CheckIn(check_in) => {
                (1..=MAX_RANKS).contains(&check_in.size)
                    && CheckIn::admits(&check_in.terms).is_ok()
                    && check_in.contact.listen.is_valid()
            }
            Frame::Welcome { contacts, .. } => contacts.iter().all(|contact| contact.listen.is_valid()),
            Frame::Message(Message::User { bytes, .. } | Message::Told(bytes)) => bytes.len() <= MAX_MESSAGE,
            Frame::Message(Message::Piece { piece, .. } | Message::Contacts(piece)) => match piece {
                Piece::Parts { chunk, .. } => (1..=chunk.bytes.len()).contains(&chunk.count),
                Piece::Failed(_) => true,
            },
            Frame::News(Item::Announced { bytes, .. }) => bytes.len() <= MAX_MESSAGE,
            Frame::News(Item::Left { reason, .. } | Item::Lost { reason, .. } | Item::Resigned { reason, .. }) => {
                reason.len() <= MAX_REASON
            }
            Frame::Message(Message::Branch(message)) => match &**message {
                BranchMessage::Invitation { invitation, .. } => invitation.root.is_valid(),
                _ => true,
            },
            _ => true,
        }
    }
}

impl CheckIn {
    pub(crate) fn admits(terms: &[(String, String)]) -> Result<(), Error> {
        match terms.iter().map(|(name, value)| name.len() + value.len() + 2).sum::<usize>() {
            ..=MAX_TERMS => Ok(()),
            bytes => Err(Error::Invalid(format!("the shared settings take {bytes} bytes; the limit is {MAX_TERMS}"))),
        }
    }
}

impl Message {
    /// Roughly what it takes to hold it.
    pub(crate) fn weight(&self) -> usize {
        64 + match self {
            Message::User { bytes, .. } | Message::Told(bytes) => bytes.len(),
            Message::Piece { piece: Piece::Parts { chunk, .. }, .. } => chunk.bytes.len(),
            _ => 0,
        }
    }
}

/// As much of a reason as may be sent.
pub(crate) fn clip(reason: &str) -> &str {
    let end = (0..=MAX_REASON.min(reason.len())).rfind(|&end| reason.is_char_boundary(end));
    &reason[..end.unwrap_or(0)]
}
