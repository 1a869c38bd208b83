// SPDX-License-Identifier: Apache-2.0
//! Reads at full speed from any address, as the parts of an uneven all-to-all begin anywhere.
//!
//! Each word is put together from the two aligned words that it lies in. Only a buffer's ends are read in smaller parts,
//! so nothing outside it is touched.

use super::{copy, Crew, Span, DEPTH};
use crate::abi::PIECE_BYTES;
use crate::arch::{self, unroll, Address, Reuse, Strided, WARP};

/// The packs that a thread has in flight, which is as many as in an aligned copy.
const PACKS: usize = 8;

/// The word that begins `skew` bytes into `low`. If that is none, `high` must be zero.
#[inline(always)]
fn straddling(low: u64, high: u64, skew: u32) -> u64 {
    low >> (8 * skew) | high << ((64 - 8 * skew) & 63)
}

impl Span {
    /// Does what `read_each` does, with as many loads in flight whatever the span's alignment.
    ///
    /// # Safety
    /// As for `read_each`.
    #[inline(always)]
    pub(crate) unsafe fn read_each_shifted(self, crew: Crew, take: impl Fn(u32, u64)) {
        let (words, skew) = (self.words(), self.address as u32 & 7);
        // The words from `first` to `end` lie in aligned words of the span. A lone word gains nothing by that.
        let (mut first, mut end) = (0, 0);
        if words > crew.size {
            first = u32::from(skew != 0);
            end = (((skew + self.bytes as u32) >> 3) - first).max(first);
        }
        for start in Strided::new(crew.index, crew.size * DEPTH as u32, end) {
            let index = |deep: usize| start + deep as u32 * crew.size;
            let is_wanted = |deep: usize| (index(deep) >= first) & (index(deep) < end);
            let mut halves = [[0; 2]; DEPTH];
            unroll!(for deep in DEPTH => {
                let at = (self.address & !7) + u64::from(index(deep)) * 8;
                halves[deep] =
                    [arch::load_if(is_wanted(deep), at, 0), arch::load_if(is_wanted(deep) & (skew != 0), at + 8, 0)];
            });
            unroll!(for deep in DEPTH => {
                if is_wanted(deep) {
                    take(index(deep), straddling(halves[deep][0], halves[deep][1], skew));
                }
            });
        }
        for edge in crew.share_of(words - (end - first)) {
            let index = if edge < first { edge } else { edge + (end - first) };
            take(index, self.word(index).read());
        }
    }
}

/// Does what `copy` does, as fast for any addresses and any size below 2 GiB.
///
/// # Safety
/// As for `copy`, but the buffers are apart.
#[inline(always)]
pub(crate) unsafe fn copy_tile(crew: Crew, bytes: u64, from: Address, to: Address) {
    // One thread of the CPU has long runs for buffers that lie alike.
    let is_plain = if crew.size == 1 { (from ^ to) & 15 == 0 } else { ((from | to) & 15) | (bytes % PIECE_BYTES) == 0 };
    if is_plain {
        copy(crew, bytes, from, to);
    } else {
        copy_shifted(crew, bytes as u32, from, to);
    }
}

/// The same for a rare path, to which it adds only a call on a GPU.
///
/// # Safety
/// As for `copy_tile`.
#[inline(always)]
pub(crate) unsafe fn copy_out_of_line(crew: Crew, bytes: u32, from: Address, to: Address) {
    if WARP == 1 {
        copy_tile(crew, bytes.into(), from, to);
    } else {
        copy_shifted(crew, bytes, from, to);
    }
}

/// Writes aligned packs, and single bytes before and after them.
#[inline(never)]
unsafe fn copy_shifted(crew: Crew, bytes: u32, from: Address, to: Address) {
    let gap = (to as u32).wrapping_neg() & 15;
    let skew = (from as u32).wrapping_add(gap) & 7;
    // A pack is made of aligned words that begin `skew` bytes before it, and end as far short of a word after it.
    let head = if gap < skew { gap + 16 } else { gap }.min(bytes);
    let packs = (bytes - head).saturating_sub(skew.wrapping_neg() & 7) / 16;
    let (edges, edge_at) = (bytes - 16 * packs, |edge| u64::from(if edge < head { edge } else { edge + 16 * packs }));
    // Most crews have a thread for each such byte, which is then in flight beside the packs.
    let own_byte = arch::load_part_if(crew.index < edges, from + edge_at(crew.index), 1, 0);
    let (source, destination) = ((from + u64::from(head)) & !7, to + u64::from(head));
    for start in Strided::new(0, crew.size * PACKS as u32, packs) {
        let pack = |deep: usize| start + crew.index + deep as u32 * crew.size;
        let mut words = [[0; 3]; PACKS];
        unroll!(for deep in PACKS => {
            let (is_wanted, at) = (pack(deep) < packs, source + u64::from(pack(deep)) * 16);
            words[deep] = [
                arch::load_if(is_wanted, at, 0),
                arch::load_if(is_wanted, at + 8, 0),
                arch::load_if(is_wanted & (skew != 0), at + 16, 0),
            ];
        });
        arch::issue_loads();
        unroll!(for deep in PACKS => {
            let [low, middle, high] = words[deep];
            let value = [straddling(low, if skew == 0 { 0 } else { middle }, skew), straddling(middle, high, skew)];
            arch::store_pack_if(pack(deep) < packs, destination + u64::from(pack(deep)) * 16, Reuse::Unknown, value);
        });
    }
    arch::store_part_if(crew.index < edges, to + edge_at(crew.index), 1, own_byte);
    for edge in Strided::new(crew.index + crew.size, crew.size, edges) {
        arch::store(to + edge_at(edge), 1, arch::load(from + edge_at(edge), 1));
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use core::cell::Cell;

    const ROOM: usize = 4400;

    #[repr(align(16))]
    struct Bytes([u8; ROOM]);

    fn pattern() -> Bytes {
        Bytes(core::array::from_fn(|at| (at % 251 + 1) as u8))
    }

    /// Gives `test` each size, with the threads of a crew of each size.
    fn for_each_crew(test: impl Fn(usize, &mut dyn Iterator<Item = Crew>)) {
        for (bytes, size) in (0..60).chain([300, 4321]).flat_map(|bytes| [1, 3, 32].map(|size| (bytes, size))) {
            test(bytes, &mut (0..size).map(|index| Crew { index, size }));
        }
    }

    #[test]
    fn a_copy_between_any_addresses_changes_its_bytes_and_no_others() {
        let source = pattern();
        for (from, to) in (0..16).flat_map(|from| (0..16).map(move |to| (from, to))) {
            for_each_crew(|bytes, crews| {
                let (mut found, mut expected) = (Bytes([0; ROOM]), [0; ROOM]);
                expected[to..][..bytes].copy_from_slice(&source.0[from..][..bytes]);
                let (from, to) = (source.0[from..].as_ptr() as Address, found.0[to..].as_mut_ptr() as Address);
                // SAFETY: both arrays have that many bytes there.
                crews.for_each(|crew| unsafe { copy_tile(crew, bytes as u64, from, to) });
                assert!(found.0 == expected, "{bytes} bytes from {from:x} to {to:x}");
            });
        }
    }

    #[test]
    fn each_word_at_any_address_is_read_once_and_the_last_is_padded() {
        let source = pattern();
        for start in 0..8 {
            for_each_crew(|bytes, crews| {
                let span = Span { address: source.0[start..].as_ptr() as Address, bytes: bytes as u64 };
                let (mut padded, taken) = ([0; ROOM], [(); ROOM / 8].map(|()| Cell::new(None)));
                padded[..bytes].copy_from_slice(&source.0[start..][..bytes]);
                let take = |index, word: u64| assert_eq!(taken[index as usize].replace(Some(word.to_le_bytes())), None);
                // SAFETY: the array has that many bytes there.
                crews.for_each(|crew| unsafe { span.read_each_shifted(crew, take) });
                for (index, (found, word)) in taken.iter().zip(padded.chunks(8)).enumerate() {
                    let expected = word.try_into().ok().filter(|_| 8 * index < bytes);
                    assert_eq!(found.get(), expected, "word {index} of {bytes} bytes at {start}");
                }
            });
        }
    }
}
