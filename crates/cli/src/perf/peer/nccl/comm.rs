// SPDX-License-Identifier: Apache-2.0
//! One of NCCL's ranks, which makes each collective as NCCL's users would.

use std::ffi::c_int;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use quoit::DataType;

use super::api::{Api, Handle, NO_WINDOWS, SUCCESS, Status, UniqueId, Window};
use crate::perf::call::Call;
use crate::perf::collective::Collective;
use crate::perf::element::Element;
use crate::perf::library::Library;
use crate::perf::operator::scalar_of;

/// `ncclNumTypes`.
const TYPES: usize = 12;
/// `NCCL_WIN_COLL_SYMMETRIC`.
const SYMMETRIC: c_int = 1;
/// `ncclScalarHostImmediate`.
const SCALAR_ON_HOST: c_int = 1;

/// It has no `Drop`, since ranks must leave together.
pub(in crate::perf::peer) struct Comm<'a> {
    api: &'a Api,
    handle: Handle,
    /// By type. Each is made at its first call, which is not timed, and freed with the communicator.
    premul_sums: [OnceLock<c_int>; TYPES],
    windows: Vec<Window>,
}

// SAFETY: NCCL lets any thread use a communicator.
unsafe impl Send for Comm<'_> {}
// SAFETY: `check` is thread-safe, and only the thread that holds the rank's workspace may make calls.
unsafe impl Sync for Comm<'_> {}

impl<'a> Comm<'a> {
    /// Makes a rank on the current context's GPU. It waits for all the other ranks.
    pub(super) fn join(api: &'a Api, id: UniqueId, rank: usize, ranks: usize) -> Result<Comm<'a>> {
        let mut handle = null_mut();
        // SAFETY: it writes one handle.
        let status = unsafe { (api.comm_init_rank)(&raw mut handle, ranks as c_int, id, rank as c_int) };
        api.check("ncclCommInitRank", status)?;
        Ok(Comm { api, handle, premul_sums: Default::default(), windows: Vec::new() })
    }

    /// It waits for all the other ranks.
    ///
    /// # Safety
    /// The memory is from `Api::allocate`, and lasts until the rank has left.
    pub(super) unsafe fn register(&mut self, (address, bytes): (u64, usize)) -> Result<()> {
        let register = self.api.register.context(NO_WINDOWS)?;
        let mut window = null_mut();
        // SAFETY: passed on to the caller; the handle is live, and it writes one more.
        let status = unsafe { register(self.handle, address as _, bytes, &raw mut window, SYMMETRIC) };
        self.api.check("ncclCommWindowRegister", status)?;
        ensure!(!window.is_null(), "NCCL has no symmetric windows on these GPUs, or with these settings");
        self.windows.push(window);
        Ok(())
    }

    /// One group with a call for each root, as vLLM makes its uneven calls. `issue` is given the root, and the address
    /// and the count of its part.
    fn for_each_root(&self, call: &Call, function: &str, issue: impl Fn(c_int, u64, usize) -> Status) -> Result<()> {
        let mut parts = (0..).zip(call.routes.parts.iter().zip(&call.routes.counts));
        self.api
            .group(|| parts.try_for_each(|(root, (&part, &count))| self.api.check(function, issue(root, part, count))))
    }

    /// One group, which sends each peer the first of its `parts` and receives the second from it.
    ///
    /// # Safety
    /// As for `Library::enqueue`, and the parts are within the workspace's buffers.
    unsafe fn exchange(
        &self,
        call: &Call,
        element: Element,
        parts: impl Fn(usize) -> (Range<usize>, Range<usize>),
    ) -> Result<()> {
        let (api, comm, stream, code) = (self.api, self.handle, call.stream.handle(), element.nccl_code);
        let address = |buffer: u64, part: &Range<usize>| buffer + (part.start * element.size()) as u64;
        // SAFETY: passed on to the caller; and the handle is live.
        api.group(|| unsafe {
            for peer in 0..call.ranks {
                let (send, receive) = parts(peer);
                let (from, to, peer) = (address(call.input, &send), address(call.output, &receive), peer as c_int);
                if !send.is_empty() {
                    api.check("ncclSend", (api.send)(from as _, send.len(), code, peer, comm, stream))?;
                }
                if !receive.is_empty() {
                    api.check("ncclRecv", (api.recv)(to as _, receive.len(), code, peer, comm, stream))?;
                }
            }
            Ok(())
        })
    }

    /// The call's `ncclRedOp_t`.
    fn operator(&self, call: &Call) -> Result<c_int> {
        let data_type = call.element.nccl_code;
        let premul_sum = &self.premul_sums[data_type as usize];
        if let Some(code) = call.operator.nccl_code().or_else(|| premul_sum.get().copied()) {
            return Ok(code);
        }
        let mut code = 0;
        let mut scalar = call.element.encode(scalar_of(call.rank)).to_le();
        // SAFETY: the handle is live. It reads one element before it returns, and writes one integer.
        let status = unsafe {
            (self.api.create_premul_sum)(
                &raw mut code,
                (&raw mut scalar).cast(),
                data_type,
                SCALAR_ON_HOST,
                self.handle,
            )
        };
        self.api.check("ncclRedOpCreatePreMulSum", status)?;
        Ok(*premul_sum.get_or_init(|| code))
    }
}

impl Library for Comm<'_> {
    unsafe fn enqueue(&self, call: &Call) -> Result<()> {
        let (api, comm, stream) = (self.api, self.handle, call.stream.handle());
        let (from, to, count, code) = (call.input as _, call.output as _, call.count, call.element.nccl_code);
        let (op, root) = (self.operator(call)?, call.root as c_int);
        // SAFETY: passed on to the caller; and the handle is live. A workspace has a byte for each rank.
        let (function, status) = unsafe {
            match (call.collective, api.all_to_all, api.gather, api.scatter) {
                (Collective::AllReduce, ..) => {
                    ("ncclAllReduce", (api.all_reduce)(from, to, count, code, op, comm, stream))
                }
                (Collective::AllGather, ..) => ("ncclAllGather", (api.all_gather)(from, to, count, code, comm, stream)),
                (Collective::ReduceScatter, ..) => {
                    ("ncclReduceScatter", (api.reduce_scatter)(from, to, count, code, op, comm, stream))
                }
                (Collective::Broadcast, ..) => {
                    ("ncclBroadcast", (api.broadcast)(from, to, count, code, root, comm, stream))
                }
                (Collective::Reduce, ..) => ("ncclReduce", (api.reduce)(from, to, count, code, op, root, comm, stream)),
                (Collective::AllToAll, Some(all_to_all), ..) => {
                    ("ncclAlltoAll", all_to_all(from, to, count, code, comm, stream))
                }
                (Collective::Gather, _, Some(gather), _) => {
                    ("ncclGather", gather(from, to, count, code, root, comm, stream))
                }
                (Collective::Scatter, .., Some(scatter)) => {
                    ("ncclScatter", scatter(from, to, count, code, root, comm, stream))
                }
                (Collective::AllGatherV, ..) => {
                    return self.for_each_root(call, "ncclBroadcast", |root, part, count| {
                        (api.broadcast)(from, part as _, count, code, root, comm, stream)
                    });
                }
                (Collective::ReduceScatterV, ..) => {
                    return self.for_each_root(call, "ncclReduce", |root, part, count| {
                        (api.reduce)(part as _, to, count, code, op, root, comm, stream)
                    });
                }
                // An empty message need not wait for its peer, so each carries a byte.
                (Collective::Barrier, ..) => {
                    return self.exchange(call, Element::of(DataType::U8)?, |peer| (0..1, peer..peer + 1));
                }
                _ => {
                    let parts = |peer: usize| (call.routes.sends[peer].clone(), call.routes.receives[peer].clone());
                    return self.exchange(call, call.element, parts);
                }
            }
        };
        api.check(function, status)
    }

    unsafe fn enqueue_group(&self, calls: &[Call]) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.api.group(|| calls.iter().try_for_each(|call| unsafe { self.enqueue(call) }))
    }

    fn check(&self) -> Result<()> {
        let mut state = SUCCESS;
        // SAFETY: the handle is live, and it writes one integer.
        let status = unsafe { (self.api.comm_get_async_error)(self.handle, &raw mut state) };
        self.api.check("ncclCommGetAsyncError", status)?;
        self.api.check("an NCCL call", state)
    }

    unsafe fn leave(&self) -> Result<()> {
        for &window in &self.windows {
            // SAFETY: passed on to the caller; and both handles are live.
            let status = unsafe { self.api.deregister.context(NO_WINDOWS)?(self.handle, window) };
            self.api.check("ncclCommWindowDeregister", status)?;
        }
        // SAFETY: passed on to the caller.
        self.api.check("ncclCommDestroy", unsafe { (self.api.comm_destroy)(self.handle) })
    }
}
