// SPDX-License-Identifier: Apache-2.0
//! Ranks that leave and die, in virtual time.

use super::*;

/// What `listener` has heard of each rank, a letter an item.
pub(super) fn heard(world: &World, listener: usize) -> Vec<String> {
    let mut stories = vec![String::new(); world.ranks.len()];
    for delivery in &world.delivered[listener] {
        let (rank, letter) = match delivery {
            Delivery::News(News::Announced { rank, bytes }) => (rank, bytes[0] as char),
            Delivery::News(News::Left { rank, .. }) => (rank, 'L'),
            Delivery::News(News::Lost { rank, .. }) => (rank, 'X'),
            Delivery::News(News::Told { rank, .. }) => (rank, 't'),
            Delivery::News(News::Expelled { .. }) => (&listener, 'E'),
            Delivery::News(News::Paused { rank }) => (rank, 'P'),
            Delivery::News(News::Woke { rank }) => (rank, 'W'),
            Delivery::Message { from, .. } => (from, 'm'),
            Delivery::Drained { rank, .. } => (rank, '.'),
            Delivery::Resigned { rank, .. } => (rank, 'R'),
            Delivery::Agreed { .. } | Delivery::ClaimEnded { .. } | Delivery::Awaited { .. } => continue,
        };
        stories[*rank].push(letter);
    }
    stories
}

/// Has all but a random few ranks `depart` at about the same time, and checks that each survivor hears
/// `story` of each of them, and what the other survivors announce meanwhile and afterwards.
fn survive(size: usize, seed: u64, story: &str, depart: fn(&mut World, usize)) {
    let mut world = World::running(size, 1 + seed % 20, seed, false);
    let (odds, spread) = (1 + world.random(12), 1 + world.random(3) * 10);
    let stays: Vec<_> = (0..size).map(|rank| rank == 1 || world.random(odds + 1) == 0).collect();
    for (rank, &stays) in stays.iter().enumerate() {
        match stays {
            true => world.with_overlay(rank, |overlay, now| overlay.announce(b"a".into(), now)),
            false => depart(&mut world, rank),
        }
        let pause = world.random(spread);
        world.run_for(pause);
    }
    world.settle();
    let survivors = || (0..size).filter(|&rank| stays[rank]);
    survivors().for_each(|rank| world.with_overlay(rank, |overlay, now| overlay.announce(b"b".into(), now)));
    world.settle();
    for listener in survivors() {
        let mut expected: Vec<_> = stays.iter().map(|&stays| if stays { "ab" } else { story }).collect();
        expected[listener] = "";
        assert_eq!(heard(&world, listener), expected, "seed {seed}, rank {listener}");
    }
    assert!((0..size).all(|rank| world.is_up(rank) == stays[rank]));
    assert!(world.most_links() <= 2 * size.next_power_of_two().ilog2() as usize + 2);
}

fn leave(world: &mut World, rank: usize) {
    world.with_overlay(rank, |overlay, now| {
        overlay.announce(b"1".into(), now);
        overlay.announce(b"2".into(), now);
        overlay.leave("done", now);
    });
}

#[test]
fn however_many_leave_at_once_none_is_lost_and_no_news_either() {
    (0..400).for_each(|seed| survive(2 + seed as usize % 41, seed, "12L.", leave));
    survive(256, 1, "12L.", leave);
}

#[test]
fn however_many_die_at_once_all_are_lost_and_the_rest_stay_in_touch() {
    let die = |world: &mut World, rank| world.exit(rank, Rank::Absent);
    (0..400).for_each(|seed| survive(2 + seed as usize % 41, seed, "X.", die));
    survive(256, 1, "X.", die);
}

#[test]
fn a_whole_job_leaves_without_waiting_for_a_timer() {
    for seed in 0..100 {
        let size = 1 + seed as usize % 33;
        let mut world = World::running(size, 1 + seed % 7, seed, false);
        (0..size).for_each(|rank| leave(&mut world, rank));
        world.run_for(1000);
        assert!((0..size).all(|rank| !world.is_up(rank) && !heard(&world, rank).concat().contains('X')), "seed {seed}");
    }
}

#[test]
fn a_goodbye_may_overtake_messages_but_is_not_drained_before_them() {
    let mut overtaken = false;
    for seed in 0..50 {
        let mut world = World::running(8, 30, seed, false);
        world.with_overlay(0, |overlay, now| {
            overlay.post(1, Message::User { channel: 0, bytes: Vec::new() });
            overlay.leave("done", now);
        });
        world.settle();
        let story = heard(&world, 1).swap_remove(0);
        assert!(story == "mL." || story == "Lm.", "seed {seed}: {story}");
        overtaken |= story == "Lm.";
    }
    assert!(overtaken);
}

#[test]
fn a_stopped_neighbour_delays_a_goodbye_by_a_second() {
    let mut world = World::running(4, 1, 0, false);
    world.stop(1);
    leave(&mut world, 0);
    world.run_for(10_001);
    assert!(!world.is_up(0));
    assert_eq!(heard(&world, 2)[0], "12L.");
}

#[test]
fn a_rank_that_breaks_the_protocol_is_lost_and_takes_nobody_with_it() {
    for frame in [Frame::Noted, Frame::Ready, Frame::News(Item::Lost { rank: 9, reason: "".into(), has_hung_up: true })]
    {
        let mut world = World::running(9, 1, 0, false);
        world.drive(3, Some(Event::Frame { link: world.link(3, 4), frame }));
        world.settle();
        for listener in (0..9).filter(|&rank| rank != 4) {
            assert_eq!(heard(&world, listener), ["", "", "", "", "X.", "", "", "", ""]);
        }
    }
}

#[test]
fn a_resignation_may_overtake_messages_but_is_not_drained_before_them() {
    for seed in 0..100 {
        let (mut world, peer) = (World::running(9, 30, seed, false), 1 + seed as usize % 8);
        world.with_overlay(0, |overlay, now| {
            overlay.post(peer, Message::User { channel: 0, bytes: Vec::new() });
            overlay.resign("aborted", now);
        });
        world.settle();
        world.with_overlay(0, |overlay, now| overlay.announce(b"a".into(), now));
        world.settle();
        let story = heard(&world, peer).swap_remove(0);
        assert!(story == "mR.a" || story == "Rm.a", "seed {seed}: {story}");
    }
}
