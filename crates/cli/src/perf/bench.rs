// SPDX-License-Identifier: Apache-2.0
//! One run, from making its ranks to its last row.

use std::fs::File;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use quoit::{Communicator, Device};

use super::job::Job;
use super::local_ranks::LocalRanks;
use super::options::{Buffers, DeviceKind, Options};
use super::report::Report;
use super::series::Series;
use super::sweep::{Communicators, ForAlgorithm, Sweep};
use super::{knobs, peer, windows, workspace};
use crate::exit;
use crate::record::Record;

/// What the flags ask for, checked before anything starts.
pub(super) struct Bench<'a> {
    options: &'a Options,
    job: &'a Job,
    series: Vec<Series>,
    sizes: Vec<usize>,
    /// Of the knobs.
    settings: Vec<String>,
    capacity: usize,
}

impl<'a> Bench<'a> {
    pub(super) fn new(options: &'a Options, job: &'a Job) -> Result<Bench<'a>> {
        let series = Series::all(options, job.ranks)?;
        let sizes = options.sizes()?;
        ensure!(!options.empty_kernel || options.device == DeviceKind::Cuda, "--empty-kernel needs --device cuda");
        options.method.check(options.device == DeviceKind::Cuda)?;
        let capacity = capacity(options, job.ranks, &series, &sizes)
            .context("out of memory: the size and offset exceed the address space")?;
        if let Some(against) = &options.against {
            peer::check(against, job, options.device, &series, &sizes)?;
        }
        Ok(Bench { options, job, series, sizes, settings: knobs::settings(&options.knobs)?, capacity })
    }

    /// Prints to `out`. It fails if any element was wrong.
    pub(super) fn run(&self, devices: &[Device], out: Option<File>, deadline: Option<Instant>) -> Result<Vec<Record>> {
        let Bench { options, job, ref series, ref sizes, ref settings, capacity } = *self;
        let progress = if out.is_some() { progress_bar()? } else { ProgressBar::hidden() };
        let mut report = Report::new(options, job, out, progress.clone());
        report.deadline = deadline;
        let loaded = options.against.as_ref().map(|against| peer::load(against, options.no_peer_access)).transpose()?;

        // Making a stream or a buffer can wait for the whole GPU, so all are made while no call runs.
        workspace::start(devices, if job.process.is_some() { 0 } else { job.ranks })?;
        let first = connect(options, job, devices, &settings[0])?;
        let ranks_here = &first.quoit[0].ranks;
        let on_windows = options.buffers == Some(Buffers::Window);
        let allocate = |device, bytes| windows::allocate(loaded.as_ref(), device, bytes);
        let mut workspaces = workspace::for_ranks(ranks_here, devices, capacity, on_windows.then_some(&allocate))
            // Returning would drop the communicators first, and other processes would report that before the cause.
            .unwrap_or_else(|error| exit::at_once(&error));
        let mut local = LocalRanks { job, workspaces: &mut workspaces, comms: first.comms().collect(), progress };
        if options.empty_kernel {
            local.run("loading the empty kernel", None, |rank| rank.workspace.load_empty_kernel());
        }
        let _windows = on_windows.then(|| windows::register(&mut local, &first));
        let peer = loaded.as_ref().map(|loaded| loaded.start(&mut local, on_windows)).transpose()?;

        let locations = local.gather(ranks_here.iter().map(|comm| job.location(comm)).collect())?;
        let mut sweep = Sweep::new(options, series, sizes, peer.as_ref());
        local.progress.set_length((settings.len() * sweep.steps(job.ranks)) as u64);
        let swept = report.begin(locations, peer.as_ref()).and_then(|()| {
            let mut wants_more = sweep.run(&first, &mut local, &mut report)?;
            // Each setting's communicators go before the next one's come, so any number of them fit in memory.
            for knobs in &settings[1..] {
                if !wants_more {
                    break;
                }
                let communicators = connect(options, job, devices, knobs).with_context(|| format!("with {knobs}"))?;
                let mut local = local.with(communicators.comms());
                let _windows = on_windows.then(|| windows::register(&mut local, &communicators));
                wants_more = sweep.run(&communicators, &mut local, &mut report)?;
            }
            Ok(())
        });
        // Other processes have not stopped, so a peer could not be.
        swept.unwrap_or_else(|error| local.fail(&error));
        let outcome = report.finish();
        // A launcher may kill the job when its first rank fails, so none leaves until all is printed.
        local.gather(vec![()])?;
        if let Some(peer) = peer {
            peer.stop(&mut local);
        }
        outcome
    }
}

fn connect<'a>(
    options: &Options,
    job: &Job,
    devices: &[Device],
    knobs: &'a str,
) -> Result<Communicators<'a, Communicator>> {
    let connect = |(algorithm, config)| {
        let began = Instant::now();
        job.connect(devices, &config).map(|ranks| ForAlgorithm { algorithm, ranks, creation: began.elapsed() })
    };
    Ok(Communicators { knobs, quoit: options.configs(knobs).into_iter().map(connect).collect::<Result<_>>()? })
}

/// The bytes that each buffer needs for every size and type. NCCL's barrier takes one for each rank.
fn capacity(options: &Options, ranks: usize, series: &[Series], sizes: &[usize]) -> Option<usize> {
    let (widest, largest) = (series.iter().map(|series| series.element.size()).max()?, *sizes.iter().max()?);
    let largest = series.iter().map(|series| series.bytes.unwrap_or(largest)).max()?;
    options.offset.checked_mul(widest)?.checked_add(ranks.max(largest))
}

/// It draws on stderr, and only if that is a terminal.
fn progress_bar() -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {wide_msg}")?;
    Ok(ProgressBar::new(1).with_style(style).with_finish(ProgressFinish::AndClear))
}
