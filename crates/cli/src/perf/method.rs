// SPDX-License-Identifier: Apache-2.0
//! nccl-tests' flags for how a size is timed and checked. Each takes the place of one part of this command's own method.

use anyhow::{Result, ensure};
use clap::{Arg, Args, ValueEnum};
use serde::Serialize;

/// nccl-tests' other flags: each one's names, the value that asks for nothing, and what to do instead.
const OTHERS: [(char, &str, &str, &str); 8] = [
    ('p', "parallel_init", "0", "ranks always start side by side, so leave it out"),
    ('N', "run_cycles", "1", "name the collective several times, as in all_reduce,all_reduce"),
    ('C', "report_cputime", "0", "use --json, whose issue_us is the host's time"),
    ('R', "local_register", "0", "use --buffers window"),
    ('T', "timeout", "0", "set QUOIT_TIMEOUT"),
    ('J', "output_file", "", "use --json, and send stdout to the file"),
    ('S', "report_timestamps", "0", "rows have no time of day, so leave it out"),
    ('D', "device_implementation", "0", "use --algorithm to choose among quoit's kernels"),
];

#[derive(Args, Clone, Copy, Serialize)]
#[command(args = OTHERS.map(refuse))]
pub(super) struct Method {
    /// Time one sample of so many iterations, which are eager unless -G says otherwise
    #[arg(short = 'n', long, value_name = "N", value_parser = from(1, 100_000_000))]
    pub(super) iters: Option<usize>,

    /// Run so many iterations before the timed ones
    #[arg(short, long = "warmup_iters", alias = "warmup-iters", value_name = "N", value_parser = from(0, 100_000_000))]
    pub(super) warmup_iters: Option<usize>,

    /// Make each iteration a group of so many calls; times are still for one call
    #[arg(short = 'm', long = "agg_iters", alias = "agg-iters", value_name = "N", value_parser = from(1, 1000))]
    pub(super) agg_iters: Option<usize>,

    /// Verify so many single calls, as well as the timed ones; 0 verifies nothing [default: 1]
    #[arg(short, long, value_name = "N", value_parser = from(0, 100_000_000))]
    pub(super) check: Option<usize>,

    /// At every size, capture the iterations in a graph and replay it so many times; 0 times eager calls
    #[arg(short = 'G', long, value_name = "N", value_parser = from(0, 100_000_000))]
    pub(super) cudagraph: Option<usize>,

    /// What follows each iteration: 0 nothing, 1 a wait and a barrier, 2 a wait, 3 a wait and an untimed barrier
    #[arg(short = 'z', long, value_name = "0-3", hide_possible_values = true)]
    pub(super) blocking: Option<Blocking>,

    /// Whose time counts: 0 rank 0's, 1 the mean, 2 the fastest rank's, 3 the slowest's [default: 3]
    #[arg(short, long, value_name = "0-3", hide_possible_values = true)]
    pub(super) average: Option<Average>,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(super) enum Blocking {
    #[value(name = "0")]
    Off,
    #[value(name = "1")]
    WaitAndBarrier,
    #[value(name = "2")]
    Wait,
    #[value(name = "3")]
    WaitAndUntimedBarrier,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(super) enum Average {
    #[value(name = "0")]
    FirstRank,
    #[value(name = "1")]
    Mean,
    #[value(name = "2")]
    Fastest,
    #[value(name = "3")]
    Slowest,
}

/// Reads a whole number. The last word of a line may end in a carriage return, if its script was saved on Windows.
pub(super) fn from(least: usize, most: usize) -> impl Fn(&str) -> Result<usize, String> + Clone {
    move |text| {
        let number = text.trim().parse().ok().filter(|number| (least..=most).contains(number));
        number.ok_or_else(|| format!("it is not a whole number from {least} to {most}"))
    }
}

fn refuse((short, long, harmless, instead): (char, &'static str, &'static str, &'static str)) -> Arg {
    let parse = move |text: &str| match text == harmless {
        true => Ok(()),
        false => Err(format!("quoit perf does not have this flag of nccl-tests: {instead}")),
    };
    Arg::new(long).short(short).long(long).value_name("VALUE").hide(true).value_parser(parse)
}

impl Method {
    pub(super) fn check(self, on_gpu: bool) -> Result<()> {
        if self.cudagraph > Some(0) {
            ensure!(on_gpu, "the CPU device has no graphs: use -G 0, or --device cuda");
            ensure!(self.blocking().is_none(), "a graph cannot wait between its calls: use -z 0, or -G 0");
        }
        Ok(())
    }

    pub(super) fn blocking(self) -> Option<Blocking> {
        self.blocking.filter(|&blocking| blocking != Blocking::Off)
    }

    pub(super) fn verifies(self) -> bool {
        self.check != Some(0)
    }

    /// How often a sample replays a graph, if the flags decide that. nccl-tests times eager calls unless it is told.
    pub(super) fn replays(self) -> Option<usize> {
        self.cudagraph.or((self.iters.is_some() || self.blocking().is_some()).then_some(0))
    }

    /// One sample's time, from each rank's.
    pub(super) fn combine(self, times: &[f64]) -> f64 {
        let all = times.iter().copied();
        match self.average.unwrap_or(Average::Slowest) {
            Average::FirstRank => times[0],
            Average::Mean => all.sum::<f64>() / times.len() as f64,
            Average::Fastest => all.fold(f64::INFINITY, f64::min),
            Average::Slowest => all.fold(0.0, f64::max),
        }
    }

    /// The flags that were given.
    pub(super) fn describe(self) -> impl Iterator<Item = String> {
        let (blocking, average) = (self.blocking.map(|it| it as usize), self.average.map(|it| it as usize));
        let values = [self.iters, self.warmup_iters, self.agg_iters, self.check, self.cudagraph, blocking, average];
        "nwmcGza".chars().zip(values).filter_map(|(flag, value)| Some(format!("-{flag} {}", value?)))
    }
}
