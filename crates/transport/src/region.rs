// SPDX-License-Identifier: Apache-2.0
//! Mappings that several ranks read and write at once.

use std::io;

use memmap2::{MmapMut, MmapRaw};

/// Zeroed, page-aligned memory. It is never lent as a slice, since others may be writing to it.
/// Pages cost nothing until they are touched.
#[derive(Debug)]
pub struct Region(MmapRaw);

impl Region {
    /// Maps `bytes` bytes for the threads of this process.
    pub fn new(bytes: usize) -> io::Result<Region> {
        Ok(Region(MmapMut::map_anon(bytes)?.into()))
    }

    /// Where it begins. This is never 0, even for an empty region.
    pub fn address(&self) -> u64 {
        self.0.as_mut_ptr().expose_provenance() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_is_aligned_and_zeroed() {
        for bytes in [0, 1, 100_000] {
            let region = Region::new(bytes).unwrap();
            assert!(region.address() != 0 && region.address().is_multiple_of(4096));
            // SAFETY: the region is that long, and nothing else uses it.
            let contents = unsafe { std::slice::from_raw_parts(region.address() as *const u8, bytes) };
            assert!(contents.iter().all(|&byte| byte == 0));
        }
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        assert!(Region::new(1 << 60).is_err());
    }
}
