// SPDX-License-Identifier: Apache-2.0
//! Ranks that fall silent, in virtual time.

use super::departures::heard;
use super::*;

/// A job with heartbeats, whose ranks' ticks are out of step.
pub(super) fn beating(size: usize, seed: u64) -> World {
    let mut world = World::running(size, 1 + seed % 30, seed, true);
    for rank in 0..size.min(16) {
        world.stop(rank);
        let pause = world.random(HEARTBEAT / 8);
        world.run_for(pause);
        world.wake(rank);
    }
    let pause = HEARTBEAT / 4 + world.random(HEARTBEAT / 16);
    world.run_for(pause);
    world
}

/// Checks that each of `listeners` has heard that the ranks that `are_lost` are, and nothing else.
#[track_caller]
fn assert_losses(world: &World, listeners: impl IntoIterator<Item = usize>, are_lost: impl Fn(usize) -> bool) {
    let expected: Vec<_> = (0..world.ranks.len()).map(|rank| if are_lost(rank) { "X." } else { "" }).collect();
    for listener in listeners {
        assert_eq!(heard(world, listener), expected, "rank {listener}");
    }
}

#[track_caller]
fn assert_only_expelled(world: &World, rank: usize) {
    assert_eq!(heard(world, rank).concat(), "E");
}

#[test]
fn both_sides_of_a_partition_hear_of_it_in_about_one_timeout_whatever_their_size() {
    for (size, cut_off) in [(2, 1), (5, 2), (16, 8), (64, 32), (600, 2)] {
        let mut world = beating(size, size as u64);
        world.is_cut = Box::new(move |from, to| (from < cut_off) != (to < cut_off));
        world.run_for(HEARTBEAT * 7 / 8);
        assert!(world.delivered.iter().all(Vec::is_empty));
        world.run_for(HEARTBEAT * 7 / 8);
        for _ in 0..2 {
            assert_losses(&world, 0..cut_off, |rank| rank >= cut_off);
            assert_losses(&world, cut_off..size, |rank| rank < cut_off);
            world.heal();
            world.run_for(HEARTBEAT / 4);
        }
    }
}

#[test]
fn lost_packets_and_short_cuts_are_no_alarm_and_leave_few_links() {
    for seed in 0..20 {
        let mut world = beating(32, seed);
        world.loss = 30;
        world.run_for(HEARTBEAT);
        world.loss = u64::MAX;
        world.run_for(HEARTBEAT / 2);
        world.is_cut = Box::new(move |from, to| (from <= seed as usize) != (to <= seed as usize));
        world.run_for(HEARTBEAT * 3 / 4);
        world.heal();
        world.run_for(2 * HEARTBEAT);
        assert!(world.delivered.iter().all(Vec::is_empty), "seed {seed}");
        assert!(world.most_links() <= 20, "seed {seed}: {}", world.most_links());
    }
}

#[test]
fn ranks_that_stop_together_blame_nobody() {
    for seed in 0..20 {
        let mut world = beating(9, seed);
        (0..9).for_each(|rank| world.stop(rank));
        world.run_for(10 * HEARTBEAT);
        for rank in 0..9 {
            world.wake(rank);
            world.run_for(HEARTBEAT / 16);
        }
        world.run_for(2 * HEARTBEAT);
        assert!(world.delivered.iter().all(Vec::is_empty), "seed {seed}");
    }
}

#[test]
fn a_rank_that_wakes_at_any_moment_is_in_or_out_for_all_and_takes_nobody_with_it() {
    let mut expulsions = 0;
    for seed in 0..200 {
        let size = 2 + seed as usize % 11;
        let (mut world, sleeper) = (beating(size, seed), seed as usize % size);
        world.stop(sleeper);
        world.run_for(HEARTBEAT * (160 + seed) / 200);
        world.wake(sleeper);
        world.run_for(2 * HEARTBEAT);
        if !world.delivered.iter().all(Vec::is_empty) {
            expulsions += 1;
            assert_only_expelled(&world, sleeper);
            assert_losses(&world, (0..size).filter(|&rank| rank != sleeper), |rank| rank == sleeper);
        }
    }
    assert!((100..200).contains(&expulsions));
}

#[test]
fn a_paused_host_that_finds_only_resets_knows_that_it_is_out() {
    for size in [2, 3, 9] {
        let mut world = beating(size, 0);
        world.stop(0);
        world.is_cut = Box::new(|_, to| to == 0);
        world.run_for(2 * HEARTBEAT);
        (1..size).for_each(|rank| world.exit(rank, Rank::Absent));
        world.run_for(HEARTBEAT);
        world.heal();
        world.wake(0);
        world.run_for(2 * HEARTBEAT);
        assert_only_expelled(&world, 0);
    }
}

#[test]
fn a_link_that_fails_in_any_way_costs_one_of_its_ranks() {
    for seed in 0..200 {
        let size = 3 + seed as usize % 13;
        let mut world = beating(size, seed);
        let one = world.random(size as u64) as usize;
        let other = (one + 1) % size;
        match seed % 4 {
            0 => world.is_cut = Box::new(move |from, to| [from, to] == [one, other]),
            1 => world.is_cut = Box::new(move |from, to| [from, to] == [other, one]),
            2 => world.is_cut = Box::new(move |from, to| [from, to] == [one, other] || [from, to] == [other, one]),
            _ => [world.link(one, other), world.link(other, one)].into_iter().for_each(|link| world.hang_up_on(link)),
        }
        world.run_for(3 * HEARTBEAT);
        let loser = one.max(other);
        assert_only_expelled(&world, loser);
        assert_losses(&world, (0..size).filter(|&rank| rank != loser), |rank| rank == loser);
    }
}

#[test]
fn a_rank_that_is_deaf_or_mute_is_the_only_one_lost() {
    for seed in 0..100 {
        let size = 3 + seed as usize % 13;
        let (mut world, odd) = (beating(size, seed), seed as usize % 3);
        world.is_cut = Box::new(move |from, to| odd == if seed % 2 == 0 { from } else { to });
        world.run_for(2 * HEARTBEAT);
        world.heal();
        world.run_for(HEARTBEAT);
        assert_losses(&world, (0..size).filter(|&rank| rank != odd), |rank| rank == odd);
    }
}
