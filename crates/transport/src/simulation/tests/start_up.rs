// SPDX-License-Identifier: Apache-2.0
//! Start-ups in virtual time.

use super::*;

fn assert_all_fail(world: &World, ranks: impl IntoIterator<Item = usize>, words: &str) {
    for rank in ranks {
        let Rank::Failed(error) = &world.ranks[rank] else { panic!("rank {rank} has not failed") };
        assert!(error.to_string().contains(words), "rank {rank} says `{error}`, not `{words}`");
    }
}

#[test]
fn the_start_up_takes_logarithmic_rounds_and_links() {
    for size in [16, 1000, MAX_RANKS] {
        let mut world = World::new(size, 1, 0);
        world.sample = |rank| rank % 997 == 0;
        (0..size).rev().for_each(|rank| world.arrive(rank));
        // The handshake, the admission and the check-in.
        world.run_for(HANDSHAKE + 2);
        let checked_in = world.tick;
        world.settle();
        assert!(world.ranks.iter().all(|rank| matches!(rank, Rank::Running(_))));
        let log = size.next_power_of_two().ilog2() as usize;
        // Besides the all-gather: the welcome, a handshake and its admission, `Ready`, the result, the close.
        assert_eq!(world.tick - checked_in, log as u64 + HANDSHAKE + 5);
        assert_eq!(world.most_links(), 2 * log);
    }
}

#[test]
fn ranks_may_come_at_any_time_over_any_network() {
    for seed in 0..100 {
        let size = 1 + seed as usize % 37;
        let mut world = World::new(size, 30, seed);
        let first = world.random(size as u64) as usize;
        for rank in (first..size).chain(0..first) {
            let pause = world.random(50);
            world.run_for(pause);
            world.arrive(rank);
        }
        world.settle();
        assert!(world.ranks.iter().all(|rank| matches!(rank, Rank::Running(_))), "seed {seed}");
        assert!(world.root.is_none() && world.delivered.iter().all(Vec::is_empty), "seed {seed}");
    }
}

#[test]
fn a_death_at_any_moment_is_named_by_all() {
    let mut failures = 0;
    for moment in 0..200 {
        let mut world = World::new(11, 4, moment);
        world.arrive(7);
        world.run_for(40);
        (0..11).filter(|&rank| rank != 7).for_each(|rank| world.arrive(rank));
        world.run_for(moment / 2);
        world.exit(7, Rank::Absent);
        world.settle();
        let others = (0..11).filter(|&rank| rank != 7);
        if let Rank::Failed(_) = world.ranks[0] {
            failures += 1;
            assert_all_fail(&world, others, "rank 7 has gone");
        } else {
            let is_loss = |it: &Delivery| matches!(it, Delivery::News(News::Lost { rank: 7, .. }));
            assert!(others.into_iter().all(|rank| world.delivered[rank].iter().any(is_loss)), "moment {moment}");
        }
    }
    assert!((1..200).contains(&failures));
}

#[test]
fn a_rank_that_aborts_before_it_has_checked_in_still_tells_the_others() {
    let mut world = World::new(4, 3, 0);
    (0..3).for_each(|rank| world.arrive(rank));
    world.quit(2, Error::Aborted);
    world.settle();
    assert_all_fail(&world, 0..2, "rank 2 has gone: it was aborted");
}

#[test]
fn a_rank_that_stops_after_checking_in_is_the_one_missing() {
    let mut world = World::new(9, 3, 0);
    world.arrive(4);
    world.run_for(100);
    world.stop(4);
    (0..9).filter(|&rank| rank != 4).for_each(|rank| world.arrive(rank));
    world.run_for(1000);
    world.quit(1, Error::TimedOut { timeout: TICK, missing: Vec::new(), detail: String::new() });
    world.settle();
    assert_all_fail(&world, (0..9).filter(|&rank| rank != 4), "waiting for rank 4: all ranks checked in");
}

#[test]
fn another_wire_version_is_named_and_the_roots_process_hears_last() {
    let mut world = World::new(5, 3, 0);
    world.foreign = Some(2);
    (0..3).for_each(|rank| world.arrive(rank));
    world.run_for(5000);
    world.arrive(3);
    world.run_for(5000);
    assert_all_fail(&world, 1..4, "wire version: rank 2 has");
    assert!(matches!(world.ranks[0], Rank::Starting(_)));
    world.settle();
    assert_all_fail(&world, [0], &format!("rank 2 has {}", WIRE_VERSION + 1));
    assert!(world.root.is_none());
}

#[test]
fn loopback_is_never_offered_to_another_host() {
    let mut root = Root::new(None, Vec::new());
    let listen = ListenAddress { port: 1, addresses: vec![Ipv4Addr::LOCALHOST.into()] };
    let loopback_only = CheckIn { contact: Contact { listen, ..contact(0) }, ..check_in(0, 2) };
    for (rank, check_in) in
        [loopback_only, CheckIn { remote_root: Some([10, 0, 0, 1].into()), ..check_in(1, 2) }].into_iter().enumerate()
    {
        let (link, now) = (Link(rank), Instant::now());
        root.handle(
            Event::Linked { link, peer: rank, version: WIRE_VERSION, dialed: None, is_local: false, liveness: None },
            now,
        );
        root.handle(Event::Frame { link, frame: Frame::CheckIn(check_in.into()) }, now);
    }
    let said = format!("{:?}", std::iter::from_fn(|| root.poll_action()).collect::<Vec<_>>());
    assert_eq!(said.matches("rank 0 has only a loopback interface").count(), 2, "{said}");
    assert!(!said.contains("Welcome"));
}
