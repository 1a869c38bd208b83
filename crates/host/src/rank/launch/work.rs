// SPDX-License-Identifier: Apache-2.0
//! Builds what a queue launches, and submits it.

use std::sync::Arc;

use quoit_kernels::abi::{Launch, Routes, Signature, Tracing};

use super::{Ordered, lending};
use crate::base::call::{Summary, Verb};
use crate::device::{KeepAlive, KeepAlives, Memory, Work};
use crate::monitor::Event;
use crate::plan::{self, Local, Plan, Task, Windows};
use crate::rank::Comm;
use crate::{Error, RawStream, Result};

/// This rank's plan for `task`, of which `windows` tells where the first call's buffers are.
pub(super) fn select_with(comm: &Comm, task: Task, windows: &dyn Fn() -> Windows) -> Plan {
    let local = Local { ranks: comm.node().ranks.len(), multicasts: comm.registry.multicasts(), windows };
    plan::select(task, &comm.planner, local)
}

/// The same for a task that lends no buffers.
pub(super) fn select(comm: &Comm, task: Task) -> Plan {
    select_with(comm, task, &|| Windows::None)
}

/// A kernel's parameters, but for any list and any windows.
pub(super) fn launch(comm: &Comm, ordered: &Ordered, plan: &Plan) -> Launch {
    let (rank, call) = (comm.rank(), &ordered.request.call);
    tracing::trace!(rank, ?call, ?plan);
    let signature = Signature {
        collective: call.verb.collective(),
        data_type: call.data_type.code(),
        operator: call.verb.op().code(),
        schedule: plan.schedule,
        root: call.verb.rank() as u32,
    };
    Launch {
        state: comm.state,
        control: comm.monitor.recorder.control,
        input: ordered.input().address,
        output: call.output.address,
        flow: plan.flow,
        tile: plan.tile,
        header: lending::header(comm, ordered.request, plan, signature),
        summary: Summary::new(call.verb, call.count, signature).0,
        id: comm.calls.next_launch_id(),
        ticket: 0,
        upstream: ordered.upstream(),
        rank: comm.node().index as u32,
        ranks: comm.node().ranks.len() as u32,
        signature,
        holds_on_fault: ordered.holds_on_fault(comm),
        flag_delay_us: comm.planner.knobs.flag_delay_us as u8,
        layout: comm.planner.layout,
        table: comm.scratches,
        next_launch: 0,
        long_list: 0,
        list_words: 0,
        scalar: call.verb.op().scalar().map(|scalar| scalar.value).unwrap_or_default(),
        routes: Routes::default(),
        ring: comm.ring,
        network: comm.network,
        remote_ends: 0,
        stripes: plan.stripes,
        windows: [0; 2],
        tracing: if comm.trace_ring == 0 { Tracing::OFF } else { Tracing::ON },
        trace_ring: comm.trace_ring,
        kernel: plan.kernel as u8,
        program: plan.program,
        lines_tile: plan.lines_tile,
    }
}

pub(super) fn work(comm: &Comm, plan: Plan, launch: Launch, keep: impl IntoIterator<Item = KeepAlive>) -> Work {
    let keep_alives = KeepAlives { shared: Some(comm.resources.clone()), own: keep.into_iter().collect() };
    let Plan { kernel, blocks, threads, .. } = plan;
    Work { kernel, blocks, threads, launch, fused: None, awaited: None, marker: None, bytes: 0, keep_alives }
}

/// One keep-alive for all of `requests`.
pub(super) fn keep_all(requests: &[Ordered]) -> KeepAlive {
    Arc::new(requests.iter().flat_map(Ordered::keep_alives).collect::<Vec<_>>())
}

/// Puts `values` where the rank's kernels can read them.
pub(super) fn list<T: Copy>(comm: &Comm, values: &[T]) -> Result<Arc<dyn Memory>> {
    let memory = comm.backend().host_mapped(size_of_val(values))?;
    // SAFETY: the memory is new, that large, and aligned to a cache line.
    unsafe { (memory.address() as *mut T).copy_from_nonoverlapping(values.as_ptr(), values.len()) };
    Ok(memory)
}

/// Gives `launch` its list, and returns the memory that holds it if it is long.
pub(super) fn attach(comm: &Comm, launch: &mut Launch, words: &[u64]) -> Result<Option<KeepAlive>> {
    if launch.carry_list(words) {
        return Ok(None);
    }
    let memory = list(comm, words)?;
    launch.long_list = memory.address();
    Ok(Some(memory))
}

pub(super) fn submit(
    comm: &Comm,
    mut work: Result<Work>,
    calls: &[Ordered],
    streams: &[Option<RawStream>],
) -> Result<()> {
    if let Ok(work) = &mut work {
        work.bytes = calls.iter().fold(0, |sum, ordered| sum.wrapping_add(ordered.request.call.size()));
    }
    if streams.iter().any(Option::is_some) {
        comm.monitor.mark_unwatched();
    }
    // Before the launch: once that is queued, a receiver may take its message and leave at any moment.
    let absent_receiver = calls.iter().find_map(|ordered| match ordered.request.call.verb {
        Verb::Send { peer } if comm.monitor.has_departed(peer) => Some(peer),
        _ => None,
    });
    // SAFETY: requests are sound to run, and the work keeps their buffers, on which all other work
    // is ordered before it.
    let submitted = work.and_then(|work| unsafe { comm.calls.queue.submit(work, streams) });
    while comm.job.settings.hooks.launch_outlasts_a_peer() && !comm.job.faults.has_any_departed() {
        std::thread::yield_now();
    }
    if let Some(peer) = absent_receiver {
        comm.monitor.handle(Event::SendsInVain(peer));
    }
    submitted.map_err(|error| give_up(comm, error))
}

/// Fails the rank, so that peers do not wait for a call that it cannot make. A bad argument is let
/// off, as the caller can mend it and call again.
pub(super) fn give_up(comm: &Comm, error: Error) -> Error {
    match error {
        Error::InvalidArgument { .. } => error,
        _ => comm.job.faults.fail(error),
    }
}
