// SPDX-License-Identifier: Apache-2.0
//! A request that is ordered after all other work on its buffers.

use std::sync::Arc;

use quoit_kernels::abi::Upstream;

use super::snapshot::Snapshot;
use crate::base::call::Extent;
use crate::device::KeepAlive;
use crate::plan::Shape;
use crate::rank::Comm;
use crate::rank::parts::Parts;
use crate::rank::request::Request;
use crate::rank::storage::Use;
use crate::{OnFault, Result};

/// A request, and the call on another communicator that must have succeeded for it to run.
#[derive(Clone)]
pub(super) struct Ordered<'r, 'a> {
    pub(super) request: &'r Request<'a>,
    pub(super) upstream: Option<Use>,
    /// What it reads in place of its input.
    pub(super) snapshot: Option<Arc<Snapshot>>,
}

impl<'r, 'a> Ordered<'r, 'a> {
    pub(super) fn new(comm: &Comm, request: &'r Request<'a>) -> Result<Self> {
        let mut upstream: Option<Use> = None;
        for input in request.reads.into_iter().flatten() {
            upstream = Use::both(upstream, input.order_read(&comm.calls)?)?;
        }
        if let Some((output, _)) = request.writes {
            output.order_write(&comm.calls)?;
        }
        Ok(Ordered { request, upstream, snapshot: None })
    }

    /// For a request on no buffer.
    pub(super) fn unordered(request: &'r Request<'a>) -> Self {
        Ordered { request, upstream: None, snapshot: None }
    }

    pub(super) fn is_message(&self) -> bool {
        self.request.is_message()
    }

    /// What its kernel reads.
    pub(super) fn input(&self) -> Extent {
        let input = self.request.call.input;
        self.snapshot.as_ref().map_or(input, |snapshot| snapshot.copy_of(input))
    }

    pub(super) fn shape(&self) -> Shape {
        let call = &self.request.call;
        let bytes = self.request.parts.as_ref().map_or(call.bytes(), Parts::largest);
        Shape { collective: call.verb.collective(), bytes }
    }

    pub(super) fn upstream(&self) -> Upstream {
        self.upstream.as_ref().map_or(Upstream::default(), |used| used.calls.as_upstream(used.ticket))
    }

    pub(super) fn keep_alives(&self) -> impl Iterator<Item = KeepAlive> {
        let upstream = self.upstream.as_ref().map(|used| Arc::clone(&used.calls.monitor) as KeepAlive);
        let copy = self.snapshot.as_ref().map(|snapshot| snapshot.memory());
        self.request.storages().filter_map(|storage| storage.keep_alive()).chain(upstream).chain(copy)
    }

    /// On the CPU device nothing but the communicator can tell the caller that a call has ended.
    pub(super) fn holds_on_fault(&self, comm: &Comm) -> bool {
        self.request.stream.is_some() && comm.device().is_cuda() && comm.job.settings.on_fault != OnFault::Continue
    }
}
