// SPDX-License-Identifier: Apache-2.0
//! All that ranks and the desk say to each other.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Beat, Decision, Note, Process, Round, Vote};
use crate::control::secret::Digest;
use crate::control::{Error, MAX_MESSAGE, MAX_RANKS, Origin};

/// The most addresses that a rank offers.
pub(crate) const MAX_ADDRESSES: usize = 16;
const MAX_REASON: usize = 4 << 10;
const MAX_TERMS: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Frame {
    // From a rank to the desk.
    CheckIn(Box<CheckIn>),
    /// The welcome has arrived.
    Linking,
    /// The rank has everybody's card.
    Ready,
    /// The rank cannot go on, and asks for the verdict.
    Quit(Box<Error>),

    // From the desk to a rank.
    /// The check-in has arrived. Sent again once it is known in which rank's process the desk is.
    Seated {
        host: Option<usize>,
    },
    /// Everybody has come.
    Welcome {
        /// Of the ranks at each of `distances` ahead.
        cards: Vec<Card>,
        /// Whether all have one id, whose secret is then the job's.
        has_one_id: bool,
    },
    /// How the start-up ended, for all ranks.
    Verdict(Result<(), Box<Error>>),

    // Between ranks.
    /// The dialer's first frame: it has taken up the link, and will say goodbye on it.
    Open,
    Mail(Mail),
    News(Item),
    /// A rank that stays has read a goodbye, and will pass it on with all that came before it.
    Noted,
    Beat(Beat),
    /// The sender's process, which the receiver may be able to watch.
    Process(Process),

    /// To a desk, from another rank 0 that wants its port.
    Rival(Provenance),
}

/// Where somebody listens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Card {
    pub(crate) port: u16,
    /// Best first.
    pub(crate) addresses: Vec<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CheckIn {
    pub(crate) size: usize,
    pub(crate) terms: Vec<(String, String)>,
    pub(crate) card: Card,
    /// Whether the desk is in this rank's process.
    pub(crate) hosts_desk: bool,
    /// Whether the desk is on another host.
    pub(crate) remote: bool,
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
pub(crate) enum Mail {
    Message {
        channel: u8,
        bytes: Vec<u8>,
    },
    Piece {
        channel: u8,
        call: u64,
        piece: Piece,
    },
    /// A piece of the start-up's all-gather.
    Cards(Piece),
    /// Becomes news.
    Told(Vec<u8>),
    Vote(Round, Vote),
    Note(Box<Note>),
    /// The answer to the receiver's claim of this number.
    Ballot {
        number: u64,
        consents: bool,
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
    /// A witness has seen the end of this lost rank's process.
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
}

impl Frame {
    /// Whether it keeps to the limits that hold in any job.
    pub(crate) fn is_valid(&self) -> bool {
        match self {
            Frame::CheckIn(check_in) => {
                (1..=MAX_RANKS).contains(&check_in.size)
                    && CheckIn::admits(&check_in.terms).is_ok()
                    && check_in.card.is_valid()
            }
            Frame::Welcome { cards, .. } => cards.iter().all(Card::is_valid),
            Frame::Mail(Mail::Message { bytes, .. } | Mail::Told(bytes)) => bytes.len() <= MAX_MESSAGE,
            Frame::Mail(Mail::Piece { piece, .. } | Mail::Cards(piece)) => match piece {
                Piece::Parts { chunk, .. } => (1..=chunk.bytes.len()).contains(&chunk.count),
                Piece::Failed(_) => true,
            },
            Frame::News(Item::Announced { bytes, .. }) => bytes.len() <= MAX_MESSAGE,
            Frame::News(Item::Left { reason, .. } | Item::Lost { reason, .. } | Item::Resigned { reason, .. }) => {
                reason.len() <= MAX_REASON
            }
            Frame::Mail(Mail::Note(note)) => match &**note {
                Note::Invitation { invitation, .. } => invitation.desk.is_valid(),
                _ => true,
            },
            _ => true,
        }
    }
}

impl Card {
    pub(crate) fn is_valid(&self) -> bool {
        self.port != 0 && (1..=MAX_ADDRESSES).contains(&self.addresses.len())
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.addresses.iter().all(IpAddr::is_loopback)
    }

    /// The places to dial, beginning with `first`.
    pub(crate) fn candidates(&self, first: Option<IpAddr>) -> Vec<SocketAddr> {
        let others = self.addresses.iter().copied().filter(|&address| Some(address) != first);
        first.into_iter().chain(others).map(|address| SocketAddr::new(address, self.port)).collect()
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

impl Mail {
    /// Roughly what it takes to hold it.
    pub(crate) fn weight(&self) -> usize {
        64 + match self {
            Mail::Message { bytes, .. } | Mail::Told(bytes) => bytes.len(),
            Mail::Piece { piece: Piece::Parts { chunk, .. }, .. } => chunk.bytes.len(),
            _ => 0,
        }
    }
}

/// As much of a reason as may be sent.
pub(crate) fn clip(reason: &str) -> &str {
    let end = (0..=MAX_REASON.min(reason.len())).rfind(|&end| reason.is_char_boundary(end));
    &reason[..end.unwrap_or(0)]
}
