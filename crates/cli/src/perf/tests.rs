// SPDX-License-Identifier: Apache-2.0
//! Whole runs on a library that is wrong on purpose.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use clap::Parser;
use quoit::{Algorithm, Config, Device};

use super::collective::Call;
use super::library::Library;
use super::*;
use crate::Command;

/// quoit, but the calls after the first `good_calls` leave out the last element.
struct Faulty {
    comm: Communicator,
    good_calls: usize,
    calls: AtomicUsize,
}

impl Library for Faulty {
    unsafe fn enqueue(&self, call: &Call) -> Result<()> {
        let is_bad = self.calls.fetch_add(1, Relaxed) >= self.good_calls;
        // SAFETY: passed on to the caller, as the call only shrinks.
        unsafe { self.comm.enqueue(&Call { count: call.count - usize::from(is_bad), ..*call }) }
    }

    fn check(&self) -> Result<()> {
        Library::check(&self.comm)
    }

    fn wait_on_cpu(&self) -> Result<()> {
        self.comm.wait_on_cpu()
    }
}

fn verdict(flags: &str, good_calls: usize) -> Result<()> {
    let words = "quoit perf all_reduce --device cpu".split(' ').chain(flags.split(' '));
    let Command::Perf(options) = Command::parse_from(words);
    let (placement, sizes) = ([Device::cpu(); 2], options.sizes()?);
    let comms = Communicator::local(&placement, &Config::default())?;
    let faulty = comms.into_iter().map(|comm| Faulty { comm, good_calls, calls: AtomicUsize::new(0) });
    let quoit = [(Algorithm::Auto, faulty.collect())];
    let workspaces = workspace::for_ranks(2, &placement, sizes[0])?;
    let mut team = Team { workspaces, comms: Vec::new(), progress: ProgressBar::hidden() };
    let mut report = Report::new(&options, &placement, ProgressBar::hidden())?;
    Sweep { options: &options, sizes: &sizes, quoit: &quoit, nccl: None }.run(&mut team, &mut report)?;
    report.finish()
}

#[test]
fn one_wrong_element_on_each_rank_fails_the_run() {
    verdict("--sizes 1K", usize::MAX).unwrap();
    for flags in ["--sizes 1K", "--sizes 1K --in-place", "--sizes 10 -d bf16", "--sizes 2049K"] {
        assert_eq!(verdict(flags, 0).unwrap_err().to_string(), "quoit gave 2 wrong elements", "{flags}");
    }
}

#[test]
fn a_right_warm_up_does_not_hide_wrong_timed_calls() {
    assert_eq!(verdict("--sizes 1K", 1).unwrap_err().to_string(), "quoit gave 2 wrong elements");
}
