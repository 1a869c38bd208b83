// SPDX-License-Identifier: Apache-2.0
//! What a run has done, and how quickly the ranks got over a kill.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use crate::fault::Fault;
use crate::leaks::Usage;
use crate::messages::Report;
use crate::plan::Plan;

pub(crate) struct Tally {
    began: Instant,
    rounds: usize,
    /// How often each was a round's first fault, a second one before any error was seen, and one in the recovery.
    faults: BTreeMap<Fault, [usize; 3]>,
    pub(crate) kills_between_rounds: usize,
    /// How many errors came in set-up calls.
    setbacks: usize,
    /// For each kind of lone kill, the times until the last survivor had its error, and had completed a collective.
    times: BTreeMap<&'static str, [Vec<Duration>; 2]>,
    pub(crate) usage: Option<(Usage, Usage)>,
    pub(crate) taken_on_gpu: Option<usize>,
}

impl Tally {
    pub(crate) fn new() -> Tally {
        let (faults, times) = Default::default();
        Tally {
            began: Instant::now(),
            rounds: 0,
            faults,
            kills_between_rounds: 0,
            setbacks: 0,
            times,
            usage: None,
            taken_on_gpu: None,
        }
    }

    pub(crate) fn add(&mut self, plan: &Plan, hosts: &[char], struck_at: Duration, survivors: &[&[Report]]) {
        self.rounds += 1;
        self.setbacks +=
            survivors.iter().copied().flatten().filter(|report| matches!(report, Report::Setback(_))).count();
        for (index, strike) in plan.strikes.iter().enumerate() {
            self.faults.entry(strike.fault).or_default()[index + usize::from(strike.is_in_recovery)] += 1;
        }
        if plan.strikes.len() > 1 || plan.strikes[0].fault != Fault::Kill {
            return;
        }
        let kind = match (hosts.iter().all(|host| *host == hosts[0]), plan.resting.is_empty()) {
            (true, true) => "one host, victim busy",
            (true, false) => "one host, victim idle",
            (false, _) => "several hosts",
        };
        let mut latest = [struck_at; 2];
        for report in survivors.iter().copied().flatten() {
            match *report {
                Report::Failed { at, .. } => latest[0] = latest[0].max(at),
                Report::Resumed { at } => latest[1] = latest[1].max(at),
                _ => {}
            }
        }
        self.times.entry(kind).or_default().iter_mut().zip(latest).for_each(|(times, at)| times.push(at - struck_at));
    }
}

fn median_and_worst(times: &[Duration]) -> String {
    let mut times = Vec::from_iter(times.iter().map(|time| time.as_secs_f64() * 1e3));
    times.sort_by(f64::total_cmp);
    format!("{:.1} / {:.1} ms", times[times.len() / 2], times[times.len() - 1])
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{} rounds passed in {:.1?}\n", self.rounds, self.began.elapsed())?;
        writeln!(f, "{:<24}{:>7}{:>8}{:>13}", "fault", "first", "second", "in recovery")?;
        for (fault, [first, second, in_recovery]) in &self.faults {
            writeln!(f, "{:<24}{first:>7}{second:>8}{in_recovery:>13}", format!("{fault:?}"))?;
        }
        writeln!(f, "{:<24}{:>28}", "Kill, in grow or shrink", self.kills_between_rounds)?;
        writeln!(f, "{:<24}{:>28}\n", "errors in set-up calls", self.setbacks)?;
        writeln!(
            f,
            "{:<24}{:>7}{:>22}{:>26}",
            "a kill, median / worst", "count", "to the last error", "to the first collective"
        )?;
        for (kind, times) in &self.times {
            let [error, resumed] = times.each_ref().map(|times| median_and_worst(times));
            writeln!(f, "{kind:<24}{:>7}{error:>22}{resumed:>26}", times[0].len())?;
        }
        if let Some((before, after)) = &self.usage {
            writeln!(f, "\nthe oldest process: {}", after.since(before, false))?;
        }
        self.taken_on_gpu.iter().try_for_each(|bytes| writeln!(f, "the GPU has {} MiB fewer free", bytes >> 20))
    }
}
