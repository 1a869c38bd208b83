// SPDX-License-Identifier: Apache-2.0
//! Ranks that are paused on hosts that answer, in virtual time.

use super::departures::heard;
use super::silences::beating;
use super::*;

fn patient(size: usize, seed: u64) -> World {
    let mut world = beating(size, seed);
    world.allow_pauses();
    world
}

/// Checks what each rank that runs has heard of every other.
#[track_caller]
fn assert_heard(world: &World, seed: u64, story: impl Fn(usize) -> &'static str) {
    let ranks = 0..world.ranks.len();
    for listener in ranks.clone().filter(|rank| world.is_up(*rank) && !world.stopped.contains_key(rank)) {
        let expected = Vec::from_iter(ranks.clone().map(|rank| if rank == listener { "" } else { story(rank) }));
        assert_eq!(heard(world, listener), expected, "seed {seed}, rank {listener}");
    }
}

#[test]
fn all_hear_of_each_pause_and_an_agreement_waits_for_a_paused_leader_or_relay() {
    for seed in 0..40 {
        let size = 2 + seed as usize % 13;
        let (mut world, sleeper) = (patient(size, seed), [0, size / 2, 2 % size][seed as usize % 3]);
        for (paused, woken) in [("P", "PW"), ("PWP", "PWPW")] {
            world.stop(sleeper);
            for rank in (0..size).filter(|&rank| rank != sleeper) {
                world.with_overlay(rank, |overlay, now| overlay.agree(0, now));
            }
            world.run_for(6 * HEARTBEAT);
            assert_heard(&world, seed, |rank| if rank == sleeper { paused } else { "" });
            world.wake(sleeper);
            world.with_overlay(sleeper, |overlay, now| overlay.agree(0, now));
            world.run_for(2 * HEARTBEAT);
            assert_heard(&world, seed, |rank| if rank == sleeper { woken } else { "" });
        }
        let everybody = Ok(Agreement { members: (0..size).collect(), least: 0 });
        assert!((0..size).all(|rank| world.outcome(rank, 2) == Some(&everybody)), "seed {seed}");
    }
}

/// The dead may be all the sleepers' neighbours, so that they have to be dialed, or all who could pass news round them.
#[test]
fn deaths_during_a_pause_are_heard_by_all_and_cost_no_paused_rank() {
    for seed in 0..150 {
        let size = 2 + seed as usize % 19;
        let mut world = patient(size, seed);
        let odds = 2 + world.random(6);
        let fates = Vec::from_iter((0..size).map(|_| world.random(odds)));
        let (sleeps, dies) = (|rank: usize| fates[rank] == 0, |rank: usize| fates[rank] % 2 == 1);
        (0..size).filter(|&rank| sleeps(rank)).for_each(|rank| world.stop(rank));
        let delay = world.random(3 * HEARTBEAT);
        world.run_for(delay);
        (0..size).filter(|&rank| dies(rank)).for_each(|rank| world.kill(rank));
        world.run_for(5 * HEARTBEAT);
        let story = |of_sleeper| {
            move |rank| {
                if dies(rank) {
                    "X."
                } else if sleeps(rank) {
                    of_sleeper
                } else {
                    ""
                }
            }
        };
        assert_heard(&world, seed, story("P"));

        (0..size).for_each(|rank| world.wake(rank));
        world.call_all();
        world.run_for(4 * HEARTBEAT);
        let survivors = Vec::from_iter((0..size).filter(|&rank| !dies(rank)));
        for &rank in &survivors {
            let members = world.outcome(rank, 1).map(|outcome| outcome.as_ref().map(|agreement| &agreement.members));
            assert_eq!(members, Some(Ok(&survivors)), "seed {seed}, rank {rank}");
        }
    }
}

#[test]
fn a_host_that_is_cut_off_is_lost_as_soon_as_ever_whether_or_not_it_is_paused() {
    for seed in 0..40 {
        let size = 3 + seed as usize % 13;
        let (mut world, odd) = (patient(size, seed), seed as usize % size);
        let is_paused = seed % 2 == 0;
        if is_paused {
            world.stop(odd);
            world.run_for(2 * HEARTBEAT);
        }
        world.is_cut = Box::new(move |from, to| (from == odd) != (to == odd));
        world.run_for(HEARTBEAT * 21 / 16);
        world.stop(odd);
        assert_heard(&world, seed, |rank| {
            if rank != odd {
                ""
            } else if is_paused {
                "PX."
            } else {
                "X."
            }
        });
    }
}

#[test]
fn a_ping_goes_round_ranks_that_are_paused_or_dead_and_makes_no_link() {
    let mut world = patient(64, 1);
    world.stop(32);
    world.kill(16);
    world.run_for(2 * HEARTBEAT);
    let links = world.ends.len();
    world.with_overlay(0, |overlay, _| (1..64).for_each(|peer| overlay.ping(peer)));
    world.run_for(HEARTBEAT / 16);
    let running = (1..64).filter(|rank| ![16, 32].contains(rank));
    world.with_overlay(0, |overlay, _| {
        assert_eq!(Vec::from_iter(overlay.take_pongs().into_keys()), Vec::from_iter(running))
    });
    assert_eq!(world.ends.len(), links);
}
