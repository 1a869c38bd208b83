// SPDX-License-Identifier: Apache-2.0
//! A run: jobs that each last some rounds, and a look for leaks between them.

mod job;
mod round;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use job::Job;
use quoit_tests::ON_GPU;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::leaks::{GPU_SLACK, Usage, names_in_shared_memory};
use crate::messages::{Order, Report};
use crate::options::Options;
use crate::plan::Plan;
use crate::pool::Pool;
use crate::tally::Tally;
use crate::verdict;

/// A job keeps its settings, so new ones are made now and then. The first is short, as leaks are counted from its end.
const FIRST_ROUNDS: u64 = 4;
const ROUNDS_A_JOB: u64 = 16;

/// How long after a drop threads may take to end, and a GPU's memory to be freed.
const CLEANING_UP: Duration = Duration::from_secs(3);

struct Conductor<'a> {
    options: &'a Options,
    job: Job,
    pool: Pool,
    tally: Tally,
    round: u64,
    plan: Option<Plan>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    ensure!(!options.partitions || rustix::process::geteuid().is_root(), "--partitions needs root, to make namespaces");
    ensure!(options.patience >= 4 * options.heartbeat_timeout, "--patience must be at least four heartbeat timeouts");
    ensure!(
        options.hosts <= Some(options.processes),
        "--hosts must be at most --processes, which is {}",
        options.processes
    );
    let device = if ON_GPU { "one GPU" } else { "the CPU" };
    println!("seed {}: {} rounds, {} processes on {device}", options.seed, options.rounds, options.processes);
    let pool = Pool::new(options)?;
    let mut conductor = Conductor { options, job: Job::default(), pool, tally: Tally::new(), round: 0, plan: None };
    let outcome = conductor.conduct();
    print!("{}", conductor.tally);
    if outcome.is_err() {
        conductor.show_the_scene()?;
    }
    outcome.with_context(|| format!("seed {}, round {}", options.seed, conductor.round))
}

impl Conductor<'_> {
    fn conduct(&mut self) -> Result<()> {
        let (began, names, at_start) = (Instant::now(), names_in_shared_memory(), self.measure()?);
        let (mut baseline, mut is_last) = (None, false);
        while !is_last {
            self.round += 1;
            self.play()?;
            is_last = self.round == self.options.rounds
                || self.options.time_limit.is_some_and(|limit| began.elapsed() > limit);
            if is_last || self.round % ROUNDS_A_JOB == FIRST_ROUNDS {
                self.job.disband(&mut self.pool)?;
                let before = match baseline {
                    Some(before) => before,
                    None => {
                        thread::sleep(CLEANING_UP / 10);
                        *baseline.insert(self.measure()?)
                    }
                };
                let usage = self.await_usage(|usage| usage.since(&before, true).is_empty())?;
                ensure!(usage.since(&before, true).is_empty(), "a leak: {}", usage.since(&before, true));
                self.tally.usage = Some((before, usage));
            }
            if self.round.is_multiple_of(if ON_GPU { 50 } else { 1000 }) && !is_last {
                println!("{} rounds in {:.0?}", self.round, began.elapsed());
            }
        }

        self.pool.dismiss_all_but_the_elder();
        let taken = |usage: &Usage| at_start.free_on_gpu.saturating_sub(usage.free_on_gpu);
        let taken = taken(&self.await_usage(|usage| taken(usage) <= GPU_SLACK)?);
        self.tally.taken_on_gpu = ON_GPU.then_some(taken);
        ensure!(taken <= GPU_SLACK, "a leak: the GPU has {taken} bytes fewer free");
        let left = &names_in_shared_memory() - &names;
        ensure!(left.is_empty(), "a leak: /dev/shm has gained {left:?}");
        Ok(())
    }

    fn play(&mut self) -> Result<()> {
        let random = &mut SmallRng::seed_from_u64(self.options.seed.rotate_left(32) ^ self.round);
        self.plan = None;
        self.pool.output.take()?;
        self.tally.kills_between_rounds += self.job.fill(&mut self.pool, self.options, random)?;
        let hosts: Vec<_> = self.job.ranks.iter().map(|process| process.host).collect();
        let elder = self.job.ranks.iter().position(|process| process.is_elder).expect("the elder is taken first");
        let plan = self.plan.insert(Plan::draw(random, self.options, self.job.terms, &hosts, elder));
        if self.options.kills_only {
            self.pool.settle()?;
        }

        let struck_at = round::play(&mut self.job.ranks, plan, &self.pool, self.options, random)?;
        let journals: Vec<_> = self.job.ranks.iter().map(|process| &process.journal[..]).collect();
        let survivors = verdict::judge(plan, &journals)?;
        self.tally.add(plan, &hosts, struck_at, &survivors.iter().map(|&rank| journals[rank]).collect::<Vec<_>>());
        self.job.keep(&survivors, &mut self.pool)
    }

    fn measure(&mut self) -> Result<Usage> {
        let elder = self.pool.elder();
        elder.assign(&Order::Measure)?;
        elder.until("measure itself", |report| if let Report::Usage(usage) = report { Some(*usage) } else { None })
    }

    /// The first measure that is good, or else the last that there is time for.
    fn await_usage(&mut self, is_good: impl Fn(&Usage) -> bool) -> Result<Usage> {
        let began = Instant::now();
        loop {
            let usage = self.measure()?;
            if is_good(&usage) || began.elapsed() > CLEANING_UP {
                return Ok(usage);
            }
            thread::sleep(Duration::from_millis(2));
        }
    }

    fn show_the_scene(&mut self) -> Result<()> {
        eprintln!("{:?}", self.job.terms);
        self.plan.iter().for_each(|plan| eprintln!("{plan:?}"));
        for (rank, process) in self.job.ranks.iter_mut().enumerate() {
            eprintln!("rank {rank}, {}", process.describe());
        }
        eprint!("{}", self.pool.output.take()?);
        Ok(())
    }
}
