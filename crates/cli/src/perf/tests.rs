// SPDX-License-Identifier: Apache-2.0
//! Whole runs on a library that is wrong on purpose.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use clap::Parser;
use indicatif::ProgressBar;
use quoit::{Algorithm, Communicator, Config, Device};

use super::call::Call;
use super::collective::Collective;
use super::library::Library;
use super::local_ranks::LocalRanks;
use super::report::Report;
use super::series::Series;
use super::sweep::{Communicators, ForAlgorithm, Sweep};
use super::*;
use crate::Command;

#[derive(Clone, Copy)]
enum Fault {
    OneElementShort,
    NothingDone,
    NextRoot,
}

/// quoit, but the calls after the first `good_calls` are spoilt.
struct Faulty {
    fault: Fault,
    comm: Communicator,
    good_calls: usize,
    calls: AtomicUsize,
}

impl Library for Faulty {
    unsafe fn enqueue(&self, call: &Call) -> Result<()> {
        let is_bad = self.calls.fetch_add(1, Relaxed) >= self.good_calls;
        let call = match self.fault {
            _ if !is_bad => *call,
            Fault::OneElementShort => Call { count: call.count - 1, ..*call },
            Fault::NothingDone => return Ok(()),
            Fault::NextRoot => Call { root: (call.root + 1) % call.ranks, ..*call },
        };
        // SAFETY: passed on to the caller, as the call never grows, and every rank has a root's buffers.
        unsafe { self.comm.enqueue(&call) }
    }

    fn check(&self) -> Result<()> {
        Library::check(&self.comm)
    }

    fn wait_on_cpu(&self) -> Result<()> {
        self.comm.wait_on_cpu()
    }
}

fn parse(flags: &str) -> Options {
    let Command::Perf(options) =
        Command::parse_from("quoit perf --device cpu --ranks 2".split(' ').chain(flags.split(' ')))
    else {
        unreachable!()
    };
    *options
}

fn two_ranks() -> Vec<Communicator> {
    Communicator::local(&[Device::cpu(); 2], &Config::default().timeout(Duration::from_secs(60))).unwrap()
}

fn outcome(flags: &str, fault: Fault, good_calls: usize) -> Result<()> {
    let options = parse(flags);
    outcome_of(&options, &Job::new(&options)?, two_ranks(), fault, good_calls)
}

fn outcome_of(options: &Options, job: &Job, comms: Vec<Communicator>, fault: Fault, good_calls: usize) -> Result<()> {
    let series = Series::all(options, job.ranks)?;
    let sizes = options.sizes()?;
    let mut workspaces = workspace::for_ranks(&comms, &[Device::cpu()], sizes[0], None)?;
    let faulty = comms.into_iter().map(|comm| Faulty { fault, comm, good_calls, calls: AtomicUsize::new(0) });
    let communicators = Communicators {
        knobs: "",
        quoit: vec![ForAlgorithm { algorithm: Algorithm::Auto, ranks: faulty.collect(), creation: Duration::ZERO }],
    };
    let comms = communicators.quoit[0].ranks.iter().map(|faulty| &faulty.comm).collect();
    let mut local = LocalRanks { job, workspaces: &mut workspaces, comms, progress: ProgressBar::hidden() };
    let mut report = Report::new(options, job, report::claim_stdout(options, job)?, ProgressBar::hidden());
    Sweep::new(options, &series, &sizes, None).run(&communicators, &mut local, &mut report)?;
    report.finish().map(drop)
}

#[test]
fn an_element_that_is_wrong_in_one_process_fails_every_process() {
    let act_as_process = |comm: Communicator| {
        let options = parse("reduce --root 1 --sizes 4M");
        let mut job = Job::new(&options)?;
        job.process = Some(job::Process { launcher: "a test".into(), rank: comm.rank(), local_rank: 0 });
        outcome_of(&options, &job, vec![comm], Fault::OneElementShort, 0)
    };
    let processes: Vec<_> = two_ranks().into_iter().map(|comm| thread::spawn(move || act_as_process(comm))).collect();
    for process in processes {
        assert_eq!(process.join().unwrap().unwrap_err().to_string(), "quoit gave 1 wrong elements");
    }
}

#[test]
fn one_wrong_element_on_each_rank_fails_the_run() {
    outcome("all_reduce --sizes 1K", Fault::OneElementShort, usize::MAX).unwrap();
    for flags in [
        "--sizes 1K",
        "--sizes 1K --in-place",
        "--sizes 10 -d bf16",
        "--sizes 2049K",
        "--sizes 1K --brief",
        "--sizes 1K --brief --in-place",
    ] {
        let outcome = outcome(&format!("all_reduce {flags}"), Fault::OneElementShort, 0);
        assert_eq!(outcome.unwrap_err().to_string(), "quoit gave 2 wrong elements", "{flags}");
    }
}

#[test]
fn a_right_warm_up_does_not_hide_wrong_timed_calls() {
    assert_eq!(
        outcome("all_reduce --sizes 1K", Fault::OneElementShort, 1).unwrap_err().to_string(),
        "quoit gave 2 wrong elements"
    );
}

#[test]
fn nccl_tests_flags_decide_how_many_calls_are_made_and_checked() {
    // Whether a call after so many is noticed to be wrong.
    let is_noticed = |flags: &str, good_calls| {
        outcome(&format!("all_reduce --sizes 1K --in-place {flags}"), Fault::OneElementShort, good_calls).is_err()
    };
    assert!(!is_noticed("-c 0", 0));
    assert!(is_noticed("-c 3", 2) && !is_noticed("-c 3", 3));
    // One call is checked, two groups of five warm up, and three are timed. Those only need to be right once.
    let does_nothing_from =
        |good_calls| outcome("all_reduce --sizes 1K -w 2 -n 3 -m 5", Fault::NothingDone, good_calls).is_err();
    assert!(does_nothing_from(11) && !does_nothing_from(12));
}

#[test]
fn a_samples_time_is_that_of_the_ranks_that_are_asked_for() {
    let times = ["-a 0", "-a 1", "-a 2", "-a 3", "-n 1"];
    let times = times.map(|flag| parse(&format!("barrier {flag}")).method.combine(&[2.0, 1.0, 9.0]));
    assert_eq!(times, [2.0, 4.0, 1.0, 9.0, 9.0]);
}

#[test]
fn every_unwritten_element_is_counted() {
    for collective in Collective::ALL.into_iter().filter(|collective| collective.has_data()) {
        let elements = match collective {
            Collective::ReduceScatter | Collective::Scatter | Collective::Reduce | Collective::Gather => 4096,
            Collective::ReduceScatterV => 4096,
            _ => 2 * 4096,
        };
        // The largest of random bytes is the likeliest result to look like poison.
        let outcome = outcome(&format!("{} --sizes 4K -d u8 -o max", collective.name()), Fault::NothingDone, 0);
        let expected = format!("quoit gave {elements} wrong elements");
        assert_eq!(outcome.unwrap_err().to_string(), expected, "{}", collective.name());
    }
}

#[test]
fn a_call_in_place_must_do_something() {
    for collective in Collective::ALL.into_iter().filter(|collective| collective.has_in_place_form()) {
        let outcome = outcome(&format!("{} --sizes 1K --in-place", collective.name()), Fault::NothingDone, 0);
        assert!(outcome.unwrap_err().to_string().contains("wrong elements"), "{}", collective.name());
    }
}

#[test]
fn a_write_off_the_root_is_counted() {
    for name in ["reduce", "gather"] {
        let outcome = outcome(&format!("{name} --sizes 1K"), Fault::NextRoot, 0);
        assert_eq!(outcome.unwrap_err().to_string(), "quoit gave 512 wrong elements", "{name}");
    }
}
