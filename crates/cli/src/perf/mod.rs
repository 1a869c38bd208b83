// SPDX-License-Identifier: Apache-2.0
//! `quoit perf`: times and verifies collectives, beside a peer if asked.

mod against;
mod bench;
mod call;
mod choice;
mod collective;
mod dataset;
mod element;
mod environment;
mod hosts;
mod job;
mod knobs;
mod layout;
mod library;
mod local_ranks;
mod measure;
mod method;
mod operator;
mod options;
mod peer;
mod pick;
mod processes;
mod report;
mod series;
mod sweep;
#[cfg(test)]
mod tests;
mod tune;
mod values;
mod windows;
mod workspace;

use anyhow::Result;
use bench::Bench;
use environment::Environment;
use job::Job;
pub(crate) use options::Options;

use crate::{files, plot};

/// # Safety
/// The process has no other thread.
pub(crate) unsafe fn run(options: &Options) -> Result<()> {
    if let Some(ranks) = options.processes.filter(|_| !options.child) {
        return processes::run(ranks);
    }
    let job = Job::new(options)?;
    // SAFETY: passed on to the caller.
    let environment = unsafe { Environment::prepare(options, &job) };
    if let Some(path) = &options.tune {
        return tune::run(options, &job, path);
    }
    let bench = Bench::new(options, &job)?;
    let picture = options.plot.as_ref().filter(|_| job.here().contains(&0));
    if let Some(path) = picture {
        plot::check_target(path)?;
    }
    let devices = options.devices()?;
    // SAFETY: only the driver can have started threads, and NCCL is loaded below.
    unsafe { environment.share_out_blocks(devices.len()) };
    let records = bench.run(&devices, report::claim_stdout(options, &job)?, None)?;
    picture.map_or(Ok(()), |path| files::write(path, &plot::draw(&records, None)?))
}
