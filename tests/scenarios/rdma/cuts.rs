// SPDX-License-Identifier: Apache-2.0
//! Links that are cut under traffic.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use quoit::{Config, Error, NetworkStats};
use quoit_tests::*;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::rails::{self, ENDS, Mend};
use super::traffic::Traffic;

/// Ranks wish to stop once this is dropped, even by a panic. The flag and the count of rounds are only hints.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Runs `meddle` beside rounds of traffic, until it has ended or they have failed. It is given a way to wait for a
/// whole round. Returns each rank's longest round, or its error and when that came.
fn under_traffic(comms: &Job, meddle: impl FnOnce(&dyn Fn())) -> Vec<Result<Duration, (Error, Instant)>> {
    let (is_over, rounds) = (AtomicBool::new(false), AtomicU64::new(0));
    let run = |comm| {
        let (mut traffic, mut longest, _stop) = (Traffic::new(comm), Duration::ZERO, Stop(&is_over));
        // The first makes the connections.
        let mut stops = traffic.round(false).unwrap();
        while !stops {
            let began = Instant::now();
            stops = traffic.round(is_over.load(Relaxed)).map_err(|error| (error, Instant::now()))?;
            longest = longest.max(began.elapsed());
            rounds.fetch_add((comm.rank() == 0).into(), Relaxed);
        }
        Ok(longest)
    };
    thread::scope(|scope| {
        let (ranks, stop) = (scope.spawn(|| at_once(comms, run)), Stop(&is_over));
        let await_round = || {
            let before = rounds.load(Relaxed);
            patiently(|| rounds.load(Relaxed) > before + 1 || is_over.load(Relaxed));
        };
        await_round();
        meddle(&await_round);
        drop(stop);
        ranks.join().unwrap()
    })
}

/// Looks seldom, as it shares two slow processors with the ranks.
fn patiently(mut happened: impl FnMut() -> bool) {
    eventually(|| {
        thread::sleep(Duration::from_millis(10));
        happened()
    });
}

/// Makes so many cuts, each at a random end and moment, and mends each once its rail has been given up.
fn cut_often(cuts: u64, seed: u64) {
    let (comms, mut random) = (job(2, &config()), SmallRng::seed_from_u64(seed));
    let total = |count: fn(&NetworkStats) -> u64| comms.iter().map(|comm| count(&comm.network_stats())).sum::<u64>();
    let has_failed = || comms.iter().any(|comm| comm.check().is_err());
    let outcomes = under_traffic(&comms, |await_round| {
        for number in (0..cuts).take_while(|_| !has_failed()) {
            thread::sleep(Duration::from_micros(random.random_range(0..50_000)));
            let (end, before) = (ENDS[random.random_range(0..4)], total(NetworkStats::failovers));
            let cut = if number % 5 == 0 { rails::silence(end) } else { rails::unplug(end) };
            patiently(|| total(NetworkStats::failovers) > before || has_failed());
            await_round();
            drop(cut);
            patiently(|| total(NetworkStats::recoveries) == total(NetworkStats::failovers) || has_failed());
        }
        let before = ENDS.map(rails::packets);
        let is_in_use = |(end, before)| rails::packets(end) > before + 100;
        patiently(|| ENDS.into_iter().zip(before).all(is_in_use) || has_failed());
    });
    let longest = outcomes.into_iter().map(Result::unwrap).max().unwrap();
    let (failovers, recoveries) = (total(NetworkStats::failovers), total(NetworkStats::recoveries));
    println!("{cuts} cuts, {failovers} failovers, {recoveries} recoveries; the longest round took {longest:.0?}");
    assert!(failovers >= cuts && longest < Duration::from_secs(1));
}

#[test]
#[ignore = "needs the devices of `cargo xtask rdma-test`"]
fn a_hundred_cuts_reach_no_caller_and_stall_none_for_a_second() {
    // In parts, as each has the time limit.
    VERBS.run(|| cut_often(25, 1));
    VERBS.run(|| cut_often(25, 2));
    VERBS.run(|| cut_often(25, 3));
    VERBS.run(|| cut_often(25, 4));
}

#[test]
#[ignore = "needs the devices of `cargo xtask rdma-test`"]
fn by_default_a_job_lives_through_10_s_with_all_rails_down() {
    const STALL: Duration = Duration::from_secs(10);
    VERBS.allowing(4 * STALL).run(|| {
        for cut in [rails::unplug, rails::silence] {
            let comms = job(2, &Config::default());
            let outcomes = under_traffic(&comms, |await_round| {
                let cuts = ["0b", "1b"].map(cut);
                thread::sleep(STALL);
                drop(cuts);
                await_round();
            });
            let longest = outcomes.into_iter().map(Result::unwrap).max().unwrap();
            println!("with all rails down for {STALL:?}, the longest round took {longest:.1?}");
            // A round that was nearly over may have ended after the cut.
            assert!(longest > STALL - Duration::from_secs(1));
        }
    });
}

/// Every rank must get an error that has all the `words` within 5 s of the last cut, and be able to drop its communicator.
fn assert_fails(config: &Config, cut: fn(&str) -> Mend, ends: &[&str], words: &[&str]) {
    let (comms, mut cuts, mut began) = (job(2, config), Vec::new(), Instant::now());
    let outcomes = under_traffic(&comms, |await_round| {
        for end in ends {
            began = Instant::now();
            cuts.push(cut(end));
        }
        await_round();
    });
    for (error, at) in outcomes.into_iter().map(Result::unwrap_err) {
        println!("after {:.1?}: {error}", at - began);
        assert!(words.iter().all(|word| error.to_string().contains(word)) && at - began < Duration::from_secs(5));
    }
    drop(comms);
}

#[test]
#[ignore = "needs the devices of `cargo xtask rdma-test`"]
fn with_both_rails_cut_every_rank_is_told_of_the_peer_and_the_ports() {
    VERBS.run(|| {
        let words = ["the connection with rank", "no path is left", "rxe0", "rxe1"];
        let config = config().ib_outage_timeout(Duration::from_secs(2));
        assert_fails(&config, rails::unplug, &["0a", "1b"], &words);
        assert_fails(&config, rails::silence, &["0b", "1b"], &words);
    });
}

#[test]
#[ignore = "needs the devices of `cargo xtask rdma-test`"]
fn without_failover_one_cut_is_an_error() {
    VERBS.run(|| assert_fails(&config().ib_failover(false), rails::unplug, &["0a"], &["rxe0", "failover is off"]));
}
