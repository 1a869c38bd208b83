// SPDX-License-Identifier: Apache-2.0
//! How the two ends of a connection prove that they know the secret. The layout is the same in every
//! wire version, so that a difference of version can be believed, and named.
//!
//! | from | message | bytes |
//! |---|---|---|
//! | dialer | hello | magic 8, version 4, purpose 4, from 4, to 4, nonce 16, tag 32 |
//! | acceptor | challenge | magic 8, version 4, nonce 16, tag 32 |
//! | dialer | proof | tag 32 |
//! | acceptor | admission | 1 |
//!
//! `from` is a rank. `to` is [`ROOT`], or the endpoint in a rank's contact, which tells a listener that many meshes share
//! whose secret to expect.
//!
//! Each tag signs its message's name and every byte before it. A hello could be a replay, so its tag
//! admits nobody. It keeps strangers from getting a tag to guess the secret against, and tells at
//! once whom not to turn out when there are too many callers. A hello that is refused gets a [`Refusal`].

use super::keyring::{Keyring, NONCE, Refusal};
use crate::base::{MAX_RANKS, Secret};

/// Stands for the root where a rank is expected.
pub(crate) const ROOT: usize = u32::MAX as usize;
/// The acceptor's last word.
pub(crate) const ADMITTED: [u8; 1] = *b"+";

const MAGIC: [u8; 8] = *b"\x89quoit\r\n";
const TAG: usize = 32;
const HELLO: usize = MAGIC.len() + 16 + NONCE + TAG;
const CHALLENGE: usize = MAGIC.len() + 4 + NONCE + TAG;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    Control,
    /// For the data plane.
    Stream(StreamId),
}

/// Which of a rank's streams to one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StreamId {
    pub(crate) channel: u8,
    /// 0 for the channel's main stream. Any others are only for speed.
    pub(crate) index: u8,
}

/// The secrets of whomever a hello is addressed to, if the acceptor listens for it.
pub(crate) type Keys<'a> = &'a dyn Fn(usize) -> Option<Keyring>;

/// Who is at the other end, and what the connection is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Identity {
    pub(crate) rank: usize,
    pub(crate) version: u32,
    pub(crate) purpose: Purpose,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    /// Send these bytes, if there are any, and read on.
    Continue(Vec<u8>),
    /// The peer has proved itself. An acceptor that takes the connection now sends [`ADMITTED`].
    Done(Identity),
    /// Send these bytes and hang up.
    Refuse(Vec<u8>),
}

#[derive(Clone, Copy)]
enum Awaiting {
    Hello { nonce: [u8; NONCE] },
    Challenge { rank: usize, purpose: Purpose },
    Proof(Identity),
    Admission(Identity),
}

pub(crate) struct Handshake {
    /// An acceptor has none until it has read a good hello.
    secret: Option<Secret>,
    version: u32,
    awaiting: Awaiting,
    /// Every byte so far, in both directions.
    transcript: Vec<u8>,
    /// The rank that a refused hello claimed to be, if it was for this job.
    pub(crate) locked_out: Option<usize>,
}

impl Handshake {
    /// Begins as the dialer `me`, and returns the hello for `to`.
    pub(crate) fn dial(secret: Secret, me: Identity, to: usize, nonce: [u8; NONCE]) -> (Handshake, Vec<u8>) {
        let awaiting = Awaiting::Challenge { rank: to, purpose: me.purpose };
        let mut handshake = Handshake { secret: Some(secret), awaiting, ..Handshake::accept(me.version, nonce) };
        let purpose = match me.purpose {
            Purpose::Control => 0,
            Purpose::Stream(StreamId { channel, index }) => 1 + u32::from(u16::from_le_bytes([channel, index])),
        };
        let words = [me.version, purpose, me.rank as u32, to as u32].map(u32::to_le_bytes);
        let hello = handshake.sign(b"hello", &[&MAGIC, words.as_flattened(), &nonce]);
        (handshake, hello)
    }

    pub(crate) fn accept(version: u32, nonce: [u8; NONCE]) -> Handshake {
        let awaiting = Awaiting::Hello { nonce };
        Handshake { secret: None, version, awaiting, transcript: Vec::new(), locked_out: None }
    }

    /// Whom the hello is addressed to, once it has come.
    pub(crate) fn addressee(&self) -> Option<usize> {
        (self.transcript.len() >= HELLO).then(|| self.word(0, 3) as usize)
    }

    /// How many bytes the next message lacks. Any beyond those are not the handshake's.
    pub(crate) fn wanted(&self) -> usize {
        self.span().end - self.transcript.len()
    }

    /// Whether the peer has sent a good tag.
    pub(crate) fn is_promising(&self) -> bool {
        matches!(self.awaiting, Awaiting::Proof(_) | Awaiting::Admission(_))
    }

    /// What a dialer has had in place of a challenge, if that is from a listener of quoit's.
    pub(crate) fn refusal(&self) -> Option<Refusal> {
        [Refusal::OtherJob, Refusal::OtherSecret]
            .into_iter()
            .find(|&it| self.transcript.get(HELLO..) == Some(&[it as u8]))
    }

    /// Takes at most [`Handshake::wanted`] bytes.
    pub(crate) fn receive(&mut self, bytes: &[u8], keys: Keys) -> Step {
        self.transcript.extend_from_slice(bytes);
        let message = &self.transcript[self.span().start..];
        if !self.is_promising() && message.iter().zip(MAGIC).any(|(&got, expected)| got != expected) {
            return Step::Refuse(Vec::new());
        }
        if self.wanted() > 0 {
            return Step::Continue(Vec::new());
        }
        match self.awaiting {
            Awaiting::Hello { nonce } => self.answer_hello(nonce, keys),
            Awaiting::Challenge { rank, purpose } if self.is_signed(b"challenge") => {
                self.awaiting = Awaiting::Admission(Identity { rank, version: self.word(HELLO, 0), purpose });
                Step::Continue(self.sign(b"proof", &[]))
            }
            Awaiting::Proof(peer) if self.is_signed(b"proof") => Step::Done(peer),
            Awaiting::Admission(peer) if message == ADMITTED => Step::Done(peer),
            _ => Step::Refuse(Vec::new()),
        }
    }

    fn answer_hello(&mut self, nonce: [u8; NONCE], keys: Keys) -> Step {
        // A plain no, or a rank of another job would take it for a busy moment and try again.
        let refuse = |refusal: Refusal| Step::Refuse(vec![refusal as u8]);
        let (Some(peer), Some(keyring)) = (self.caller(), self.addressee().and_then(keys)) else {
            return refuse(Refusal::OtherJob);
        };
        for secret in [Some(keyring.secret), keyring.own_id] {
            self.secret = secret;
            if self.is_signed(b"hello") {
                self.awaiting = Awaiting::Proof(peer);
                return Step::Continue(self.sign(b"challenge", &[&MAGIC, &self.version.to_le_bytes(), &nonce]));
            }
        }
        let theirs = std::array::from_fn(|index| self.transcript[HELLO - TAG - NONCE + index]);
        if keyring.label.is_some_and(|label| label.recognises(theirs)) {
            self.locked_out = Some(peer.rank);
            return refuse(Refusal::OtherSecret);
        }
        refuse(Refusal::OtherJob)
    }

    /// Where in the transcript the next message lies.
    fn span(&self) -> std::ops::Range<usize> {
        let (start, length) = match self.awaiting {
            Awaiting::Hello { .. } => (0, HELLO),
            Awaiting::Challenge { .. } => (HELLO, CHALLENGE),
            Awaiting::Proof(_) => (HELLO + CHALLENGE, TAG),
            Awaiting::Admission(_) => (HELLO + CHALLENGE + TAG, ADMITTED.len()),
        };
        start..start + length
    }

    /// Who the hello says that it is from.
    fn caller(&self) -> Option<Identity> {
        let [version, purpose, from] = [0, 1, 2].map(|index| self.word(0, index));
        let purpose = match purpose.checked_sub(1) {
            None => Purpose::Control,
            Some(id) => {
                let [channel, index] = u16::try_from(id).ok()?.to_le_bytes();
                Purpose::Stream(StreamId { channel, index })
            }
        };
        ((from as usize) < MAX_RANKS).then_some(Identity { rank: from as usize, version, purpose })
    }

    fn word(&self, message: usize, index: usize) -> u32 {
        u32::from_le_bytes(std::array::from_fn(|byte| self.transcript[message + MAGIC.len() + 4 * index + byte]))
    }

    fn sign(&mut self, name: &[u8], fields: &[&[u8]]) -> Vec<u8> {
        let start = self.transcript.len();
        self.transcript.extend(fields.concat());
        let secret = self.secret.expect("an acceptor signs only after a good hello");
        self.transcript.extend(secret.tag(&[name, &self.transcript]));
        self.transcript[start..].to_vec()
    }

    fn is_signed(&self, name: &[u8]) -> bool {
        let (signed, tag) = self.transcript.split_at(self.transcript.len() - TAG);
        self.secret.is_some_and(|secret| secret.verify(&[name, signed], tag))
    }
}
