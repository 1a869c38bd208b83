// SPDX-License-Identifier: Apache-2.0
//! Bruck's all-gather. In each round a rank sends all that it holds to the rank that many places
//! ahead, which doubles what it holds. A barrier gathers empty parts.

use std::collections::VecDeque;

use super::tree::distances;
use crate::base::{Error, Result};
use crate::wire::{Chunk, Piece};

/// Chunks are joined up to this size. Larger ones are passed on without being copied.
const SMALL_CHUNK: usize = 4 << 10;

pub(crate) struct Gather {
    rank: usize,
    size: usize,
    barrier: bool,
    /// The parts of this rank and those behind it, nearest first. The last round may bring a few twice.
    chunks: Vec<Chunk>,
    held: usize,
    /// That of the round under way.
    distance: usize,
    outbox: VecDeque<(usize, Piece)>,
}

impl Gather {
    /// Begins an all-gather, or with no part a barrier.
    pub(crate) fn new(rank: usize, size: usize, part: Option<&[u8]>) -> Gather {
        let bytes = postcard::to_stdvec(part.unwrap_or_default()).expect("bytes can be serialized").into();
        let chunks = vec![Chunk { count: 1, bytes }];
        let barrier = part.is_none();
        let mut gather = Gather { rank, size, barrier, chunks, held: 1, distance: 1, outbox: VecDeque::new() };
        gather.send_round();
        gather
    }

    /// Whose piece is needed next, until all have come.
    pub(crate) fn awaited(&self) -> Option<usize> {
        (self.distance < self.size).then(|| (self.rank + self.size - self.distance) % self.size)
    }

    /// Takes the next piece from the awaited rank.
    pub(crate) fn handle(&mut self, piece: Piece) -> Result<()> {
        let Some(peer) = self.awaited() else { return Ok(()) };
        let chunk = match piece {
            Piece::Parts { barrier, chunk } if barrier == self.barrier => chunk,
            Piece::Parts { barrier, .. } => {
                let (one, other) = if barrier { (peer, self.rank) } else { (self.rank, peer) };
                return Err(Error::Failed(format!("rank {one} called barrier where rank {other} called all_gather")));
            }
            Piece::Failed(error) => return Err(*error),
        };
        self.held += chunk.count;
        match self.chunks.last_mut() {
            Some(last) if last.bytes.len() + chunk.bytes.len() <= SMALL_CHUNK => {
                last.count += chunk.count;
                last.bytes = [&last.bytes[..], &chunk.bytes].concat().into();
            }
            _ => self.chunks.push(chunk),
        }
        if self.held >= self.size.min(2 * self.distance) {
            self.distance *= 2;
            self.send_round();
        }
        Ok(())
    }

    /// Sends `error` in place of the rounds that remain, so that nobody waits for this rank, and returns it.
    pub(crate) fn abandon(&mut self, mut error: Error) -> Error {
        // Only in the first round does a rank send without having waited for another.
        if let Error::TimedOut { missing, detail, .. } = &mut error
            && self.distance > 1
            && missing.first().copied() == self.awaited()
        {
            *detail = "that rank may itself be waiting for another".into();
        }
        for distance in distances(self.size).filter(|&distance| distance > self.distance) {
            let piece = Piece::Failed(error.for_peers_of(self.rank).into());
            self.outbox.push_back(((self.rank + distance) % self.size, piece));
        }
        error
    }

    /// The next piece to send, and to whom.
    pub(crate) fn poll_piece(&mut self) -> Option<(usize, Piece)> {
        self.outbox.pop_front()
    }

    /// Every rank's part, in rank order, once none is awaited.
    pub(crate) fn parts(&self) -> Result<Vec<&[u8]>> {
        let malformed = || Error::Failed("a rank sent a malformed part of an all-gather".into());
        let mut parts = Vec::with_capacity(self.size);
        for chunk in &self.chunks {
            let mut rest = &chunk.bytes[..];
            for _ in 0..chunk.count {
                let (part, after) = postcard::take_from_bytes(rest).map_err(|_| malformed())?;
                parts.push(part);
                rest = after;
            }
        }
        if parts.len() < self.size {
            return Err(malformed());
        }
        parts.truncate(self.size);
        parts.reverse();
        parts.rotate_right(self.rank + 1);
        Ok(parts)
    }

    fn send_round(&mut self) {
        let mut owed = self.distance.min(self.size.saturating_sub(self.distance));
        for chunk in &self.chunks {
            if owed == 0 {
                break;
            }
            owed = owed.saturating_sub(chunk.count);
            let piece = Piece::Parts { barrier: self.barrier, chunk: chunk.clone() };
            self.outbox.push_back(((self.rank + self.distance) % self.size, piece));
        }
    }
}
