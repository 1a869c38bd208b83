// SPDX-License-Identifier: Apache-2.0
//! GPUDirect: NICs that read and write GPU memory themselves. This has never run on a GPU.

use std::io;
use std::os::fd::OwnedFd;

/// What the transport needs from the driver of a rank's GPU.
///
/// # Safety
/// `spare_word` is the address of an aligned word of the GPU's memory, which lasts as long as this, and which nothing
/// else uses.
pub unsafe trait Gpu: Send + Sync {
    /// A dma-buf that holds so many `bytes` at `address`, and their offset in it, if the driver can make one.
    fn dma_buf(&self, address: u64, bytes: u64) -> Option<(OwnedFd, u64)>;

    /// Returns once kernels can see all that NICs have written.
    fn flush(&self) -> io::Result<()>;

    /// Where to try the NICs out.
    fn spare_word(&self) -> u64;

    /// What the GPU sees there.
    fn read_spare_word(&self) -> io::Result<u64>;
}
