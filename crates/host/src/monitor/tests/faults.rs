// SPDX-License-Identifier: Apache-2.0
//! Faults of whole jobs, drawn from seeds, and then each timer by itself.

use std::time::Duration;

use quoit_kernels::abi::Commands;
use quoit_transport::control;

use crate::Error;
use crate::base::set_up::{SetUpCall, Takers};
use crate::monitor::events::Event;
use crate::monitor::simulation::{HOLD_TIMEOUT, Job, TIMEOUT, wait_in};

const HEARTBEAT: Duration = Duration::from_secs(10);
const NO_HEARTBEAT: Duration = Duration::MAX;
const TICK: Duration = Duration::from_millis(1);
/// Long enough for any news to cross the simulated network.
const MOMENT: Duration = Duration::from_millis(50);
const SECOND: Duration = Duration::from_secs(1);

/// Jobs of 2 to 9 ranks on up to 3 hosts, which have completed some calls. Each comes with a rank to go wrong, and the
/// number of the next call.
fn for_each_job(heartbeat: Duration, test: impl Fn(Job, usize, u64)) {
    for seed in 0..60 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let host_count = random.u64(1..=3);
        let hosts: Vec<_> = (0..random.usize(2..10)).map(|_| random.u64(..host_count)).collect();
        let mut job = Job::new(&hosts, seed, heartbeat);
        let calls = random.u64(..3);
        for _ in 0..calls {
            (0..hosts.len()).for_each(|rank| job.call(rank, 1));
            job.run_for(TICK);
        }
        test(job, random.usize(..hosts.len()), calls + 1);
    }
}

fn others(job: &Job, rank: usize) -> Vec<usize> {
    (0..job.ranks.len()).filter(|&other| other != rank).collect()
}

/// The `ranks` make a call, and `fault` comes before, among or after them.
fn call_around(job: &mut Job, ranks: &[usize], fault: impl FnOnce(&mut Job)) {
    let (early, late) = ranks.split_at(job.network.random(ranks.len() as u64 + 1) as usize);
    early.iter().for_each(|&rank| job.call(rank, 1));
    job.run_for(TICK);
    fault(job);
    let delay = job.network.random(5) as u32;
    job.run_for(delay * TICK);
    late.iter().for_each(|&rank| job.call(rank, 1));
}

/// The error of all the `ranks`, none of whose kernels is still waiting.
fn common_error(job: &Job, ranks: &[usize]) -> Error {
    let error = job.error(ranks[0]).expect("there is no error");
    for &rank in ranks {
        let kernels = &job.ranks[rank].kernels;
        assert_eq!(job.error(rank), Some(error), "on rank {rank}");
        assert!(kernels.stall().is_none() || kernels.failure.is_some(), "rank {rank} still waits");
    }
    error.clone()
}

#[test]
fn a_late_rank_is_no_fault() {
    for_each_job(HEARTBEAT, |mut job, late, call| {
        others(&job, late).into_iter().for_each(|rank| job.call(rank, 1));
        job.run_for(TIMEOUT - TICK);
        job.call(late, 1);
        job.run_for(2 * TIMEOUT);
        assert!(job.ranks.iter().all(|rank| rank.kernels.finished == call && !rank.monitor.has_fault()));
    });
}

#[test]
fn nor_is_leaving_or_dying_after_the_last_call() {
    for_each_job(HEARTBEAT, |mut job, first, call| {
        if call % 2 == 0 {
            job.leave(first, "it is done")
        } else {
            job.kill(first)
        }
        job.run_for(2 * TIMEOUT);
        assert!(job.ranks.iter().all(|rank| !rank.monitor.has_fault()));
    });
}

#[test]
fn a_rank_that_never_calls_is_named_at_the_deadline() {
    for_each_job(HEARTBEAT, |mut job, absent, next| {
        others(&job, absent).into_iter().for_each(|rank| job.call(rank, 1));
        job.run_for(TIMEOUT + MOMENT);
        let error = common_error(&job, &Vec::from_iter(0..job.ranks.len()));
        assert!(matches!(&error, Error::Timeout { call, missing, .. } if (*call, &missing[..]) == (next, &[absent])));
    });
}

#[test]
fn a_killed_rank_is_named_within_a_second() {
    for_each_job(HEARTBEAT, |mut job, victim, next| {
        let survivors = others(&job, victim);
        call_around(&mut job, &survivors, |job| job.kill(victim));
        job.run_for(SECOND);
        let error = common_error(&job, &survivors);
        assert!(matches!(error, Error::PeerLost { rank, call, .. } if (rank, call) == (victim, next)), "{error}");
    });
}

#[test]
fn a_rank_that_stops_itself_is_named_at_once_with_its_reason() {
    type Fault = fn(&mut Job, usize);
    let faults: [(Fault, &str); 4] = [
        (|job, rank| job.handle(rank, Event::Abort), "was aborted"),
        (|job, rank| job.handle(rank, Event::Revoke), "revoked the communicator"),
        (|job, rank| job.leave(rank, "it is done"), "is gone: it is done"),
        (|job, rank| job.handle(rank, Event::DeviceDied(Error::system("it melted"))), "is gone: it melted"),
    ];
    for (fault, words) in faults {
        for_each_job(HEARTBEAT, |mut job, culprit, next| {
            let survivors = others(&job, culprit);
            call_around(&mut job, &survivors, |job| fault(job, culprit));
            job.run_for(MOMENT);
            assert_eq!(common_error(&job, &survivors).to_string(), format!("call {next}: rank {culprit} {words}"));
        });
    }
}

#[test]
fn a_mismatch_shows_every_side_though_some_ranks_call_late() {
    for_each_job(HEARTBEAT, |mut job, odd, _| {
        let rest = others(&job, odd);
        job.call(odd, 2);
        job.call(rest[0], 1);
        job.run_for(SECOND / 2);
        rest[1..].iter().for_each(|&rank| job.call(rank, 1));
        job.run_for(MOMENT);
        let error = common_error(&job, &Vec::from_iter(0..job.ranks.len())).to_string();
        let sides = [(vec![odd], 2), (rest, 1)];
        for (ranks, count) in sides {
            let side = format!("{} gave all_reduce({count} x", quoit_transport::control::Ranks(&ranks));
            assert!(error.contains(&side), "{error}");
        }
    });
}

#[test]
fn a_stopped_process_is_lost_and_learns_so_when_it_wakes() {
    for_each_job(HEARTBEAT, |mut job, victim, _| {
        let survivors = others(&job, victim);
        call_around(&mut job, &survivors, |job| job.stop(victim));
        job.run_for(HEARTBEAT + 5 * SECOND);
        let error = common_error(&job, &survivors);
        assert!(matches!(error, Error::PeerLost { rank, .. } if rank == victim), "{error}");
        job.wake(victim);
        job.run_for(SECOND);
        assert!(matches!(job.error(victim), Some(Error::Expelled { .. })), "{:?}", job.error(victim));
    });
}

#[test]
fn without_heartbeats_it_is_named_as_not_answering() {
    for_each_job(NO_HEARTBEAT, |mut job, victim, _| {
        let survivors = others(&job, victim);
        call_around(&mut job, &survivors, |job| job.stop(victim));
        job.run_for(TIMEOUT + 3 * SECOND);
        let error = common_error(&job, &survivors).to_string();
        assert!(error.ends_with(&format!("last call of rank {victim}: unknown, as it does not answer")), "{error}");
    });
}

#[test]
fn each_side_of_a_partition_ends_its_waits_and_blames_the_other() {
    for seed in 0..20 {
        let mut job = Job::new(&[0, 0, 1, 1, 1], seed, HEARTBEAT);
        job.cut_off(vec![0, 1]);
        (0..5).for_each(|rank| job.call(rank, 1));
        job.run_for(TIMEOUT - SECOND);
        for side in [&[0, 1][..], &[2, 3, 4]] {
            let error = common_error(&job, side);
            assert!(matches!(error, Error::PeerLost { rank, .. } if !side.contains(&rank)), "seed {seed}: {error}");
        }
    }
}

/// Rank 0 of three, whose kernels the test plays, has finished the first block of call 1 and waits in another.
fn with_a_late_block(hosts: [u64; 3]) -> (Job, u64) {
    let mut job = Job::new(&hosts, 0, NO_HEARTBEAT);
    job.ranks.iter_mut().for_each(|rank| (rank.kernels.finished, rank.is_frozen) = (1, true));
    let wait = job.ranks[0].kernels.wait.insert(wait_in(1, true, Vec::new()));
    wait.stall = None;
    let id = wait.id;
    job.run_for(TICK);
    (job, id)
}

#[test]
fn a_call_whose_first_block_has_finished_is_ended_too() {
    let faults: [(fn(&mut Job), _, _); 3] = [
        (|job| job.kill(2), [0, 0, 1], SECOND / 2),
        (|job| job.handle(2, Event::DeviceDied(Error::system("it melted"))), [0, 0, 0], SECOND / 2),
        (|job| job.leave(2, "it is done"), [0, 0, 1], 10 * SECOND),
    ];
    for (fault, hosts, grace) in faults {
        let (mut job, id) = with_a_late_block(hosts);
        fault(&mut job);
        job.run_for(grace - TICK);
        assert_eq!(job.ranks[0].ended_wait, None);
        job.run_for(MOMENT);
        assert_eq!(job.ranks[0].ended_wait, Some(id));

        // If that wait was long over, the survivors' messages go on, and time out in their own right.
        let messages = job.ranks[0].kernels.wait.insert(wait_in(2, false, vec![1])).id;
        job.run_for(TIMEOUT - TICK);
        assert_eq!(job.ranks[0].ended_wait, Some(id));
        job.run_for(2 * TICK);
        assert_eq!(job.ranks[0].ended_wait, Some(messages));
    }
}

#[test]
fn a_rank_that_has_surely_finished_is_not_blamed_for_a_slow_call() {
    let (mut job, _) = with_a_late_block([0, 0, 1]);
    job.handle(2, Event::Finished { is_certain: true });
    job.leave(2, "it is done");
    job.run_for(TIMEOUT - SECOND);
    assert_eq!(job.ranks[0].ended_wait, None);
}

/// Rank 1 is the first to leave, and it is rank 2's data that is lost.
#[test]
fn lost_data_explains_a_call_that_its_sender_made_and_no_later_one() {
    for (calls_made, words) in
        [(1, "the connection with rank 2 failed: it was reset"), (0, "call 1: rank 1 is gone: done")]
    {
        let mut job = Job::new(&[0, 1, 2], 0, NO_HEARTBEAT);
        for rank in [1, 2] {
            job.ranks[rank].kernels.finished = calls_made;
            job.handle(rank, Event::Finished { is_certain: true });
            job.leave(rank, "done");
            job.run_for(MOMENT);
        }
        job.handle(0, Event::Undelivered(2, "it was reset".into()));
        job.run_for(MOMENT);
        assert!(!job.ranks[0].monitor.has_fault());
        job.call(0, 1);
        job.run_for(MOMENT);
        assert_eq!(job.error(0).unwrap().to_string(), words);
    }
}

#[test]
fn a_message_gives_up_soon_after_a_fault_elsewhere() {
    let mut job = Job::new(&[0, 0, 1], 0, NO_HEARTBEAT);
    let id = job.ranks[0].kernels.wait.insert(wait_in(1, false, vec![1])).id;
    job.handle(2, Event::NetworkFailed(Error::Network { rank: 1, reason: "it was reset".into() }));
    job.run_for(MOMENT);
    assert_eq!(job.ranks[0].ended_wait, None);
    job.run_for(2 * MOMENT);
    assert_eq!(job.ranks[0].ended_wait, Some(id));
    assert_eq!(job.error(0).unwrap().to_string(), "the connection with rank 1 failed: it was reset");
}

#[test]
fn a_held_stream_traps_only_after_its_timeout_and_outlasts_an_abort_while_windows_are_taken_back() {
    let mut job = Job::new(&[0, 0], 0, NO_HEARTBEAT);
    job.call(0, 1);
    job.call(1, 2);
    job.run_for(HOLD_TIMEOUT - TICK);
    assert_eq!(job.ranks[0].commands, 0);
    job.run_for(MOMENT);
    assert_eq!(job.ranks[0].commands, Commands::END_HOLD);

    job.handle(0, Event::ReclaimBegan);
    job.handle(0, Event::Abort);
    for _ in 0..3 {
        job.run_for(SECOND - TICK);
        job.handle(0, Event::ReclaimProgressed);
    }
    assert_eq!(job.ranks[0].commands, Commands::END_HOLD | Commands::STOP);
    job.run_for(SECOND);
    assert_eq!(job.ranks[0].commands, Commands::END_HOLD | Commands::STOP | Commands::RELEASE);
}

#[test]
fn a_caller_gives_up_on_a_call_that_never_begins() {
    let mut job = Job::new(&[0, 0], 0, NO_HEARTBEAT);
    job.handle(0, Event::CallerWaits);
    job.run_for(TIMEOUT + SECOND);
    assert!(!job.ranks[0].monitor.is_stopped());
    job.run_for(SECOND + TICK);
    let monitor = &job.ranks[0].monitor;
    assert!(matches!(monitor.own_error(), Some(Error::Timeout { call: 1, missing, .. }) if *missing == [0]));
    assert!(!monitor.is_drain_overdue());
    job.run_for(2 * SECOND);
    assert!(job.ranks[0].monitor.is_drain_overdue());
}

#[test]
fn a_rank_is_idle_a_second_after_its_last_call_unless_it_has_launches() {
    let mut job = Job::new(&[0], 0, NO_HEARTBEAT);
    job.call(0, 1);
    job.run_for(SECOND / 2);
    let is_idle = |job: &Job, has_launches| job.ranks[0].monitor.poll_interval(has_launches).1;
    assert!(!is_idle(&job, false));
    job.run_for(SECOND);
    assert!(is_idle(&job, false) && !is_idle(&job, true));
}

/// Returns its id.
fn begin_set_up(job: &mut Job, rank: usize, takers: Takers) -> u64 {
    let name = format!("meet {takers:?}");
    job.handle(rank, Event::SetUpBegan(SetUpCall { name, takers, timeout: Duration::MAX }));
    job.ranks[rank].monitor.latest_set_up().0
}

fn fail_set_up(job: &mut Job, rank: usize, id: u64) {
    job.handle(rank, Event::SetUpEnded(id, Some(control::Error::Failed("it ran short".into()))));
    job.run_for(MOMENT);
}

#[test]
fn a_death_ends_a_step_that_the_other_ranks_never_come_to() {
    for_each_job(HEARTBEAT, |mut job, victim, _| {
        let waiter = (victim + 1) % job.ranks.len();
        let id = begin_set_up(&mut job, waiter, Takers::All);
        job.kill(victim);
        job.run_for(SECOND);
        let error = job.ranks[waiter].ended_set_ups.get(&id);
        assert!(matches!(error, Some(Error::Bootstrap { missing, .. }) if *missing == [victim]), "{error:?}");
    });
}

#[test]
fn a_failure_in_a_split_ends_it_for_a_member_that_has_yet_to_learn_its_group() {
    let mut job = Job::new(&[0, 0, 0], 0, NO_HEARTBEAT);
    let ids = [0, 1, 2].map(|rank| begin_set_up(&mut job, rank, Takers::All));
    job.handle(0, Event::SetUpDivided(0));
    fail_set_up(&mut job, 0, ids[0]);
    job.handle(1, Event::SetUpDivided(0));
    job.handle(2, Event::SetUpDivided(2));
    job.run_for(MOMENT);
    assert_eq!(job.ranks[1].ended_set_ups.get(&ids[1]), Some(&Error::bootstrap("it ran short")));
    assert!(job.ranks[2].ended_set_ups.is_empty());
}

#[test]
fn a_failed_attempt_of_the_survivors_ends_that_one_alone_however_soon_they_hear() {
    let mut job = Job::new(&[0, 0], 0, NO_HEARTBEAT);
    let agree = |job: &mut Job, rank| {
        let id = begin_set_up(job, rank, Takers::Survivors(2));
        job.handle(rank, Event::SetUpEnded(id, None));
    };
    agree(&mut job, 0);
    let attempt = begin_set_up(&mut job, 0, Takers::AgreedSurvivors(2));
    fail_set_up(&mut job, 0, attempt);
    for is_ended in [true, false] {
        agree(&mut job, 1);
        let attempt = begin_set_up(&mut job, 1, Takers::AgreedSurvivors(2));
        job.run_for(MOMENT);
        assert_eq!(job.ranks[1].ended_set_ups.contains_key(&attempt), is_ended);
        job.handle(1, Event::SetUpEnded(attempt, None));
    }
}

#[test]
fn a_rank_that_waits_to_connect_while_the_others_recover_is_given_the_root_cause() {
    let mut job = Job::new(&[0, 0, 0], 0, NO_HEARTBEAT);
    job.handle(0, Event::Abort);
    job.call(1, 1);
    job.run_for(SECOND);
    begin_set_up(&mut job, 1, Takers::Survivors(3));
    begin_set_up(&mut job, 2, Takers::Pair(vec![1, 2]));
    job.run_for(5 * SECOND);
    let errors = Vec::from_iter(job.ranks[2].ended_set_ups.values());
    assert!(matches!(errors[..], [Error::Aborted { rank: 0, .. }]), "{errors:?}");
}
