// SPDX-License-Identifier: Apache-2.0
//! Agreements in virtual time.

use super::departures::heard;
use super::*;

fn value(rank: usize) -> u64 {
    1 + (rank as u64 + 1) * 7919 % 10_007
}

impl World {
    fn call(&mut self, rank: usize) {
        if self.is_up(rank) {
            self.with_overlay(rank, |overlay, now| overlay.agree(value(rank), now));
        }
    }

    pub(super) fn call_all(&mut self) {
        (0..self.ranks.len()).for_each(|rank| self.call(rank));
    }

    pub(super) fn outcome(&self, rank: usize, number: u64) -> Option<&Result<Agreement>> {
        self.delivered[rank].iter().find_map(|delivery| match delivery {
            Delivery::Agreed { call, outcome } if *call == number => Some(outcome),
            _ => None,
        })
    }

    /// Checks that a call has ended on every rank that is up, and that all that succeeded, dead or alive,
    /// got one valid agreement. Returns that.
    #[track_caller]
    fn common_outcome(&self, call: u64, case: u64) -> Option<&Agreement> {
        let mut result = None;
        for rank in 0..self.ranks.len() {
            match self.outcome(rank, call) {
                Some(Ok(agreement)) => {
                    assert!(agreement == *result.get_or_insert(agreement), "case {case}, rank {rank}");
                    assert!(agreement.members.binary_search(&rank).is_ok(), "case {case}, rank {rank}");
                }
                Some(Err(error)) => {
                    assert!(matches!(error, Error::Minority { reachable } if reachable.contains(&rank)))
                }
                None => assert!(!self.is_up(rank) || heard(self, rank)[rank] == "E", "case {case}: rank {rank} hangs"),
            }
        }
        result.inspect(|it| assert_eq!(it.members.iter().copied().map(value).min(), Some(it.least), "case {case}"))
    }

    /// Checks that all ranks that are up have succeeded, and returns the members.
    #[track_caller]
    fn members(&self, call: u64, case: u64) -> Vec<usize> {
        let members = self.common_outcome(call, case).map(|it| it.members.clone()).unwrap_or_default();
        assert!(self.survivors().iter().all(|&rank| matches!(self.outcome(rank, call), Some(Ok(_)))), "case {case}");
        members
    }

    fn survivors(&self) -> Vec<usize> {
        (0..self.ranks.len()).filter(|&rank| self.is_up(rank)).collect()
    }

    /// Runs, while each rank does `then` at the very moment that its first call ends.
    fn run_and_then(&mut self, ticks: u64, then: impl Fn(&mut World, usize)) {
        let (end, mut waiting) = (self.tick + ticks, self.survivors());
        while self.step(end) {
            let ended: Vec<_> = waiting.extract_if(.., |rank| self.outcome(*rank, 1).is_some()).collect();
            ended.into_iter().for_each(|rank| then(self, rank));
        }
        self.tick = end;
    }
}

#[test]
fn any_two_deaths_at_any_two_steps_leave_one_agreement() {
    let mut case = 0;
    for (first, second) in [(0, 1), (0, 2), (0, 3), (0, 4), (1, 0), (2, 0), (2, 3), (3, 2), (4, 0)] {
        for (early, late) in (0..14).flat_map(|early| (0..24).map(move |late| (early, late))) {
            case += 1;
            let mut world = World::running(5, 1 + case % 2, case, false);
            world.call_all();
            for (victim, pause) in [(first, early), (second, late)] {
                world.run_for(pause);
                world.exit(victim, Rank::Absent);
            }
            world.settle();
            world.members(1, case);
            world.call_all();
            world.settle();
            assert_eq!(world.members(2, case), world.survivors(), "case {case}");
        }
    }
}

#[test]
fn a_decision_outlives_those_that_die_or_leave_on_hearing_it() {
    for seed in 0..300 {
        let size = 2 + seed as usize % 19;
        let mut world = World::running(size, 1 + seed % 20, seed, false);
        world.call_all();
        world.run_and_then(10 * HEARTBEAT, |world, rank| match seed % 3 {
            0 => world.with_overlay(rank, |overlay, now| overlay.leave("done", now)),
            1 if rank % 4 == 3 => {}
            _ => world.kill(rank),
        });
        assert!(world.members(1, seed).into_iter().eq(0..size), "seed {seed}");
        assert!((0..size).all(|rank| world.outcome(rank, 1).is_some()), "seed {seed}");
    }
}

#[test]
fn however_many_die_before_a_watcher_the_rest_are_no_minority() {
    for seed in 0..200 {
        let size = 2 + seed as usize % 47;
        let mut world = World::running(size, 1 + seed % 20, seed, seed % 2 == 0);
        let (odds, spared) = (2 + world.random(30), world.random(size as u64) as usize);
        for rank in (0..size).filter(|&rank| rank != spared) {
            if world.random(odds) > 0 {
                world.kill(rank);
            }
        }
        world.call_all();
        world.run_for(2 * HEARTBEAT);
        assert_eq!(world.members(1, seed), world.survivors(), "seed {seed}");
    }
}

#[test]
fn only_the_larger_side_of_a_partition_goes_on_or_the_one_with_the_lowest_rank() {
    for seed in 0..150 {
        let size = 2 + seed as usize % 15;
        let mut world = World::running(size, 1 + seed % 20, seed, true);
        let sides: Vec<_> = (0..size).map(|_| world.random(2)).collect();
        let side = |side| (0..size).filter(|&rank| sides[rank] == side).collect::<Vec<_>>();
        let (mut winners, mut losers) = (side(sides[0]), side(1 - sides[0]));
        if losers.len() > winners.len() {
            std::mem::swap(&mut winners, &mut losers);
        }
        world.is_cut = Box::new(move |from, to| sides[from] != sides[to]);
        world.call_all();
        world.run_for(2 * HEARTBEAT);
        assert_eq!(world.common_outcome(1, seed).unwrap().members, winners, "seed {seed}");
        let minority = Err(Error::Minority { reachable: losers.clone() });
        assert!(losers.iter().all(|&rank| world.outcome(rank, 1) == Some(&minority)), "seed {seed}");
    }
}

#[test]
fn a_minority_does_not_take_a_majority_that_has_moved_on_for_dead() {
    for seed in 0..150 {
        let size = 3 + seed as usize % 22;
        let mut world = World::running(size, 1 + seed % 20, seed, true);
        let cut_off = 1 + world.random((size as u64 - 1) / 2) as usize;
        world.is_cut = Box::new(move |from, to| (from < cut_off) != (to < cut_off));
        world.call_all();
        // If the minority is stopped, it has given nobody up by the time that the resets come.
        (0..cut_off).filter(|_| seed % 2 == 0).for_each(|rank| world.stop(rank));
        while world.outcome(size - 1, 1).is_none() {
            assert!(world.step(3 * HEARTBEAT), "seed {seed}");
        }
        (cut_off..size).for_each(|rank| world.exit(rank, Rank::Absent));
        world.heal();
        (0..cut_off).for_each(|rank| world.wake(rank));
        world.run_for(3 * HEARTBEAT);
        assert!(world.common_outcome(1, seed).unwrap().members.iter().copied().eq(cut_off..size), "seed {seed}");
    }
}

#[test]
fn any_mix_of_faults_ends_in_at_most_one_agreement() {
    let mut agreements = 0;
    for seed in 0..300 {
        let size = 2 + seed % 13;
        let mut world = World::running(size as usize, 1 + seed % 30, seed, true);
        world.loss = 50;
        let mut callers: Vec<_> = (0..size as usize).collect();
        for _ in 0..6 {
            callers
                .extract_if(.., |_| seed % 2 == 0 || world.random(2) == 0)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|rank| world.call(rank));
            let [one, other] = [0; 2].map(|_| world.random(size) as usize);
            match world.random(8) {
                0 | 1 if !world.stopped.contains_key(&one) => world.kill(one),
                2 if callers.is_empty() && !world.stopped.contains_key(&one) => world.stop(one),
                3 if world.held.is_empty() => world.is_cut = Box::new(move |from, to| (from < one) != (to < one)),
                4 if world.held.is_empty() => world.is_cut = Box::new(move |from, to| [from, to] == [one, other]),
                5 => world.heal(),
                _ => world.wake(one),
            }
            let longest = [30, 300, HEARTBEAT * 3 / 2][world.random(3) as usize];
            let pause = world.random(longest);
            world.run_for(pause);
        }
        (0..size as usize).for_each(|rank| world.wake(rank));
        callers.into_iter().for_each(|rank| world.call(rank));
        world.run_for(5 * HEARTBEAT);
        agreements += usize::from(world.common_outcome(1, seed).is_some());
    }
    assert!(agreements > 240, "{agreements}");
}

#[test]
fn thousands_agree_in_n_log_n_frames_and_also_through_loss_and_deaths() {
    let mut world = World::running(4096, 10, 0, false);
    let before = world.frames;
    world.call_all();
    world.settle();
    assert_eq!(world.members(1, 0).len(), 4096);
    assert!(world.frames - before < 3 * 4096 * 12);

    world.loss = 1000;
    world.call_all();
    for victim in [2048, 0, 1] {
        let pause = world.random(3000);
        world.run_for(pause);
        world.exit(victim, Rank::Absent);
    }
    world.settle();
    assert!(world.members(2, 0).len() >= 4093);
}

#[test]
fn hundreds_agree_through_a_partition_and_a_death() {
    let mut world = World::running(256, 10, 1, true);
    world.loss = 1000;
    world.is_cut = Box::new(|from, to| (from / 2 == 70) != (to / 2 == 70));
    world.call_all();
    world.run_for(HEARTBEAT);
    world.exit(0, Rank::Absent);
    world.run_for(HEARTBEAT * 5 / 4);
    let members = &world.common_outcome(1, 1).unwrap().members;
    assert!(members.iter().copied().eq((1..256).filter(|rank| rank / 2 != 70)));
    assert_eq!(world.outcome(140, 1), Some(&Err(Error::Minority { reachable: vec![140, 141] })));
}

#[test]
fn a_rank_that_asks_learns_who_has_not_called_or_does_not_answer() {
    let last_answer = |world: &mut World| {
        world.with_overlay(39, |overlay, now| overlay.ask(now));
        world.settle();
        world.delivered[39].pop().unwrap()
    };
    let mut world = World::running(40, 5, 0, false);
    world.exit(0, Rank::Absent);
    (0..40).filter(|rank| ![1, 17, 32].contains(rank)).for_each(|rank| world.call(rank));
    world.settle();
    assert_eq!(last_answer(&mut world), Delivery::Awaited { ranks: vec![1, 17, 32], by_root: true });
    world.stop(32);
    assert_eq!(last_answer(&mut world), Delivery::Awaited { ranks: vec![32], by_root: false });
}
