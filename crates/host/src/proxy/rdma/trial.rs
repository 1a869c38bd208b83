// SPDX-License-Identifier: Apache-2.0
//! Finds out at start-up whether the ports that a job means to use reach each other.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use quoit_transport::data::StreamMux;
use quoit_transport::ports::Choice;
use quoit_transport::verbs::{Fabric, Probe};

use super::{Devices, Options, Settings};
use crate::base::control_plane::ControlPlane;
use crate::{Error, Result};

/// A probe's paths may fail for so many of their timeouts.
const TIMEOUTS_TO_GIVE_UP: u32 = 4;
/// How long a put that has been acknowledged may take to show.
const ARRIVAL_TIME: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Collective. Each rank sends a put by the ports of its `choice`, to the rank at its place in the next of the `groups`.
/// Returns what to open transports with, or else the first failure, which is the same on all ranks. If this `is_last_kind` of port
/// that a job which must have RDMA can try, a stall is waited out as it would be later.
pub(crate) fn try_out(
    control_plane: &ControlPlane,
    groups: &[Vec<usize>],
    (choice, devices): (Choice, &Devices),
    is_last_kind: bool,
    settings: &Settings,
) -> Result<Result<Options, String>> {
    let (mesh, rank, kind) = (control_plane.mesh, control_plane.mesh.rank(), choice.kind);
    let options = options(rank, choice, devices, settings);
    let timeout = settings.ib_timeout.unwrap_or(Settings::QUICK_IB_TIMEOUT);
    let patience = if is_last_kind { settings.ib_outage_timeout } else { TIMEOUTS_TO_GIVE_UP * timeout };
    let (fabric, stats) = (Fabric { timeout, ..options.fabric }, Arc::default());
    let trial = Options { fabric, queue_pairs: 1, outage_timeout: Some(patience), stats, ..options.clone() };

    let place_in = |(group, ranks): (usize, &Vec<usize>)| Some((group, ranks.binary_search(&rank).ok()?));
    let (group, place) = groups.iter().enumerate().find_map(place_in).unwrap_or_default();
    let [previous, next] = [groups.len() - 1, 1].map(|steps| &groups[(group + steps) % groups.len()]);
    let (peer, senders) = (next[place % next.len()], (place..previous.len()).step_by(groups[group].len()));
    // The transports count their channels from 0.
    let channel = StreamMux::new(mesh, Vec::new()).channel(u8::MAX - kind as u8);
    let probe = channel.and_then(|channel| Probe::start(channel, &trial, peer, place)).map_err(Error::unavailable)?;

    let wait = |limit: Duration, has_happened: &dyn Fn() -> bool| {
        let began = Instant::now();
        while !has_happened() && probe.shortage().is_none() && mesh.is_whole() && began.elapsed() < limit {
            thread::sleep(POLL_INTERVAL);
        }
    };
    let first_failure = |own: Option<String>| {
        let check = || probe.shortage().map_or(Ok(()), |shortage| Err(Error::unavailable(shortage)));
        let failures = check().and_then(|()| control_plane.all_gather(&own))?;
        check().map(|()| failures.into_iter().flatten().next())
    };
    let cut_off = |from, to, why: &str| {
        format!("rank {} does not reach rank {} by {kind}: {why}", control_plane.name(from), control_plane.name(to))
    };
    // Within half of the time for which the others wait.
    wait(control_plane.timeout / 2, &|| probe.outcome().is_some());
    let outcome = probe.outcome().unwrap_or_else(|| Err("no answer came".into()));
    if let Some(failure) = first_failure(outcome.err().map(|why| cut_off(rank, peer, &why)))? {
        return Ok(Err(failure));
    }
    let unheard = || senders.clone().find(|&sender| !probe.has_heard(sender));
    wait(ARRIVAL_TIME, &|| unheard().is_none());
    let astray = unheard().map(|sender| cut_off(previous[sender], rank, "some other port took its packets"));
    Ok(first_failure(astray)?.map_or(Ok(options), Err))
}

fn options(rank: usize, choice: Choice, devices: &Devices, settings: &Settings) -> Options {
    let fabric = Fabric {
        traffic_class: settings.ib_traffic_class,
        service_level: settings.ib_service_level,
        pkey_index: settings.ib_pkey_index.into(),
        timeout: settings.ib_path_timeout(),
    };
    let (queue_pairs, outage_timeout) =
        (settings.ib_queue_pairs.into(), settings.ib_failover.then_some(settings.ib_outage_timeout));
    Options { rank, choice, devices: devices.clone(), fabric, queue_pairs, outage_timeout, stats: Arc::default() }
}
