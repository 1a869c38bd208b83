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
    Stream,
}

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
    Hello { nonce: [u8; NONCE], keyring: Keyring },
    Challenge { rank: usize, purpose: Purpose },
    Proof(Identity),
    Admission(Identity),
}

pub(crate) struct Handshake {
    secret: Secret,
    rank: usize,
    version: u32,
    awaiting: Awaiting,
    /// Every byte so far, in both directions.
    transcript: Vec<u8>,
    /// The rank that a refused hello claimed to be, if it was for this job.
    pub(crate) locked_out: Option<usize>,
}

impl Handshake {
    /// Begins as the dialer `me`, and returns the hello for rank `to`.
    pub(crate) fn dial(secret: Secret, me: Identity, to: usize, nonce: [u8; NONCE]) -> (Handshake, Vec<u8>) {
        let awaiting = Awaiting::Challenge { rank: to, purpose: me.purpose };
        let mut handshake = Handshake {
            secret,
            rank: me.rank,
            version: me.version,
            awaiting,
            transcript: Vec::new(),
            locked_out: None,
        };
        let words = [me.version, me.purpose as u32, me.rank as u32, to as u32].map(u32::to_le_bytes);
        let hello = handshake.sign(b"hello", &[&MAGIC, words.as_flattened(), &nonce]);
        (handshake, hello)
    }

    pub(crate) fn accept(keyring: impl Into<Keyring>, rank: usize, version: u32, nonce: [u8; NONCE]) -> Handshake {
        let keyring = keyring.into();
        let awaiting = Awaiting::Hello { nonce, keyring };
        Handshake { secret: keyring.secret, rank, version, awaiting, transcript: Vec::new(), locked_out: None }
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
    pub(crate) fn receive(&mut self, bytes: &[u8]) -> Step {
        self.transcript.extend_from_slice(bytes);
        let message = &self.transcript[self.span().start..];
        if !self.is_promising() && message.iter().zip(MAGIC).any(|(&got, expected)| got != expected) {
            return Step::Refuse(Vec::new());
        }
        if self.wanted() > 0 {
            return Step::Continue(Vec::new());
        }
        match self.awaiting {
            Awaiting::Hello { nonce, keyring } => self.answer_hello(nonce, keyring),
            Awaiting::Challenge { rank, purpose } if self.is_signed(b"challenge") => {
                self.awaiting = Awaiting::Admission(Identity { rank, version: self.word(HELLO, 0), purpose });
                Step::Continue(self.sign(b"proof", &[]))
            }
            Awaiting::Proof(peer) if self.is_signed(b"proof") => Step::Done(peer),
            Awaiting::Admission(peer) if message == ADMITTED => Step::Done(peer),
            _ => Step::Refuse(Vec::new()),
        }
    }

    fn answer_hello(&mut self, nonce: [u8; NONCE], keyring: Keyring) -> Step {
        if !self.is_signed(b"hello") {
            self.secret = keyring.own_id.unwrap_or(self.secret);
        }
        if let Some(peer) = self.caller().filter(|_| self.is_signed(b"hello")) {
            self.awaiting = Awaiting::Proof(peer);
            return Step::Continue(self.sign(b"challenge", &[&MAGIC, &self.version.to_le_bytes(), &nonce]));
        }
        let theirs = std::array::from_fn(|index| self.transcript[HELLO - TAG - NONCE + index]);
        let is_for_this_job = keyring.label.is_some_and(|label| label.recognises(theirs));
        self.locked_out = self.caller().filter(|_| is_for_this_job).map(|peer| peer.rank);
        // A plain no, or a rank of another job would take it for a busy moment and try again.
        Step::Refuse(vec![if self.locked_out.is_some() { Refusal::OtherSecret } else { Refusal::OtherJob } as u8])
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

    /// Who the hello says that it is from, if it is meant for this rank.
    fn caller(&self) -> Option<Identity> {
        let [version, purpose, from, to] = [0, 1, 2, 3].map(|index| self.word(0, index));
        let purpose = *[Purpose::Control, Purpose::Stream].get(purpose as usize)?;
        let good = to as usize == self.rank && (from as usize) < MAX_RANKS;
        good.then_some(Identity { rank: from as usize, version, purpose })
    }

    fn word(&self, message: usize, index: usize) -> u32 {
        u32::from_le_bytes(std::array::from_fn(|byte| self.transcript[message + MAGIC.len() + 4 * index + byte]))
    }

    fn sign(&mut self, name: &[u8], fields: &[&[u8]]) -> Vec<u8> {
        let start = self.transcript.len();
        self.transcript.extend(fields.concat());
        self.transcript.extend(self.secret.tag(&[name, &self.transcript]));
        self.transcript[start..].to_vec()
    }

    fn is_signed(&self, name: &[u8]) -> bool {
        let (signed, tag) = self.transcript.split_at(self.transcript.len() - TAG);
        self.secret.verify(&[name, signed], tag)
    }
}
