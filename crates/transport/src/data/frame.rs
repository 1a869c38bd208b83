// SPDX-License-Identifier: Apache-2.0
//! Puts as a stream of bytes: a header of six little-endian words, and then any payload.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::{Landing, Payload, Put};

pub(super) const HEADER_BYTES: usize = 48;
/// In the first word, above the size: the payload is in the header's last two words.
const HAS_WORDS: u64 = 1 << 32;

pub(super) fn header(put: &Put) -> [u8; HEADER_BYTES] {
    let (size, [first, second]) = match put.payload {
        Payload::Bytes(_, bytes) => (bytes.into(), [0; 2]),
        Payload::Words(words, count) => (HAS_WORDS | u64::from(count), words),
    };
    bytemuck::cast([size, put.target, put.signal, put.value, first, second].map(u64::to_le))
}

/// The addresses in this are all in the landing.
#[derive(Debug)]
struct Arriving {
    at: u64,
    left: usize,
    signal: u64,
    value: u64,
}

/// Carries out the puts in one peer's stream. It does no I/O.
#[derive(Debug)]
pub struct Decoder {
    landing: Landing,
    header: Vec<u8>,
    arriving: Option<Arriving>,
}

/// # Safety
/// `address` is aligned, and in a landing.
unsafe fn word<'a>(address: u64) -> &'a AtomicU64 {
    // SAFETY: passed on to the caller.
    unsafe { AtomicU64::from_ptr(address as *mut u64) }
}

impl Decoder {
    /// For a stream that is at its start.
    pub fn new(landing: Landing) -> Decoder {
        Decoder { landing, header: Vec::with_capacity(HEADER_BYTES), arriving: None }
    }

    /// Takes the stream's next bytes. After an error the stream is of no more use.
    pub fn feed(&mut self, mut bytes: &[u8]) -> Result<(), &'static str> {
        while !bytes.is_empty() {
            let wanted = self.arriving.as_ref().map_or(HEADER_BYTES - self.header.len(), |put| put.left);
            let (part, rest) = bytes.split_at(wanted.min(bytes.len()));
            bytes = rest;
            if let Some(Arriving { at, .. }) = self.arriving {
                // SAFETY: the landing has that much room there.
                unsafe { (at as *mut u8).copy_from_nonoverlapping(part.as_ptr(), part.len()) };
                self.landed(part.len());
                continue;
            }
            self.header.extend_from_slice(part);
            if let Ok(header) = bytemuck::try_pod_read_unaligned::<[u64; 6]>(&self.header) {
                self.header.clear();
                self.begin(header.map(u64::from_le)).ok_or("it wrote outside the memory that it may write to")?;
            }
        }
        Ok(())
    }

    fn begin(&mut self, [size, target, signal, value, first, second]: [u64; 6]) -> Option<()> {
        let words_at =
            |offset: u64, count| self.landing.address(offset, 8 * count).filter(|_| offset.is_multiple_of(8));
        let signal = words_at(signal, 1)?;
        let (at, left) = match size.checked_sub(HAS_WORDS) {
            None => (self.landing.address(target, size)?, size as usize),
            Some(count @ ..=2) => {
                for (address, value) in
                    (words_at(target, count)?..).step_by(8).zip([first, second]).take(count as usize)
                {
                    // SAFETY: `words_at` checked it. Relaxed: the signal releases it.
                    unsafe { word(address) }.store(value, Relaxed);
                }
                (0, 0)
            }
            Some(_) => return None,
        };
        self.arriving = Some(Arriving { at, left, signal, value });
        self.landed(0);
        Some(())
    }

    /// The address and the size of the payload that the stream goes on with, for a reader that can put it there.
    pub(super) fn room(&self) -> Option<(u64, usize)> {
        self.arriving.as_ref().map(|put| (put.at, put.left))
    }

    /// Takes note that the first `bytes` bytes of the `room` are filled.
    pub(super) fn landed(&mut self, bytes: usize) {
        let Some(put) = &mut self.arriving else { return };
        (put.at, put.left) = (put.at + bytes as u64, put.left - bytes);
        if put.left == 0 {
            // SAFETY: `begin` checked it. Release: whoever sees the signal sees the payload.
            unsafe { word(put.signal) }.store(put.value, Release);
            self.arriving = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds a landing that is words 2 to 13 of 16, in pieces of `step` bytes.
    fn land(stream: &[u8], step: usize) -> (Result<(), &'static str>, [u64; 16]) {
        let mut memory = [0u64; 16];
        // SAFETY: the memory outlives the decoder, and is read only after it.
        let mut decoder = Decoder::new(unsafe { Landing::new(memory.as_mut_ptr() as u64, 16..112) });
        (stream.chunks(step).try_for_each(|part| decoder.feed(part)), memory)
    }

    fn put(payload: Payload, target: u64, signal: u64) -> Vec<u8> {
        header(&Put { id: 0, peer: 0, payload, target, signal, value: 9 }).to_vec()
    }

    #[test]
    fn puts_land_however_the_stream_is_cut() {
        let stream = [put(Payload::Bytes(0, 9), 16, 32), vec![1; 9], put(Payload::Words([5, 6], 1), 104, 40)].concat();
        for step in 1..=stream.len() {
            let expected = [0, 0, 0x0101_0101_0101_0101, 1, 9, 9, 0, 0, 0, 0, 0, 0, 0, 5, 0, 0];
            assert_eq!(land(&stream, step), (Ok(()), expected));
        }
    }

    #[test]
    fn a_signal_waits_for_the_last_byte() {
        assert_eq!(land(&[put(Payload::Bytes(0, 9), 16, 32), vec![1; 8]].concat(), 100).1[4], 0);
    }

    #[test]
    fn nothing_lands_outside_the_landing() {
        let (bytes, words) = (|count| Payload::Bytes(0, count), |count| Payload::Words([5, 6], count));
        let puts = [
            put(bytes(8), 8, 32),
            put(bytes(9), 104, 32),
            put(bytes(8), u64::MAX - 3, 32),
            put(bytes(u32::MAX), 16, 32),
            put(bytes(0), 16, 112),
            put(bytes(0), 16, 33),
            put(words(2), 104, 32),
            put(words(1), 20, 32),
            put(words(3), 16, 32),
        ];
        for put in puts {
            let (outcome, memory) = land(&[put, vec![1; 16]].concat(), 100);
            assert!(outcome.is_err() && memory == [0; 16]);
        }
    }
}
