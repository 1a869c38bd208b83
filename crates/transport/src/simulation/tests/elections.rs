// SPDX-License-Identifier: Apache-2.0
//! Claims to be the side that goes on, in virtual time.

use super::*;

const TIMEOUT: Duration = Duration::from_secs(20);

impl World {
    fn claim(&mut self, number: u64, side: &[usize]) {
        self.with_overlay(side[0], |overlay, now| overlay.claim(number, side.into(), Some(TIMEOUT), now));
    }

    fn judgement(&self, claim: u64, side: &[usize]) -> Option<Result<()>> {
        self.delivered[side[0]].iter().find_map(|delivery| match delivery {
            Delivery::ClaimEnded { number, outcome } if *number == claim => Some(outcome.clone()),
            _ => None,
        })
    }

    fn elect(&mut self, number: u64, side: &[usize]) -> Result<()> {
        self.claim(number, side);
        self.settle();
        self.judgement(number, side).unwrap()
    }

    /// Two sides, of which the first has rank 0 and the second may be empty.
    fn two_sides(&mut self) -> (Vec<usize>, Vec<usize>) {
        (0..self.ranks.len()).partition(|&rank| rank == 0 || self.random(2) == 0)
    }

    fn leave(&mut self, rank: usize, lives_on: bool) {
        self.with_overlay(rank, |overlay, now| {
            overlay.lives_on = lives_on;
            overlay.leave("done", now)
        });
    }
}

#[test]
fn of_two_rivals_in_a_healthy_job_exactly_one_wins_and_does_again() {
    for seed in 0..300 {
        let mut world = World::running(2 + seed as usize % 12, 1 + seed % 20, seed, false);
        let (mut one, other) = world.two_sides();
        if other.is_empty() {
            continue;
        }
        one.truncate(1 + seed as usize % 5);
        world.claim(1, &one);
        let pause = world.random(40);
        world.run_for(pause);
        world.claim(1, &other);
        world.settle();
        let (winner, loser) = if world.judgement(1, &one) == Some(Ok(())) { (one, other) } else { (other, one) };
        assert_eq!(world.judgement(1, &winner), Some(Ok(())), "seed {seed}");
        assert_eq!(world.judgement(1, &loser), Some(Err(Error::left_out())), "seed {seed}");
        assert_eq!((world.elect(2, &loser), world.elect(2, &winner)), (Err(Error::left_out()), Ok(())), "seed {seed}");
    }
}

#[test]
fn deaths_that_nobody_sees_count_against_the_rest_in_any_shrink() {
    for seed in 0..200 {
        let mut world = World::running(2 + seed as usize % 12, 1 + seed % 20, seed, seed % 4 == 0);
        let (first, second) = world.two_sides();
        let first_wins = first.len() >= second.len();
        let (side, others, wins) = match seed % 2 {
            1 if !second.is_empty() => (second, first, !first_wins),
            _ => (first, second, first_wins),
        };
        // It is all that the ranks on one side of a firewall see of those on the other.
        others.iter().for_each(|&rank| world.exit(rank, Rank::Absent));
        world.claim(1, &side);
        world.call_all();
        world.run_for(8 * HEARTBEAT);
        let expected = if wins { Ok(()) } else { Err(Error::Minority { reachable: side.clone() }) };
        assert_eq!(world.judgement(1, &side), Some(expected.clone()), "seed {seed}");
        assert_eq!(world.outcome(side[0], 1).unwrap().clone().map(drop), expected, "seed {seed}");
    }
}

#[test]
fn one_rank_goes_on_after_goodbyes_and_proven_deaths_but_not_if_the_others_live_on() {
    for lives_on in [false, true] {
        let mut world = World::running(7, 5, 0, false);
        (0..3).for_each(|rank| world.leave(rank, lives_on));
        (3..6).for_each(|rank| world.kill(rank));
        let expected = if lives_on { Err(Error::Minority { reachable: vec![6] }) } else { Ok(()) };
        assert_eq!(world.elect(1, &[6]), expected);
    }
}

#[test]
fn a_stopped_rank_holds_up_only_a_claim_that_needs_it_and_a_failed_claim_binds_nobody() {
    let mut world = World::running(5, 5, 0, false);
    (0..2).for_each(|rank| world.stop(rank));
    assert_eq!(world.elect(1, &[2, 3, 4]), Ok(()));

    let mut world = World::running(5, 5, 0, false);
    (0..3).for_each(|rank| world.stop(rank));
    assert!(matches!(world.elect(1, &[3, 4]), Err(Error::TimedOut { missing, .. }) if missing == [0, 1, 2]));
    (0..3).for_each(|rank| world.wake(rank));
    world.settle();
    assert_eq!(world.elect(1, &[0, 1, 2]), Ok(()));
}

#[test]
fn whatever_happens_no_two_rivals_win() {
    let mut wins = 0;
    for seed in 0..600 {
        let size = 2 + seed % 9;
        let mut world = World::running(size as usize, 1 + seed % 30, seed, true);
        let mut claims = Vec::new();
        for number in 0..8 {
            let one = world.random(size) as usize;
            match world.random(8) {
                _ if !world.is_up(one) || world.stopped.contains_key(&one) => world.wake(one),
                0 => world.leave(one, false),
                1 => world.exit(one, Rank::Absent),
                2 => world.stop(one),
                3 if world.held.is_empty() => world.is_cut = Box::new(move |from, to| (from < one) != (to < one)),
                4 => world.heal(),
                _ => {
                    claims.push((number, Vec::from_iter((one..size as usize).take(1 + world.random(3) as usize))));
                    world.claim(number, &claims[claims.len() - 1].1);
                }
            }
            let longest = [10, 100, HEARTBEAT * 3 / 2][world.random(3) as usize];
            let pause = world.random(longest);
            world.run_for(pause);
        }
        world.run_for(4 * HEARTBEAT);
        claims.retain(|(number, side)| world.judgement(*number, side) == Some(Ok(())));
        assert!(
            claims.iter().all(|one| claims.iter().all(|other| one.1.iter().any(|rank| other.1.contains(rank)))),
            "seed {seed}: {claims:?}"
        );
        wins += usize::from(!claims.is_empty());
    }
    assert!(wins > 300, "{wins}");
}
