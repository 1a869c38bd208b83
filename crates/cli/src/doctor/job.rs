// SPDX-License-Identifier: Apache-2.0
//! The checks that a launcher's ranks make together.
//!
//! They confer through a communicator on the CPU and on TCP, which carries no data. So a rank can still report a broken
//! GPU or RDMA port, and each test has a communicator of its own to fail.

use anyhow::Result;
use quoit::tools::Setup;
use quoit::{Communicator, Config, Device, Launcher, TransportKind};
use serde::{Deserialize, Serialize};

use super::exam::Exam;
use super::findings::Check;
use super::machine::Machine;
use super::output::count;
use super::{all_reduce, links, tree};

/// How many timeouts a rank waits to hear from the others, which is more than any test takes.
const PATIENCE: u32 = 5;
/// How many a step may take that waits so.
pub(super) const STEP: u32 = 2 * PATIENCE;

/// What each rank tells all the others.
#[derive(Serialize, Deserialize)]
struct Card {
    host: String,
    /// The UUID of its GPU, if it is to run on one and that works.
    gpu: Option<u128>,
}

/// Returns the exit status.
pub(super) fn check(exam: &Exam, launcher: &Launcher, setup: &Setup, machine: &Machine) -> u8 {
    let timeout = exam.options.timeout;
    exam.step(Check::Job, "waiting for the other ranks", STEP);
    let config = Config::default().device(Device::cpu()).transport_kind(TransportKind::Tcp);
    let conference = match Communicator::from_env(&config.join_timeout(2 * timeout).timeout(PATIENCE * timeout)) {
        Ok(conference) => conference,
        Err(error) => {
            let advice =
                "see what the ranks that it names have printed; check firewalls, QUOIT_INTERFACE and QUOIT_ADDRESS";
            exam.add(Check::Job.error(format_args!("the ranks cannot meet: {error}")).advise(advice));
            return exam.publish();
        }
    };
    if let Err(error) = test(exam, &conference, try_device(exam, launcher, setup), machine) {
        exam.add(Check::Job.error(format_args!("the checks were cut short: {error:#}")));
    }

    exam.step(Check::Job, "gathering the findings", STEP);
    let is_handed_on = tree::gather(exam, &conference);
    let status = if exam.rank() == 0 {
        let hosts = links::hosts(&conference);
        let mut report = exam.report();
        report.compare_traits();
        let findings = links::judge(&mut report.links, &hosts, exam.options.min_gbps);
        report.findings.extend(findings);
        drop(report);
        exam.publish()
    } else {
        // No rank exits before the report is out, since a launcher ends the job at the first that fails.
        exam.step(Check::Job, "waiting for rank 0 to print", STEP);
        match is_handed_on.and_then(|()| tree::await_status(&conference)) {
            Ok(status) => exam.defer(status),
            Err(error) => {
                exam.add(Check::Job.error(format_args!("its findings may not have reached rank 0: {error:#}")));
                exam.publish()
            }
        }
    };
    tree::pass_status(&conference, status);
    status
}

/// The device that this rank would take, if that works.
fn try_device(exam: &Exam, launcher: &Launcher, setup: &Setup) -> Option<Device> {
    exam.step(Check::Gpus, "choosing a device", 1);
    let device = setup.device_under(launcher).inspect_err(|error| exam.add(Check::Gpus.error(error))).ok()?;
    let outcome = all_reduce::in_this_process(exam, &[device]);
    outcome.map(|()| device).map_err(|error| exam.add(all_reduce::judge(Err(error), &format!("{device} alone")))).ok()
}

fn test(exam: &Exam, conference: &Communicator, device: Option<Device>, machine: &Machine) -> Result<()> {
    let device = introduce(exam, conference, device, machine)?;
    links::test(exam, conference, device)?;

    exam.step(Check::AllReduce, "running an all-reduce on all ranks", STEP);
    conference.bootstrap().barrier()?;
    let config = Config::default().device(device).timeout(exam.options.timeout).join_timeout(exam.options.timeout);
    let mut job = format!("{} on {}", count(exam.size(), "rank"), if device.is_cuda() { "GPUs" } else { "the CPU" });
    let outcome = Communicator::from_env(&config).map_err(Into::into).and_then(|comm| {
        job.extend(comm.network_stats().transport().map(|kind| format!(", over {}", links::name(kind))));
        let (local_peers, neighbours) = (comm.properties().host().len(), conference.properties().host().len());
        if local_peers < neighbours {
            let message = format!(
                "only {local_peers} of its host's {neighbours} ranks share memory with it; the rest use the network"
            );
            exam.add(
                Check::PeerAccess.warning(message).advise("see `nvidia-smi topo -p2p r`, and choose GPUs that have it"),
            );
        }
        all_reduce::verify(&comm)
    });
    exam.add(all_reduce::judge(outcome, &job));
    Ok(())
}

/// Swaps cards, and returns the device for the tests. Unless every rank has a GPU that works, all take the CPU.
fn introduce(exam: &Exam, conference: &Communicator, device: Option<Device>, machine: &Machine) -> Result<Device> {
    exam.step(Check::Job, "waiting for the other ranks' devices", STEP);
    let gpu = device.and_then(Device::cuda_ordinal).and_then(|ordinal| machine.gpus.get(ordinal).copied());
    let own = Card { host: exam.report().hosts[&exam.rank()].clone(), gpu };
    let cards = conference.bootstrap().all_gather(&serde_json::to_vec(&own)?)?;
    let cards = cards.iter().map(|card| serde_json::from_slice(card)).collect::<Result<Vec<Card>, _>>()?;
    exam.report().hosts = cards.iter().map(|card| card.host.clone()).enumerate().collect();
    let (ranks, hosts) = (count(cards.len(), "rank"), count(links::hosts(conference).len(), "host"));
    exam.add(Check::Job.ok(format_args!("{ranks} met, on {hosts}")));

    if gpu.is_some() && cards.iter().filter(|card| card.gpu == gpu).count() > 1 {
        let finding = Check::Gpus.warning("processes share a GPU, on which they take turns");
        exam.add(finding.advise("start one rank for each GPU, and check CUDA_VISIBLE_DEVICES and QUOIT_DEVICE"));
    }
    let on_gpus = cards.iter().filter(|card| card.gpu.is_some()).count();
    if on_gpus == 0 || on_gpus == cards.len() {
        return Ok(device.filter(|_| gpu.is_some()).unwrap_or(Device::cpu()));
    } else if device == Some(Device::cpu()) {
        let finding = Check::Job.error("it would run on the CPU and other ranks on GPUs, which is refused");
        exam.add(finding.advise("give all ranks the same build, and the same kind of QUOIT_DEVICE"));
    }
    exam.add(Check::Job.note("not every rank has a GPU that works, so the tests ran on the CPU"));
    Ok(Device::cpu())
}
