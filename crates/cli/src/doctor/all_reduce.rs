// SPDX-License-Identifier: Apache-2.0
//! A small all-reduce whose every element is checked.

use anyhow::{Result, ensure};
use quoit::{Communicator, Config, Device, Op};

use super::findings::{Check, Finding};
use super::full::RankGroup;
use super::output::{count, list};
use super::session::Session;

/// One is small enough for the schedules that are quick to start, and the other is not.
const COUNTS: [u32; 2] = [256, 1 << 20];
const SIZES: &str = "1 KiB and 4 MiB";

/// Runs it on these `ranks` of a machine that has these `devices`, and tells whether it works.
pub(super) fn check_machine(session: &Session, devices: &[Device], ranks: &[Device]) -> bool {
    let (names, outcome) = (list(devices.iter().map(Device::to_string).collect()), in_this_process(session, ranks));
    let works = outcome.is_ok();
    session.add(judge(outcome, &format!("{} on {names}", count(ranks.len(), "rank"))));
    works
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
    RankGroup::Threads(devices.to_vec()).run(&Config::default().timeout(session.options.timeout), false, verify)?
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
