// SPDX-License-Identifier: Apache-2.0
//! `--tune`: times each schedule that the planner chooses among, and has the library fit its model to the times.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, ensure};
use quoit::tools::{Call, Machine, Outcome, Tuner};
use quoit::{Algorithm, Device};

use super::bench::Bench;
use super::collective::Collective::{AllGather, AllReduce};
use super::job::Job;
use super::options::{DeviceKind, Options};
use super::report;
use crate::record::Record;
use crate::{files, text};

/// What is not begun by then is left out, so that a slow machine too is done within a minute.
const BUDGET: Duration = Duration::from_secs(40);

pub(super) fn run(options: &Options, job: &Job, path: &Path) -> Result<()> {
    ensure!(job.ranks > 1, "--tune needs at least 2 ranks, as it measures the links between them");
    let open =
        || files::check_writable(path).and_then(|()| Tuner::open(path).map_err(|it| anyhow!("cannot update {it}")));
    let mut tuner = job.here().contains(&0).then(open).transpose()?;
    let devices = options.devices()?;
    let out = report::claim_stdout(options, job)?;

    // Several sizes of job show what each peer costs.
    let most = if options.ranks.is_some() || job.is_spread() { job.ranks } else { devices.len().max(2) };
    let mut counts: Vec<_> = [2, 4, 8].into_iter().filter(|&ranks| ranks < most && !job.is_spread()).collect();
    counts.push(most);
    let end = Instant::now() + BUDGET;
    for (done, &ranks) in counts.iter().enumerate() {
        let options = Options { ranks: if job.is_spread() { options.ranks } else { Some(ranks) }, ..options.clone() };
        let share = end.saturating_duration_since(Instant::now()) / (counts.len() - done) as u32;
        let (machine, records) = measure(&options, &devices, out.as_ref(), share)?;
        for (call, records) in text::grouped(&records, |record| call_of(record)) {
            let times = records.iter().map(|record| Ok((record.algorithm.parse()?, record.time_us)));
            let times = times.collect::<Result<Vec<_>>>()?;
            if let Some(tuner) = &mut tuner {
                tuner.add(&machine, call, &times);
            }
        }
    }

    let Some(tuner) = tuner else { return Ok(()) };
    let counts: Vec<_> = counts.iter().map(usize::to_string).collect();
    let source = format!("measured by quoit {} on {} ranks", env!("CARGO_PKG_VERSION"), counts.join(", "));
    let (text, outcomes) = tuner.finish(&source);
    files::write(path, &text)?;
    for Outcome { link, error, regrets } in outcomes {
        let [error, before, after] = [error, regrets[0], regrets[1]].map(|share| 100.0 * share);
        // The file is written, so a closed stderr is no error.
        let _ = writeln!(
            io::stderr(),
            "wrote [{link}] to {}. The model is typically {error:.0}% off; its choices take {after:.1}% longer than the \
             best, where the old figures' took {before:.1}% longer.",
            path.display()
        );
    }
    Ok(())
}

fn call_of(record: &Record) -> Call {
    let bytes = record.count * size_of::<f32>() as u64;
    if record.collective == AllReduce.name() { Call::AllReduce(bytes) } else { Call::AllGather(bytes) }
}

fn measure(
    options: &Options,
    devices: &[Device],
    out: Option<&File>,
    time: Duration,
) -> Result<(Machine, Vec<Record>)> {
    let began = Instant::now();
    let job = Job::new(options)?;
    let machine = Machine::of(&job.connect(devices, &options.configs("")[0].1)?[0]);
    let last_small = if options.device == DeviceKind::Cuda { 22 } else { 20 };
    // If time runs out, the sizes that were reached still span the range.
    let mut small: Vec<usize> = (6..=last_small).collect();
    small.sort_by_key(|shift| std::cmp::Reverse((shift - 6).trailing_zeros()));
    let parts = [(vec![AllReduce], vec![last_small + 2, last_small + 4], 3), (vec![AllReduce, AllGather], small, 1)];

    let mut records = Vec::new();
    for (collectives, shifts, fraction) in parts {
        let sizes: Vec<usize> = shifts.iter().map(|shift| 1 << shift).collect();
        let calls = [Call::AllReduce, Call::AllGather].map(|call| call(sizes[0] as u64));
        let all = calls[..collectives.len()].iter().flat_map(|&call| machine.algorithms(call));
        let algorithms: Vec<Algorithm> = text::grouped(all, |&it| it).into_iter().map(|(it, _)| it).collect();
        // Across hosts `auto` then stands for recursive doubling.
        let knobs = vec!["doubling_bytes=1T".parse().map_err(Error::msg)?];
        let knobs = if algorithms.contains(&Algorithm::Auto) { knobs } else { Vec::new() };
        let collectives = collectives.into_iter().map(Into::into).collect();
        let options = Options { collectives, sizes, algorithms, knobs, brief: true, ..options.clone() };
        let out = out.map(File::try_clone).transpose()?;
        records.extend(Bench::new(&options, &job)?.run(devices, out, Some(began + time / fraction))?);
    }
    Ok((machine, records))
}
