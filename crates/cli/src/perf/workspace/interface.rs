// SPDX-License-Identifier: Apache-2.0
//! What a workspace offers on either device.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use quoit::{Device, RawStream, ShareableMemory};

use crate::perf::library::Library;

/// The most bytes that move between the host and a workspace at once.
pub(in crate::perf) const CHUNK: usize = 2 << 20;
/// All ones is a NaN in every float type, and the inputs are chosen so that it is never a right result.
pub(in crate::perf) const POISON: u8 = 0xff;
const NO_KERNELS: &str = "only a GPU has an empty kernel";

/// Freeing GPU memory waits for the whole GPU, so a workspace is dropped only when all ranks are idle.
pub(in crate::perf) trait Workspace: Send {
    /// Lets this thread use the workspace.
    fn make_current(&self) -> Result<()>;

    fn buffers(&self) -> &Buffers;

    fn buffers_mut(&mut self) -> &mut Buffers;

    fn stream(&self) -> RawStream;

    /// Copies up to a chunk into the input, from byte `start` on.
    fn write_input(&mut self, start: usize, bytes: &[u8]) -> Result<()>;

    /// Fetches up to a chunk of the output.
    fn read_output(&mut self, bytes: Range<usize>) -> Result<&[u8]>;

    /// Queues the poisoning of the output's first bytes.
    fn poison_output(&self, bytes: usize) -> Result<()>;

    /// Queues a copy of the input's first bytes to the output, from byte `start` on.
    fn copy_input_to_output(&self, bytes: usize, start: usize) -> Result<()>;

    /// Loading can wait for the whole GPU, so all ranks must be idle.
    fn load_empty_kernel(&mut self) -> Result<()> {
        bail!(NO_KERNELS)
    }

    /// Queues the kernel that was loaded, as plainly as the driver allows.
    fn launch_empty_kernel(&self) -> Result<()> {
        bail!(NO_KERNELS)
    }

    /// Waits for all that is queued, or until `library`, which queued it, reports a failure.
    fn wait(&self, library: Option<&dyn Library>) -> Result<()>;

    /// Makes a graph of what `enqueue` queues, ready to launch, if the device has graphs.
    fn capture(&self, enqueue: &dyn Fn() -> Result<()>) -> Result<Option<Box<dyn Graph>>>;
}

/// A buffer's memory, which is freed when this is dropped.
pub(in crate::perf) trait Allocation: Send {
    fn address(&self) -> u64;
}

impl Allocation for ShareableMemory {
    fn address(&self) -> u64 {
        ShareableMemory::address(self)
    }
}

/// What makes buffers in place of the device's ordinary allocator. A GPU's context is current when it is called.
pub(in crate::perf) type Allocator<'a> = Option<&'a dyn Fn(Device, usize) -> Result<Box<dyn Allocation>>>;

/// It has no `Drop`, since a graph may be destroyed only while all ranks are idle.
pub(in crate::perf) trait Graph {
    fn launch(&self) -> Result<()>;

    fn destroy(self: Box<Self>) -> Result<()>;
}

/// Two aligned allocations of one size, each used from `offset` bytes on.
pub(in crate::perf) struct Buffers {
    input: u64,
    output: u64,
    capacity: usize,
    pub(in crate::perf) offset: usize,
    _memory: Vec<Box<dyn Allocation>>,
}

impl Buffers {
    pub(super) fn new(capacity: usize, allocate: impl Fn() -> Result<Box<dyn Allocation>>) -> Result<Buffers> {
        let (input, output) = (allocate()?, allocate()?);
        Ok(Buffers {
            input: input.address(),
            output: output.address(),
            capacity,
            offset: 0,
            _memory: vec![input, output],
        })
    }

    /// The address and the size of each allocation.
    pub(in crate::perf) fn allocations(&self) -> [(u64, usize); 2] {
        [(self.input, self.capacity), (self.output, self.capacity)]
    }

    /// The address of that range of the input.
    pub(in crate::perf) fn input(&self, bytes: Range<usize>) -> Result<u64> {
        Ok(self.input + self.locate(bytes)?)
    }

    /// The address of that range of the output.
    pub(in crate::perf) fn output(&self, bytes: Range<usize>) -> Result<u64> {
        Ok(self.output + self.locate(bytes)?)
    }

    fn locate(&self, bytes: Range<usize>) -> Result<u64> {
        ensure!(self.offset + bytes.end <= self.capacity, "bytes {bytes:?} are outside the buffer");
        Ok((self.offset + bytes.start) as u64)
    }
}
