// SPDX-License-Identifier: Apache-2.0
//! Builds the launch of a collective, or of several that share one.

use std::cell::LazyCell;
use std::sync::Arc;

use quoit_kernels::Kernel;
use quoit_kernels::abi::{Launch, Partners, Routes};

use super::lending::{self, InWindows};
use super::work::{attach, keep_all, launch, list, select, select_with, work};
use super::{Ordered, fused, messages};
use crate::Result;
use crate::device::{KeepAlive, Work};
use crate::plan::{CollectiveCall, Lending, Plan, Task, Windows};
use crate::rank::Comm;
use crate::rank::routing::Table;

/// All that its plan may depend on.
pub(super) fn describe(comm: &Comm, ordered: &Ordered) -> CollectiveCall {
    let request = ordered.request;
    let call = &request.call;
    let largest_part = match &request.table {
        Some(Table::Host(sides)) => sides.iter().flatten().map(|range| range.len() as u64).max(),
        _ => None,
    };
    CollectiveCall {
        shape: ordered.shape(),
        is_float_sum: call.verb.op().code().is_float_sum(call.data_type.code()),
        input: ordered.input(),
        output: call.output,
        may_lend: lending::allowed(comm, request),
        has_aligned_parts: request.parts.as_ref().is_none_or(|parts| parts.offset_bits().is_multiple_of(16)),
        largest_part: largest_part.map(|elements| elements.saturating_mul(call.data_type.size() as u64)),
        needs_own_launch: call.verb.op().scalar().is_some() || ordered.upstream.is_some(),
    }
}

/// The launch of the first of `requests`, and of as many more as its plan says, with their number. `calls` describe them.
pub(super) fn first_launch(comm: &Comm, requests: &[Ordered], calls: &[CollectiveCall]) -> Result<(Work, usize)> {
    let first = &requests[0];
    let in_windows = LazyCell::new(|| InWindows::find(comm, first.request));
    let plan =
        select_with(comm, Task::Collectives(calls), &|| in_windows.as_ref().map_or(Windows::None, InWindows::kind));
    let work = match plan.lending {
        _ if plan.calls > 1 => chain(comm, &requests[..plan.calls], plan),
        Lending::Windows => single(comm, first, plan, in_windows.as_ref()),
        _ => single(comm, first, plan, None),
    };
    Ok((work?, plan.calls))
}

/// `lent` are the windows that it offers.
fn single(comm: &Comm, ordered: &Ordered, plan: Plan, lent: Option<&InWindows>) -> Result<Work> {
    let mut launch = launch(comm, ordered, &plan);
    let long_list = match (&ordered.request.table, &ordered.request.parts) {
        (Some(Table::Host(sides)), _) if plan.kernel == Kernel::SmallAllToAllV => {
            attach(comm, &mut launch, &messages::of_all_to_all_v(&ordered.request.call, sides))?
        }
        (Some(table), _) => add_routes(comm, ordered, table, &mut launch)?,
        (None, Some(parts)) => attach(comm, &mut launch, &parts.list())?,
        (None, None) => None,
    };

    if let Some(lent) = lent {
        lent.offer(&mut launch);
        if let (Kernel::MulticastAllReduce, Some(addresses)) = (plan.kernel, &lent.multicast) {
            launch.carry_list(addresses);
        }
    }
    let windows = lent.into_iter().flat_map(|lent| &lent.windows).map(|window| Arc::clone(window) as KeepAlive);
    let keep = ordered.keep_alives().chain(long_list).chain(windows);
    Ok(Work { awaited: plan.awaits_peers.then(Partners::default), ..work(comm, plan, launch, keep) })
}

/// Tells an uneven all-to-all where its counts and offsets are, and returns any memory that holds them.
fn add_routes(comm: &Comm, ordered: &Ordered, table: &Table, launch: &mut Launch) -> Result<Option<KeepAlive>> {
    let call = &ordered.request.call;
    let [send_counts, send_offsets, receive_counts, receive_offsets] = match table {
        Table::Raw(addresses) => *addresses,
        Table::Buffer(table, order) => order.map(|part| table.address() + part * 8 * comm.size() as u64),
        Table::Host(_) => [0; 4],
    };
    let lengths = [call.input, call.output].map(|buffer| buffer.bytes / call.data_type.size() as u64);
    launch.routes = Routes { counts: [send_counts, receive_counts], offsets: [send_offsets, receive_offsets], lengths };
    let Table::Host(sides) = table else { return Ok(None) };
    let mut words = Vec::new();
    for ranges in sides {
        words.extend(ranges.iter().map(|range| range.len() as u64));
        words.extend(ranges.iter().map(|range| range.start as u64));
    }
    attach(comm, launch, &words)
}

/// The first call's launch is the kernel's parameter, and the others' are a linked list in host-mapped memory. A fused
/// group has that list too, in case a peer has grouped its calls differently.
fn chain(comm: &Comm, requests: &[Ordered], plan: Plan) -> Result<Work> {
    let link = |ordered: &Ordered| launch(comm, ordered, &select(comm, Task::Chained(ordered.shape())));
    let mut launches = vec![launch(comm, &requests[0], &plan)];
    launches.extend(requests[1..].iter().map(|ordered| Launch { kernel: plan.kernel as u8, ..link(ordered) }));
    let fused = (plan.kernel == Kernel::FusedGroup).then(|| fused::describe(&mut launches, plan.second_phase));
    let memory = list(comm, &launches[1..])?;
    // SAFETY: the list holds that many launches, and no kernel knows of it yet.
    let later = unsafe { std::slice::from_raw_parts_mut(memory.address() as *mut Launch, launches.len() - 1) };
    let mut next_launch = 0;
    for launch in later.iter_mut().rev() {
        launch.next_launch = next_launch;
        next_launch = std::ptr::from_mut(launch) as u64;
    }
    let first = Launch { next_launch, ..launches[0] };
    Ok(Work { fused, ..work(comm, plan, first, [keep_all(requests), memory as KeepAlive]) })
}
