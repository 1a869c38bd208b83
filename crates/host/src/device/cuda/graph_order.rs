// SPDX-License-Identifier: Apache-2.0
//! Keeps a rank's graph replays and eager calls in the order in which they were launched.
//!
//! Each of them waits for one event, and records it afresh when it has ended. A graph does both with nodes,
//! which take the event as it stands when the graph is launched.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use cust::sys;

use super::Context;
use super::capture::Capture;
use super::driver::{Handle, call, new_event, status};
use crate::Result;
use crate::device::KeepAlives;

type Node = Handle<sys::CUgraphNode_st>;

/// `CU_EVENT_WAIT_EXTERNAL`: the wait becomes a node of the graph.
const EXTERNAL: u32 = 1;

/// Its methods need its context to be current, and a stream that is valid there.
pub(super) struct GraphOrder {
    order: Arc<OrderEvent>,
    /// The node that records the event in the latest capture, and those that it follows.
    finish: Option<(Node, Vec<Node>)>,
}

/// Graphs keep it, as they may outlive the queue.
struct OrderEvent {
    event: Handle<sys::CUevent_st>,
    context: Arc<Context>,
}

impl GraphOrder {
    pub(super) fn new(context: Arc<Context>) -> Result<GraphOrder> {
        Ok(GraphOrder { order: Arc::new(OrderEvent { event: new_event()?, context }), finish: None })
    }

    pub(super) unsafe fn wait(&self, stream: sys::CUstream) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { call!(cuStreamWaitEvent(stream, self.order.event.0, 0)) }
    }

    pub(super) unsafe fn record(&self, stream: sys::CUstream) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { call!(cuEventRecord(self.order.event.0, stream)) }
    }

    /// Comes before the rank's first call in a capture.
    pub(super) unsafe fn wait_in(&mut self, capture: &Capture, stream: sys::CUstream) -> Result<()> {
        self.finish = None;
        capture.keep(KeepAlives { shared: Some(self.order.clone()), ..KeepAlives::default() })?;
        // SAFETY: passed on to the caller.
        unsafe { call!(cuStreamWaitEvent(stream, self.order.event.0, EXTERNAL)) }
    }

    /// Comes after each call in a capture. Any may be the last, so one node is moved along behind them. Nothing
    /// follows that node, and so it delays none of the graph's kernels.
    pub(super) unsafe fn record_in(&mut self, capture: &Capture, stream: sys::CUstream) -> Result<()> {
        let (graph, event) = (capture.graph, self.order.event.0);
        let (mut state, mut tips, mut count) = (sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE, null(), 0);
        // SAFETY: the driver's list is copied before its next call. A graph may be changed while it is captured, other
        // than by removing nodes.
        unsafe {
            call!(cuStreamGetCaptureInfo_v2(
                stream,
                &raw mut state,
                null_mut(),
                null_mut(),
                &raw mut tips,
                &raw mut count
            ))?;
            let tips: Vec<Node> = (0..count).map(|index| Handle(*tips.add(index))).collect();
            let new = || Handle::from(|node| call!(cuGraphAddEventRecordNode(node, graph, null(), 0, event)));
            let (finish, earlier) = self.finish.take().map_or_else(|| new().map(|node| (node, Vec::new())), Ok)?;
            for node in &earlier {
                call!(cuGraphRemoveDependencies(graph, &raw const node.0, &raw const finish.0, 1))?;
            }
            for node in &tips {
                call!(cuGraphAddDependencies(graph, &raw const node.0, &raw const finish.0, 1))?;
            }
            self.finish = Some((finish, tips));
        }
        Ok(())
    }
}

impl Drop for OrderEvent {
    fn drop(&mut self) {
        if let Ok(_current) = self.context.enter() {
            // SAFETY: neither the queue nor any graph is left to use it. This does not wait.
            unsafe { status!(cuEventDestroy_v2(self.event.0)) };
        }
    }
}

/// The latest capture that a queue has joined, and an event after its latest call there.
pub(super) struct Captured {
    id: Option<u64>,
    pub(super) event: Handle<sys::CUevent_st>,
    /// From the first capture on, if the queue orders graphs.
    pub(super) graph_order: Option<GraphOrder>,
}

impl Captured {
    pub(super) fn new() -> Result<Captured> {
        Ok(Captured { id: None, event: new_event()?, graph_order: None })
    }

    /// Adds what `put` queues to `capture`, after the queue's earlier calls there.
    ///
    /// # Safety
    /// `capture` is on `stream`, which is valid in the current context. That is the queue's.
    pub(super) unsafe fn join(
        &mut self,
        capture: &Capture,
        keep_alives: KeepAlives,
        put: impl FnOnce() -> Result<()>,
        stream: sys::CUstream,
    ) -> Result<()> {
        // SAFETY: passed on to the caller; and the event is this one's own.
        unsafe {
            if self.id == Some(capture.id) {
                // A capture can span streams, and this rank's calls must still run one at a time.
                call!(cuStreamWaitEvent(stream, self.event.0, 0))?;
            } else if let Some(graph_order) = &mut self.graph_order {
                graph_order.wait_in(capture, stream)?;
            }
            if self.id != Some(capture.id) || !keep_alives.own.is_empty() {
                capture.keep(keep_alives)?;
            }
            put()?;
            self.graph_order.iter_mut().try_for_each(|graph_order| graph_order.record_in(capture, stream))?;
            call!(cuEventRecord(self.event.0, stream))?;
        }
        self.id = Some(capture.id);
        Ok(())
    }
}
