// SPDX-License-Identifier: Apache-2.0
//! Builds what a queue launches.

use std::sync::Arc;

use quoit_kernels::abi::{Launch, Partners, Routes, Signature, Upstream};

use super::{Ordered, fused, lending, messages};
use crate::base::call::Summary;
use crate::device::{KeepAlive, KeepAlives, Memory, Work};
use crate::plan::{Plan, Shape};
use crate::rank::Comm;
use crate::rank::parts::Parts;
use crate::rank::routing::Table;
use crate::{OnFault, Result};

impl Ordered<'_, '_> {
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
        self.request.storages().filter_map(|storage| storage.keep_alive()).chain(upstream)
    }

    pub(super) fn launch(&self, comm: &Comm, plan: &Plan) -> Launch {
        let (rank, call) = (comm.rank(), &self.request.call);
        tracing::trace!(rank, ?call, ?plan);
        let signature = Signature {
            collective: call.verb.collective(),
            data_type: call.data_type.code(),
            operator: call.verb.op().code(),
            schedule: plan.schedule,
            root: call.verb.rank() as u32,
        };
        Launch {
            scratch: comm.scratches[comm.job.local_rank],
            control: comm.monitor.recorder.control,
            input: call.input.address,
            output: call.output.address,
            flow: plan.flow,
            tile: plan.tile,
            header: lending::header(comm, self.request, plan, signature),
            summary: Summary::new(call.verb, call.count, signature).0,
            id: comm.calls.next_launch_id(),
            ticket: 0,
            upstream: self.upstream(),
            rank: comm.job.local_rank as u32,
            ranks: comm.job.local_ranks.len() as u32,
            signature,
            holds_on_fault: self.holds_on_fault(comm),
            flag_delay_us: comm.planner.knobs.flag_delay_us as u8,
            layout: comm.planner.layout,
            scratches: comm.scratches,
            next: 0,
            list_words: 0,
            scalar: call.verb.op().scalar().map(|scalar| scalar.value).unwrap_or_default(),
            routes: Routes::default(),
            ring: comm.ring,
            network: comm.network,
            remote_ends: 0,
            windows: [0; 2],
            trace_ring: comm.trace_ring,
        }
    }

    /// On the CPU device nothing but the communicator can tell the caller that a call has ended.
    pub(super) fn holds_on_fault(&self, comm: &Comm) -> bool {
        self.request.stream.is_some() && comm.device().is_cuda() && comm.job.settings.on_fault != OnFault::Continue
    }
}

pub(super) fn work(comm: &Comm, plan: Plan, launch: Launch, keep: impl IntoIterator<Item = KeepAlive>) -> Work {
    let keep_alives = KeepAlives { shared: Some(comm.resources.clone()), own: keep.into_iter().collect() };
    let Plan { kernel, blocks, threads, .. } = plan;
    Work { kernel, blocks, threads, launch, fused: None, awaited: None, bytes: 0, keep_alives }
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
    launch.next = memory.address();
    Ok(Some(memory))
}

/// One collective.
pub(super) fn call(comm: &Comm, ordered: &Ordered) -> Result<Work> {
    if let Some(Table::Host(sides)) = &ordered.request.table
        && let Some(work) = messages::small_all_to_all_v(comm, ordered, sides)
    {
        return Ok(work);
    }
    let (mut plan, call) = (comm.planner.plan(ordered.shape()), &ordered.request.call);
    let mut launch = ordered.launch(comm, &plan);
    let (parts, memory) = match &ordered.request.table {
        None => ([0; 4], None),
        Some(Table::Raw(parts)) => (*parts, None),
        Some(Table::Buffer(table, order)) => (order.map(|part| table.address() + part * 8 * comm.size() as u64), None),
        Some(Table::Host(sides)) => {
            let words = sides.iter().flat_map(|ranges| {
                ranges.iter().map(|range| range.len() as u64).chain(ranges.iter().map(|range| range.start as u64))
            });
            ([0; 4], attach(comm, &mut launch, &words.collect::<Vec<_>>())?)
        }
    };
    let lengths = [call.input, call.output].map(|buffer| buffer.bytes / call.data_type.size() as u64);
    launch.routes = Routes { counts: [parts[0], parts[2]], offsets: [parts[1], parts[3]], lengths };
    let (mut memory, mut offsets) = (memory, 0);
    if let Some(parts) = &ordered.request.parts {
        (memory, offsets) = (attach(comm, &mut launch, &parts.list())?, parts.offset_bits());
        // The LL kernel would take `next` for the next launch of a chain.
        launch.routes.offsets[0] = std::mem::take(&mut launch.next);
    }
    let windows = lending::offer_windows(comm, ordered.request, &mut plan, &mut launch).into_iter().flatten();
    plan.kernel = comm.planner.kernel_for(&plan, &launch, offsets);
    let keep = ordered.keep_alives().chain(memory).chain(windows.map(|window| window as KeepAlive));
    let awaited = comm.planner.awaits_peers(plan.blocks, true, call.size()).then(Partners::default);
    Ok(Work { awaited, ..work(comm, plan, launch, keep) })
}

pub(super) fn can_chain(comm: &Comm, ordered: &Ordered) -> bool {
    comm.planner.plan_for_chain(ordered.shape()).is_some()
}

/// Two or more collectives that `can_chain`, in one launch.
pub(super) fn chain(comm: &Comm, calls: &[Ordered]) -> Result<Work> {
    let (plans, launches) = links(comm, calls);
    linked(comm, calls, plans[0], &launches)
}

/// The same for calls that make a fused group.
pub(super) fn fused(comm: &Comm, calls: &[Ordered], fit: fused::Fit) -> Result<Work> {
    let (plans, mut launches) = links(comm, calls);
    let largest = plans.iter().map(|plan| plan.flow.piece).max().unwrap_or(0);
    let (plan, fused) = (comm.planner.fused(plans[0], calls.len(), largest), fused::describe(fit, &mut launches));
    Ok(Work { fused: Some(fused), ..linked(comm, calls, plan, &launches)? })
}

fn links(comm: &Comm, calls: &[Ordered]) -> (Vec<Plan>, Vec<Launch>) {
    let plans: Vec<_> = calls.iter().filter_map(|call| comm.planner.plan_for_chain(call.shape())).collect();
    let launches = calls.iter().zip(&plans).map(|(call, plan)| call.launch(comm, plan)).collect();
    (plans, launches)
}

fn linked(comm: &Comm, calls: &[Ordered], plan: Plan, launches: &[Launch]) -> Result<Work> {
    let memory = list(comm, &launches[1..])?;
    let mut first = launches[0];
    // SAFETY: the list holds that many launches, and no kernel knows of it yet.
    let rest = unsafe { std::slice::from_raw_parts_mut(memory.address() as *mut Launch, launches.len() - 1) };
    first.next = rest.iter_mut().rev().fold(0, |next, launch| {
        launch.next = next;
        std::ptr::from_mut(launch) as u64
    });
    Ok(work(comm, plan, first, [keep_all(calls), memory as KeepAlive]))
}
