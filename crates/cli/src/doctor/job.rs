// SPDX-License-Identifier: Apache-2.0
//! The checks that a launcher's ranks make together.
//!
//! They coordinate through a communicator on the CPU and on TCP, which carries no data. So a rank can still report a broken
//! GPU or RDMA port, and each test has a communicator of its own to fail.

use anyhow::{Result, ensure};
use quoit::tools::Setup;
use quoit::{Communicator, Config, Device, Launcher, TransportKind};
use serde::{Deserialize, Serialize};

use super::findings::Check;
use super::full::{self, RankGroup};
use super::machine::Machine;
use super::output::{self, count};
use super::session::{STAGE_TIMEOUTS, Session, WAIT_TIMEOUTS};
use super::{all_reduce, links, tree};

/// What each rank tells all the others.
#[derive(Serialize, Deserialize)]
struct PeerInfo {
    host: String,
    is_full: bool,
    /// The UUID of its GPU, if it is to run on one and that works.
    gpu: Option<u128>,
}

/// Returns the exit status.
pub(super) fn check(session: &Session, launcher: &Launcher, setup: &Setup, machine: &Machine) -> u8 {
    let timeout = session.options.timeout;
    session.begin(Check::Job, "waiting for the other ranks", STAGE_TIMEOUTS);
    let config = Config::default().device(Device::cpu()).transport_kind(TransportKind::Tcp);
    let control = match Communicator::from_env(&config.join_timeout(2 * timeout).timeout(WAIT_TIMEOUTS * timeout)) {
        Ok(control) => control,
        Err(error) => {
            let advice =
                "see what the ranks that it names have printed; check firewalls, QUOIT_INTERFACE and QUOIT_ADDRESS";
            session.add(Check::Job.error(format_args!("the ranks cannot meet: {error}")).advise(advice));
            return session.publish();
        }
    };
    if let Err(error) = test(session, &control, try_device(session, launcher, setup), machine) {
        session.add(Check::Job.error(format_args!("the checks were cut short: {error:#}")));
    }

    session.begin(Check::Job, "gathering the findings", STAGE_TIMEOUTS);
    let is_handed_on = tree::gather(session, &control);
    let status = if session.rank() == 0 {
        let hosts = links::hosts(&control);
        let mut report = session.report();
        report.compare_properties();
        let findings = links::judge(&mut report.links, &hosts, session.options.min_gbps);
        report.findings.extend(findings);
        drop(report);
        session.publish()
    } else {
        // No rank exits before the report is out, since a launcher ends the job at the first that fails.
        session.begin(Check::Job, "waiting for rank 0 to print", STAGE_TIMEOUTS);
        match is_handed_on.and_then(|()| tree::await_status(&control)) {
            Ok(status) => session.defer(status),
            Err(error) => {
                session.add(Check::Job.error(format_args!("its findings may not have reached rank 0: {error:#}")));
                session.publish()
            }
        }
    };
    tree::pass_status(&control, status);
    status
}

/// The device that this rank would take, if that works.
fn try_device(session: &Session, launcher: &Launcher, setup: &Setup) -> Option<Device> {
    session.begin(Check::Gpus, "choosing a device", 1);
    let device = match setup.device_under(launcher) {
        Ok(device) => device,
        Err(error) => {
            session.add(Check::Gpus.error(error));
            return None;
        }
    };
    let outcome = all_reduce::in_this_process(session, &[device]);
    if outcome.is_err() {
        session.add(all_reduce::judge(outcome, &format!("{device} alone")));
        return None;
    }
    Some(device)
}

fn test(session: &Session, control: &Communicator, device: Option<Device>, machine: &Machine) -> Result<()> {
    let (device, shares_gpus) = choose_device(session, control, device, machine)?;
    links::test(session, control, device)?;

    session.begin(Check::AllReduce, "running an all-reduce on all ranks", STAGE_TIMEOUTS);
    control.bootstrap().barrier()?;
    let config =
        Config::default().device(device).timeout(session.options.timeout).join_timeout(session.options.timeout);
    let mut job = format!("{} on {}", count(session.size(), "rank"), if device.is_cuda() { "GPUs" } else { "the CPU" });
    let outcome = Communicator::from_env(&config).map_err(Into::into).and_then(|comm| {
        job.extend(comm.network_stats().transport().map(|kind| format!(", over {}", output::transport(kind))));
        let (local_peers, on_host) = (comm.properties().host().len(), control.properties().host().len());
        if local_peers < on_host {
            let message = format!(
                "only {local_peers} of its host's {on_host} ranks have peer access with it; the rest use host memory or the network"
            );
            session.add(
                Check::PeerAccess.warning(message).advise("see `nvidia-smi topo -p2p r`, and choose GPUs that have it"),
            );
        }
        all_reduce::verify(&comm)
    });
    let works = outcome.is_ok();
    session.add(all_reduce::judge(outcome, &job));
    full::check(session, &RankGroup::Job { control, device, shares_gpus }, machine, works)
}

/// Exchanges what each rank knows of itself, and returns the device for the tests and whether this rank shares its GPU. Unless
/// every rank has a GPU that works, all take the CPU.
fn choose_device(
    session: &Session,
    control: &Communicator,
    device: Option<Device>,
    machine: &Machine,
) -> Result<(Device, bool)> {
    session.begin(Check::Job, "waiting for the other ranks' devices", STAGE_TIMEOUTS);
    let gpu = device.and_then(Device::cuda_ordinal).and_then(|ordinal| Some(machine.gpus.get(ordinal)?.uuid));
    let own = PeerInfo { host: session.report().hosts[&session.rank()].clone(), is_full: session.options.full, gpu };
    let peers = control.bootstrap().all_gather(&serde_json::to_vec(&own)?)?;
    let peers = peers.iter().map(|peer| serde_json::from_slice(peer)).collect::<Result<Vec<PeerInfo>, _>>()?;
    session.report().hosts = peers.iter().map(|peer| peer.host.clone()).enumerate().collect();
    let (ranks, hosts) = (count(peers.len(), "rank"), count(links::hosts(control).len(), "host"));
    session.add(Check::Job.ok(format_args!("{ranks} met, on {hosts}")));

    ensure!(peers.iter().all(|peer| peer.is_full == own.is_full), "only some ranks have --full");

    let shares_gpu = gpu.is_some() && peers.iter().filter(|peer| peer.gpu == gpu).count() > 1;
    if shares_gpu {
        let finding = Check::Gpus.warning("processes share a GPU, on which they take turns");
        session.add(finding.advise("start one rank for each GPU, and check CUDA_VISIBLE_DEVICES and QUOIT_DEVICE"));
    }
    let on_gpus = peers.iter().filter(|peer| peer.gpu.is_some()).count();
    if on_gpus == 0 || on_gpus == peers.len() {
        return Ok((device.filter(|_| gpu.is_some()).unwrap_or(Device::cpu()), shares_gpu));
    } else if device == Some(Device::cpu()) {
        let finding = Check::Job.error("it would run on the CPU and other ranks on GPUs, which is refused");
        session.add(finding.advise("give all ranks the same build, and the same kind of QUOIT_DEVICE"));
    }
    session.add(Check::Job.note("not every rank has a GPU that works, so the tests ran on the CPU"));
    Ok((Device::cpu(), false))
}
