// SPDX-License-Identifier: Apache-2.0
//! A small all-reduce whose every element is checked.

use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use quoit::tools::Setup;
use quoit::{Communicator, Config, Device, Op};

use super::findings::{Check, Finding};
use super::machine::hardware_queues;
use super::output::{count, list};
use super::session::Session;

/// One is small enough for the schedules that are quick to start, and the other is not.
const COUNTS: [u32; 2] = [256, 1 << 20];
const SIZES: &str = "1 KiB and 4 MiB";

/// With no launcher: a rank on each GPU, or two on a lone device.
pub(super) fn check_machine(session: &Session, setup: &Setup) {
    let mut devices = match setup.named_device() {
        Some(device) => vec![device],
        // The driver's check has said why there is no GPU.
        None => Device::all_cuda().unwrap_or_else(|_| vec![Device::cpu()]),
    };
    let names = list(devices.iter().map(Device::to_string).collect());
    if devices.len() == 1 && (!devices[0].is_cuda() || hardware_queues() > 1) {
        devices.push(devices[0]);
    }
    session.add(judge(in_this_process(session, &devices), &format!("{} on {names}", count(devices.len(), "rank"))));
}

pub(super) fn judge(outcome: Result<()>, job: &str) -> Finding {
    match outcome {
        Ok(()) => Check::AllReduce.ok(format_args!("the sums of {SIZES} are right, with {job}")),
        Err(error) => Check::AllReduce
            .error(format_args!("it failed with {job}: {error:#}"))
            .advise("mend any other error first, as this may follow from it"),
    }
}

pub(super) fn in_this_process(session: &Session, devices: &[Device]) -> Result<()> {
    // The driver may first have to compile the kernels.
    session.begin(Check::AllReduce, "running an all-reduce on this machine", 4);
    let comms = Communicator::local(devices, &Config::default().timeout(session.options.timeout))?;
    thread::scope(|scope| {
        // A rank that fails alone must not leave the others waiting.
        let run = |comm: &Communicator| {
            let outcome = verify(comm);
            if outcome.is_err() {
                comm.abort();
            }
            outcome
        };
        let start = |comm| thread::Builder::new().spawn_scoped(scope, move || run(comm));
        let ranks = comms.iter().map(start).collect::<Result<Vec<_>, _>>().context("cannot start a thread")?;
        let outcomes = ranks.into_iter().map(|rank| rank.join().unwrap_or_else(|_| Err(anyhow!("a rank panicked"))));
        let is_an_effect = |error: &anyhow::Error| matches!(error.downcast_ref(), Some(quoit::Error::Aborted { .. }));
        outcomes.filter_map(Result::err).min_by_key(is_an_effect).map_or(Ok(()), Err)
    })
}

/// Integers wrap, so the sum is the same in any order and for any number of ranks.
pub(super) fn verify(comm: &Communicator) -> Result<()> {
    let scaled =
        |count, factor: u32| (1..=count).map(move |index: u32| index.wrapping_mul(0x9e37_79b1).wrapping_mul(factor));
    let (own, ranks) = (comm.rank() as u32 + 1, comm.size() as u32);
    for count in COUNTS {
        let mut values = comm.buffer_from(&Vec::from_iter(scaled(count, own)))?;
        comm.all_reduce_in_place(&mut values, Op::Sum)?;
        let expected = scaled(count, ranks * (ranks + 1) / 2);
        let wrong = values.to_vec()?.into_iter().zip(expected).filter(|(sum, expected)| sum != expected).count();
        ensure!(wrong == 0, "{wrong} of {count} sums are wrong on rank {}", comm.rank());
    }
    Ok(())
}
