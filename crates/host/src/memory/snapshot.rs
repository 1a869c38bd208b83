// SPDX-License-Identifier: Apache-2.0
//! Device memory's contents, kept on the host.

use std::ops::Range;

use crate::Result;
use crate::base::element::host_zeroes;
use crate::device::Backend;

const CHUNK: usize = 512 << 10;

/// Runs of bytes and their addresses. Zeroes at the end of a chunk are left out, as new pages hold them anyway.
#[derive(Default)]
pub(crate) struct Snapshot(Vec<(u64, Vec<u8>)>);

impl Snapshot {
    /// # Safety
    /// The device has those bytes from `address` on, and nothing is writing to them.
    pub(crate) unsafe fn add(&mut self, backend: &dyn Backend, address: u64, bytes: Range<usize>) -> Result<()> {
        let mut chunk = host_zeroes::<u8>(CHUNK)?;
        for start in bytes.clone().step_by(CHUNK) {
            let (at, chunk) = (address + start as u64, &mut chunk[..CHUNK.min(bytes.end - start)]);
            // SAFETY: passed on to the caller.
            unsafe { backend.read(at, chunk) }?;
            let is_blank = |line: &&[u8]| line.iter().fold(0, |bits, byte| bits | byte) == 0;
            let blank: usize = chunk.rchunks(256).take_while(is_blank).map(<[u8]>::len).sum();
            let mut kept = host_zeroes(chunk.len() - blank)?;
            kept.copy_from_slice(&chunk[..chunk.len() - blank]);
            self.0.push((at, kept));
        }
        Ok(())
    }

    /// # Safety
    /// All that was added has pages again, and nothing is accessing them.
    pub(crate) unsafe fn restore(&self, backend: &dyn Backend) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.0.iter().try_for_each(|(address, bytes)| unsafe { backend.write(*address, bytes) })
    }

    /// Fills `bytes` with what was at `address`, which was added.
    pub(crate) fn read(&self, address: u64, bytes: &mut [u8]) {
        bytes.fill(0);
        for (at, run) in &self.0 {
            let (start, end) = (address.max(*at), (address + bytes.len() as u64).min(at + run.len() as u64));
            if start < end {
                let within = |first: u64| (start - first) as usize..(end - first) as usize;
                bytes[within(address)].copy_from_slice(&run[within(*at)]);
            }
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.iter().map(|(_, bytes)| bytes.len()).sum()
    }
}
