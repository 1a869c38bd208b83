// SPDX-License-Identifier: Apache-2.0
//! Mappings that several ranks read and write at once.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use memmap2::{MmapMut, MmapOptions, MmapRaw};
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};

/// Zeroed, page-aligned memory. It is never lent as a slice, since others may be writing to it.
/// Pages cost nothing until they are touched.
#[derive(Debug)]
pub struct Region(MmapRaw);

const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

fn new_file(bytes: usize) -> io::Result<OwnedFd> {
    let descriptor = fs::memfd_create("quoit", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&descriptor, bytes as u64)?;
    fs::fcntl_add_seals(&descriptor, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(descriptor)
}

/// An access past the end of a file would end the process.
fn check_size(descriptor: BorrowedFd, bytes: usize) -> io::Result<()> {
    if !fs::fcntl_get_seals(descriptor)?.contains(SealFlags::SHRINK) || fs::fstat(descriptor)?.st_size < bytes as i64 {
        return Err(io::Error::other(format!("the memory is not sure to hold {bytes} bytes")));
    }
    Ok(())
}

impl Region {
    /// Maps `bytes` bytes for the threads of this process.
    pub fn new(bytes: usize) -> io::Result<Region> {
        Ok(Region(MmapMut::map_anon(bytes)?.into()))
    }

    /// The same, with a descriptor by which other processes can map them. They have no name, so
    /// they end with their last mapping.
    pub fn shareable(bytes: usize) -> io::Result<(Region, OwnedFd)> {
        let descriptor = new_file(bytes)?;
        Ok((Region::of_peer(descriptor.as_fd(), bytes)?, descriptor))
    }

    /// Maps the first `bytes` bytes of what a peer made shareable.
    pub fn of_peer(descriptor: BorrowedFd, bytes: usize) -> io::Result<Region> {
        check_size(descriptor, bytes)?;
        MmapOptions::new().len(bytes).map_raw(descriptor.as_raw_fd()).map(Region)
    }

    /// Where it begins. This is never 0, even for an empty region.
    pub fn address(&self) -> u64 {
        self.0.as_mut_ptr().expose_provenance() as u64
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    /// Lets go of its pages. It keeps its address, and is as [`Region::new`] would make it.
    pub fn clear(&self) -> io::Result<()> {
        let start = self.0.as_mut_ptr().cast();
        let flags = MapFlags::FIXED | MapFlags::PRIVATE;
        // SAFETY: the range is this region's, stays mapped, and has no references into it.
        unsafe { mm::mmap_anonymous(start, self.bytes().max(1), ACCESS, flags) }?;
        Ok(())
    }

    /// The same, but as [`Region::shareable`] would.
    pub fn clear_to_share(&self) -> io::Result<OwnedFd> {
        let descriptor = new_file(self.bytes())?;
        self.switch_to(descriptor.as_fd()).map(|()| descriptor)
    }

    /// The same, but as [`Region::of_peer`] would.
    pub fn switch_to(&self, descriptor: BorrowedFd) -> io::Result<()> {
        check_size(descriptor, self.bytes())?;
        let start = self.0.as_mut_ptr().cast();
        let flags = MapFlags::FIXED | MapFlags::SHARED;
        // SAFETY: as in `clear`.
        unsafe { mm::mmap(start, self.bytes().max(1), ACCESS, flags, descriptor, 0) }?;
        Ok(())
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
    fn a_peer_sees_the_same_bytes_and_no_more() {
        let (own, descriptor) = Region::shareable(5000).unwrap();
        let peer = Region::of_peer(descriptor.as_fd(), 5000).unwrap();
        // SAFETY: both regions are that long, and only this thread uses them.
        unsafe {
            (own.address() as *mut u8).add(4999).write_volatile(7);
            assert_eq!((peer.address() as *const u8).add(4999).read_volatile(), 7);
        }
        assert!(own.address() != peer.address() && Region::of_peer(descriptor.as_fd(), 5001).is_err());
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        assert!(Region::new(1 << 60).is_err());
    }
}
