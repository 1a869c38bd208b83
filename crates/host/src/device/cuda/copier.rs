// SPDX-License-Identifier: Apache-2.0
//! Copies on a stream that has nothing else, and that waits for no other.

use std::sync::Arc;
use std::thread;

use cust::stream::StreamFlags;
use cust::sys;

use super::driver::{Handle, NOT_READY, call, check, status};
use super::memory::Pinned;
use super::{Context, cleanup};
use crate::Result;
use crate::device::{Copier, Memory};

pub(super) struct GpuCopier {
    context: Arc<Context>,
    stream: Handle<sys::CUstream_st>,
    /// For `add`.
    word: Pinned,
    #[cfg(feature = "ib")]
    flags: Option<super::gdrcopy::Flags>,
    is_busy: bool,
}

impl GpuCopier {
    pub(super) fn new(context: Arc<Context>) -> Result<GpuCopier> {
        let (_current, word) = (context.enter()?, Pinned::zeroed(&context, 8)?);
        let (flags, mut least, mut greatest) = (StreamFlags::NON_BLOCKING.bits(), 0, 0);
        // The driver may use a kernel for a copy within one GPU, and that should not queue behind the user's blocks.
        // SAFETY: the first writes two integers, and the second one handle.
        let stream = Handle::from(|stream| unsafe {
            call!(cuCtxGetStreamPriorityRange(&raw mut least, &raw mut greatest))?;
            call!(cuStreamCreateWithPriority(stream, flags, greatest))
        })?;
        Ok(GpuCopier {
            #[cfg(feature = "ib")]
            flags: super::gdrcopy::Flags::open(&context),
            context,
            stream,
            word,
            is_busy: false,
        })
    }

    /// A proxy's thread runs on while the process exits.
    fn in_context<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        cleanup::fail_if_exiting(|| self.context.enter().map(|_current| work()))
    }
}

impl Copier for GpuCopier {
    /// A copy engine does not split an aligned word.
    unsafe fn copy(&mut self, to: u64, from: u64, bytes: u64, _: bool) -> Result<()> {
        self.is_busy = true;
        // SAFETY: the caller answers for both ranges.
        self.in_context(|| unsafe { call!(cuMemcpyAsync(to, from, bytes as usize, self.stream.0)) })?
    }

    fn finish(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_busy) {
            return Ok(());
        }
        // A copy may wait for room among the user's kernels, and a wait inside the driver would hold up an exit.
        loop {
            // SAFETY: the stream is this one's own.
            let query = || match unsafe { status!(cuStreamQuery(self.stream.0)) } {
                NOT_READY => None,
                status => Some(check("cuStreamQuery", status)),
            };
            match self.in_context(query)? {
                Some(outcome) => return outcome,
                None => thread::yield_now(),
            }
        }
    }

    #[cfg(feature = "ib")]
    fn keep_only(&mut self, is_wanted: &dyn Fn(u32) -> bool) {
        self.flags.iter_mut().for_each(|flags| flags.keep_only(is_wanted));
    }

    #[cfg_attr(not(feature = "ib"), allow(unused_variables))]
    unsafe fn add(&mut self, key: u32, word: u64, amount: u64) -> Result<()> {
        #[cfg(feature = "ib")]
        {
            self.finish()?;
            // SAFETY: the caller answers for the word.
            if self.flags.as_mut().and_then(|flags| unsafe { flags.add(key, word, amount) }).is_some() {
                return Ok(());
            }
        }
        let sum = self.word.address() as *mut u64;
        // SAFETY: the caller answers for the word, and this one's own is accessed only between copies.
        unsafe {
            self.copy(sum as u64, word, 8, true)?;
            self.finish()?;
            sum.write_volatile(sum.read_volatile().wrapping_add(amount));
            self.copy(word, sum as u64, 8, true)?;
        }
        self.finish()
    }
}

impl Drop for GpuCopier {
    fn drop(&mut self) {
        // If either fails the context or the process is ending, and its copies and streams with it.
        let _ = self.finish();
        // SAFETY: the stream is this one's own, and idle.
        let _ = self.in_context(|| unsafe { status!(cuStreamDestroy_v2(self.stream.0)) });
    }
}
