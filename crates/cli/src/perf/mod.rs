// SPDX-License-Identifier: Apache-2.0
//! `quoit perf`: times and verifies collectives, beside NCCL if asked.

mod call;
mod collective;
mod dataset;
mod element;
mod environment;
mod layout;
mod library;
mod measure;
mod nccl;
mod operator;
mod options;
mod report;
mod series;
mod sweep;
mod team;
#[cfg(test)]
mod tests;
mod values;
mod workspace;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use quoit::Communicator;

use environment::Environment;
use options::DeviceKind;
pub(crate) use options::Options;
use report::Report;
use series::Series;
use sweep::{NCCL_LIMIT, Sweep};
use team::Team;

/// # Safety
/// The process has no other thread.
pub(crate) unsafe fn run(options: &Options) -> Result<()> {
    // SAFETY: passed on to the caller.
    let environment = unsafe { Environment::prepare(options) };
    let (series, sizes) = (Series::all(options)?, options.sizes()?);
    let capacity = capacity(options, &sizes).context("out of memory: the size and offset exceed the address space")?;
    ensure!(
        options.against.is_none() || options.device == DeviceKind::Cuda,
        "--against needs --device cuda, as NCCL runs only on GPUs"
    );
    let devices = options.devices()?;
    // SAFETY: only the driver can have started threads, and NCCL is loaded below.
    unsafe { environment.share_out_blocks(devices.len()) };
    let placement: Vec<_> = devices.iter().copied().cycle().take(options.ranks).collect();

    let progress = progress_bar()?;
    let mut report = Report::new(options, &placement, progress.clone())?;
    let api = options.against.as_deref().map(nccl::Api::load).transpose()?;

    // Making a stream or a buffer can wait for the whole GPU, so all are made before any call.
    let connect = |(algorithm, config)| Ok((algorithm, Communicator::local(&placement, &config)?));
    let quoit = options.configs().into_iter().map(connect).collect::<Result<Vec<_>>>()?;
    let workspaces = workspace::for_ranks(options.ranks, &devices, capacity)?;
    let mut team = Team { workspaces, comms: quoit.iter().flat_map(|(_, comms)| comms).collect(), progress };
    let nccl = api.as_ref().map(|api| start_nccl(api, &mut team)).transpose()?;

    report.begin(api.as_ref().map(nccl::Api::version).transpose()?.as_deref())?;
    let swept = Sweep { options, series: &series, sizes: &sizes, quoit: &quoit, nccl: nccl.as_deref() }
        .run(&mut team, &mut report);
    let verdict = swept.and_then(|()| report.finish());
    if let Some(comms) = nccl {
        // SAFETY: each is destroyed once, and then dropped.
        team.run("stopping NCCL", NCCL_LIMIT, |rank| unsafe { comms[rank.index].destroy() });
    }
    verdict
}

/// The bytes that each buffer needs for every size and type. NCCL's barrier takes one for each rank.
fn capacity(options: &Options, sizes: &[usize]) -> Option<usize> {
    let widest = options.data_types.iter().map(|data_type| data_type.size()).max()?;
    options.offset.checked_mul(widest)?.checked_add(options.ranks.max(*sizes.iter().max()?))
}

/// It draws on stderr, and only if that is a terminal.
fn progress_bar() -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {wide_msg}")?;
    Ok(ProgressBar::new(1).with_style(style).with_finish(ProgressFinish::AndClear))
}

fn start_nccl<'a>(api: &'a nccl::Api, team: &mut Team) -> Result<Vec<nccl::Comm<'a>>> {
    let (id, ranks) = (api.unique_id()?, team.workspaces.len());
    Ok(team.run("starting NCCL", NCCL_LIMIT, |rank| nccl::Comm::join(api, id, rank.index, ranks)))
}
