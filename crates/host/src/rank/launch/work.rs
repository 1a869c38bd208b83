// SPDX-License-Identifier: Apache-2.0
//! Builds what a queue launches.

use std::sync::Arc;

use quoit_kernels::abi::{Launch, Partners, Routes, Signature, Upstream};

use super::{Ordered, fused, lending, messages};
use crate::base::call::Summary;
use crate::device::{KeepAlive, Memory, Work};
use crate::plan::{Plan, Shape};
use crate::rank::parts::Parts;
use crate::rank::routing::Table;
use crate::{Communicator, OnFault, Result};

impl Ordered<'_, '_> {
    pub(super) fn shape(&self) -> Shape {
        let call = &self.request.call;
        let bytes = self.request.parts.as_ref().map_or(call.bytes(), Parts::largest);
        Shape { collective: call.verb.collective(), bytes }
    }

    pub(super) fn upstream(&self) -> Upstream {
        self.upstream.as_ref().map_or(Upstream::default(), |used| used.lane.as_upstream(used.ticket))
    }

    pub(super) fn keep_alives(&self) -> impl Iterator<Item = KeepAlive> {
        let upstream = self.upstream.as_ref().map(|used| Arc::clone(&used.lane.health) as KeepAlive);
        self.request.storages().filter_map(|storage| storage.keep_alive()).chain(upstream)
    }

    pub(super) fn launch(&self, comm: &Communicator, plan: &Plan) -> Launch {
        let (job, rank, call) = (&comm.job, comm.rank(), &self.request.call);
        tracing::trace!(rank, ?call, ?plan);
        let signature = Signature {
            collective: call.verb.collective(),
            data_type: call.data_type.code(),
            operator: call.verb.op().code(),
            schedule: plan.schedule,
            root: call.verb.rank() as u32,
        };
        Launch {
            scratch: job.scratches[comm.seat.index],
            control: job.health.control(rank),
            input: call.input.address,
            output: call.output.address,
            flow: plan.flow,
            tile: plan.tile,
            header: lending::header(comm, self.request, plan, signature),
            summary: Summary::new(call.verb, call.count, signature).0,
            id: comm.lane.next_launch_id(),
            ticket: 0,
            upstream: self.upstream(),
            rank: comm.seat.index as u32,
            ranks: job.health.near.len() as u32,
            signature,
            holds_on_fault: self.holds_on_fault(comm),
            flag_delay_us: job.planner.knobs.flag_delay_us as u8,
            layout: job.planner.layout,
            scratches: job.scratches,
            next: 0,
            list_words: 0,
            scalar: call.verb.op().scalar().map(|scalar| scalar.value).unwrap_or_default(),
            routes: Routes::default(),
            ring: comm.seat.ring,
            network: job.network,
            remote_ends: 0,
            windows: [0; 2],
            trace_ring: comm.trace_ring,
        }
    }

    /// On the CPU device nothing but the communicator can tell the caller that a call has ended.
    pub(super) fn holds_on_fault(&self, comm: &Communicator) -> bool {
        self.request.stream.is_some() && comm.device().is_cuda() && comm.job.settings.on_fault != OnFault::Continue
    }
}

pub(super) fn work(comm: &Communicator, plan: Plan, launch: Launch, keep: impl IntoIterator<Item = KeepAlive>) -> Work {
    let mut keep = [Arc::clone(&comm.job) as KeepAlive].into_iter().chain(keep);
    let keep_alives = std::array::from_fn(|_| keep.next());
    debug_assert!(keep.next().is_none());
    Work {
        plan,
        launch,
        fused: None,
        awaited: None,
        rank: comm.rank(),
        bytes: 0,
        health: Arc::clone(&comm.job.health),
        keep_alives,
    }
}

/// One keep_alive for all of `requests`.
pub(super) fn keep_all(requests: &[Ordered]) -> KeepAlive {
    Arc::new(requests.iter().flat_map(Ordered::keep_alives).collect::<Vec<_>>())
}

/// Puts `values` where the rank's kernels can read them.
pub(super) fn list<T: Copy>(comm: &Communicator, values: &[T]) -> Result<Arc<dyn Memory>> {
    let memory = comm.backend().host_mapped(size_of_val(values))?;
    // SAFETY: the memory is new, that large, and aligned to a cache line.
    unsafe { (memory.address() as *mut T).copy_from_nonoverlapping(values.as_ptr(), values.len()) };
    Ok(memory)
}

/// Gives `launch` its list, and returns the memory that holds it if it is long.
pub(super) fn attach(comm: &Communicator, launch: &mut Launch, words: &[u64]) -> Result<Option<KeepAlive>> {
    if launch.carry_list(words) {
        return Ok(None);
    }
    let memory = list(comm, words)?;
    launch.next = memory.address();
    Ok(Some(memory))
}

/// One collective.
pub(super) fn call(comm: &Communicator, ordered: &Ordered) -> Result<Work> {
    if let Some(Table::Host(sides)) = &ordered.request.table
        && let Some(work) = messages::small_all_to_all_v(comm, ordered, sides)
    {
        return Ok(work);
    }
    let (mut plan, call) = (comm.job.planner.plan(ordered.shape()), &ordered.request.call);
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
    plan.kernel = comm.job.planner.kernel_for(&plan, &launch, offsets);
    let keep = ordered.keep_alives().chain(memory).chain(windows.map(|window| window as KeepAlive));
    let awaited = comm.job.planner.awaits_peers(&plan, true, call.size()).then(Partners::default);
    Ok(Work { awaited, ..work(comm, plan, launch, keep) })
}

pub(super) fn can_chain(comm: &Communicator, ordered: &Ordered) -> bool {
    comm.job.planner.plan_for_chain(ordered.shape()).is_some()
}

/// Two or more collectives that `can_chain`, in one launch.
pub(super) fn chain(comm: &Communicator, calls: &[Ordered]) -> Result<Work> {
    let (plans, launches) = links(comm, calls);
    linked(comm, calls, plans[0], &launches)
}

/// The same for calls that make a fused group.
pub(super) fn fused(comm: &Communicator, calls: &[Ordered], fit: fused::Fit) -> Result<Work> {
    let (plans, mut launches) = links(comm, calls);
    let largest = plans.iter().map(|plan| plan.flow.piece).max().unwrap_or(0);
    let (plan, fused) = (comm.job.planner.fused(plans[0], calls.len(), largest), fused::describe(fit, &mut launches));
    Ok(Work { fused: Some(fused), ..linked(comm, calls, plan, &launches)? })
}

fn links(comm: &Communicator, calls: &[Ordered]) -> (Vec<Plan>, Vec<Launch>) {
    let plans: Vec<_> = calls.iter().filter_map(|call| comm.job.planner.plan_for_chain(call.shape())).collect();
    let launches = calls.iter().zip(&plans).map(|(call, plan)| call.launch(comm, plan)).collect();
    (plans, launches)
}

fn linked(comm: &Communicator, calls: &[Ordered], plan: Plan, launches: &[Launch]) -> Result<Work> {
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
