// SPDX-License-Identifier: Apache-2.0
//! Faults in the middle of a call, on three, five and eight hosts and through host memory. Each rank has a process.
//!
//! One rank's kernel is held as it reads the middle of its input. In a small call, which goes by doubling or in LL, the others have
//! then made all the exchanges that they can without it. In a large one the pipelines are full, and part of the result is written.

use std::time::Duration;

use quoit::{Communicator, Config, Error, OnFault};
use quoit_tests::blocking_page::BlockingPage;
use quoit_tests::*;

use crate::survivors::*;

const SMALL: usize = 100;
const LARGE: usize = 200_000;

/// Besides hosts of one rank, they have ranks that stage at a gateway, and hosts with two rails.
const WITH_PEER_ACCESS: [&str; 3] = ["aabbcc", "aabcde", "abcdefgh"];
const WITHOUT: [&str; 4] = ["aaa", "aabbcc", "aabcde", "aabcdefgh"];

fn layouts() -> impl Iterator<Item = Layout> {
    let without = WITHOUT.map(|hosts| Layout::processes(hosts).without_peer_access());
    WITH_PEER_ACCESS.map(Layout::processes).into_iter().chain(without)
}

/// Small tiles give a large call many rounds.
fn new_job(config: Config) -> Job {
    job(Process::all().len(), &config.on_fault(OnFault::Continue).knobs("tile_bytes=1K"))
}

/// This process's part in a job's second call, in which one rank is held.
struct MidCall {
    page: Option<BlockingPage>,
    comms: Job,
    caller: Caller,
}

impl MidCall {
    fn reach(comms: Job, count: usize, held: usize) -> MidCall {
        assert_sums(&comms, SMALL);
        let caller = Caller::new(own(&comms), count);
        // SAFETY: it is in the input, and is dropped first.
        let page = comms.holds(held).then(|| unsafe { BlockingPage::at(caller.input.address() + 2 * count as u64) });
        caller.sum(own(&comms)).unwrap();
        page.iter().for_each(BlockingPage::await_kernel);
        together();
        settle();
        MidCall { page, comms, caller }
    }

    fn comm(&self) -> &Communicator {
        own(&self.comms)
    }

    /// Lets the held rank go on only when all others have their errors, so none of those may wait for it. It may then
    /// complete a small call, as it has all their data.
    fn error(&mut self) -> Error {
        let error = self.page.is_none().then(|| self.comm().synchronize().unwrap_err());
        assert!(all_alike(error.as_slice()), "{error:?}");
        self.page = None;
        let has_completed = self.comm().synchronize().is_ok();

        let (output, sum) = (self.caller.output.to_vec(), ramp_sum(self.comms.size(), self.caller.count));
        assert!(
            output.iter().zip(&sum).all(|(got, sum)| got == sum || got.is_nan() && !has_completed),
            "a wrong element"
        );
        let has_begun = gather(output.iter().any(|it| !it.is_nan()).then(String::new)).len();
        assert!(has_begun > 0 || self.caller.count == SMALL, "the fault came before the middle of the call");
        news_of_a_fault(self.comm())
    }
}

/// Rank 1 is no gateway where its host is the largest, and the last rank's host stands at two places if any does.
fn cases() -> [(usize, usize); 4] {
    let last = Process::all().len() - 1;
    [(SMALL, 1), (SMALL, last), (LARGE, 1), (LARGE, last)]
}

#[test]
fn a_rank_that_is_late_spoils_neither_the_call_nor_those_queued_behind_it() {
    layouts().for_each(|layout| {
        layout.run(|| {
            for (count, held) in cases() {
                let mut call = MidCall::reach(new_job(patient()), count, held);
                let later = [SMALL, LARGE, SMALL].map(|count| Caller::new(call.comm(), count));
                later.iter().for_each(|caller| caller.sum(call.comm()).unwrap());
                together();
                call.page = None;
                call.comms.synchronize();
                for caller in later.iter().chain([&call.caller]) {
                    assert!(caller.holds(&ramp_sum(call.comms.size(), caller.count)), "{count}, rank {held}");
                }
            }
        });
    });
}

#[test]
fn an_abort_ends_the_call_on_every_rank() {
    layouts().for_each(|layout| {
        layout.run(|| {
            for ((count, held), aborter) in cases().into_iter().zip([1, 0, 2, 1]) {
                let mut call = MidCall::reach(new_job(patient()), count, held);
                call.comms.on(aborter, Communicator::abort);
                let error = call.error();
                assert!(matches!(error, Error::Aborted { rank, .. } if rank == aborter), "{count}: {error}");
            }
        });
    });
}

/// The held rank is named only if it has not waited in this call, as it then counts as not having begun.
#[test]
fn the_deadline_ends_the_call_on_every_rank() {
    // Each case takes a whole timeout, so it has one layout in three.
    layouts().step_by(3).for_each(|layout| {
        layout.run(|| {
            for (count, held) in [(SMALL, 1), (LARGE, 2)] {
                let mut call = MidCall::reach(new_job(config().timeout(Duration::from_secs(3))), count, held);
                let error = call.error();
                let blames_no_other = |missing: &[usize]| missing.iter().all(|&rank| rank == held);
                assert!(
                    matches!(&error, Error::Timeout { call: 2, missing, .. } if blames_no_other(missing)),
                    "{error}"
                );
            }
        });
    });
}

fn kill(count: usize, held: usize, victim: usize) {
    let mut call = MidCall::reach(new_job(patient()), count, held);
    call.comms.on(victim, |_| die());
    let error = call.error();
    assert!(matches!(error, Error::PeerLost { rank, call: 2, .. } if rank == victim), "{error}");
    let child = carry_on(call.comm(), &Vec::from_iter((0..call.comms.size()).filter(|&rank| rank != victim)));
    assert_eq!(child.lineage().unwrap().last_completed_call(), 1);
}

#[test]
fn a_death_is_named_and_the_survivors_go_on() {
    for layout in layouts() {
        layout.run(|| kill(SMALL, 2, 2));
        layout.run(|| kill(LARGE, 2, 1));
    }
}

/// The others have begun to exchange tiles when the odd rank comes, whose count is on their schedule or on another.
#[test]
fn a_mismatch_is_named_and_no_output_is_written() {
    layouts().for_each(|layout| {
        layout.run(|| {
            for ((usual, odd_rank), odd) in cases().into_iter().zip([SMALL + 1, LARGE, SMALL, LARGE + 1]) {
                let comms = new_job(patient());
                assert_sums(&comms, SMALL);
                let (comm, is_odd) = (own(&comms), comms.holds(odd_rank));
                let caller = Caller::new(comm, if is_odd { odd } else { usual });
                if !is_odd {
                    caller.sum(comm).unwrap();
                    settle();
                }
                comms.on(odd_rank, |comm| caller.sum(comm).unwrap());
                let error = comm.synchronize().unwrap_err();
                let gave = format!("rank {odd_rank} gave all_reduce({odd} x f32, sum)");
                assert!(
                    matches!(error, Error::Mismatch { call: 2, .. }) && error.to_string().contains(&gave),
                    "{error}"
                );
                assert!(all_alike(&[&error]) && caller.holds(&[]), "{error}");
            }
        });
    });
}
