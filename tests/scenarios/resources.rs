// SPDX-License-Identifier: Apache-2.0
//! A communicator takes only what it needs, and gives all of it back.

use std::thread;
use std::time::{Duration, Instant};

use quoit::{Algorithm, DataType};
use quoit_tests::script::{Script, ungrouped};
use quoit_tests::*;

const OWN_PROCESS: Layout = Layout::posing("a");

#[test]
fn a_pair_is_connected_at_its_first_message() {
    OWN_PROCESS.run(|| {
        let comms = posing("abcdefgh", |_| config().interface("127.0.0.1"));
        let connections = || usage::sockets().iter().filter(|socket| !socket.is_listening).count() / 2;
        let made_by = |pair: (usize, usize)| {
            let (before, mut script) = (connections(), Script::new(&comms, Algorithm::Auto, 0));
            script.add_message(&comms, pair, DataType::U8, 100_000);
            script.run(&comms, ungrouped);
            connections().saturating_sub(before)
        };
        // Once all ranks have heard from each other, only data makes connections.
        at_once(&comms, |comm| comm.bootstrap().barrier().unwrap());
        eventually(|| usage::sockets().iter().filter(|socket| socket.is_listening).count() <= comms.size());
        settle();
        for pair in [(0, 3), (6, 1), (2, 7)] {
            // There is at most one for each direction.
            let made = [made_by(pair), made_by(pair)];
            assert!(matches!(made, [1..=2, 0]), "{pair:?}: {made:?}");
        }
    });
}

#[test]
fn an_idle_proxy_sleeps_and_wakes_for_the_next_call() {
    OWN_PROCESS.run(|| {
        let comms = posing("ab", |_| config());
        assert_sums(&comms, 100_000);
        thread::sleep(Duration::from_secs(3));
        let (sleeps, time) = (usage::sleeps_of("quoit-network"), usage::processor_time());
        thread::sleep(Duration::from_secs(1));
        let spent = usage::processor_time() - time;
        let wakes: Vec<_> =
            usage::sleeps_of("quoit-network").iter().zip(sleeps).map(|(now, then)| now - then).collect();
        assert!(!wakes.is_empty() && wakes.iter().all(|&wakes| wakes <= 150), "{wakes:?}");
        assert!(spent < Duration::from_millis(250), "{spent:?}");
        assert_sums(&comms, 100_000);
    });
}

#[test]
fn idle_communicators_share_one_network_thread_that_does_not_poll() {
    OWN_PROCESS.run(|| {
        let jobs: Vec<_> = (0..20).map(|_| posing("ab", |_| config().scratch(1 << 20))).collect();
        jobs.iter().for_each(|comms| assert_sums(comms, 1000));
        eventually(|| {
            let before = usage::sleeps_of("quoit-network");
            assert_eq!(before.len(), 1);
            thread::sleep(Duration::from_millis(500));
            usage::sleeps_of("quoit-network") == before
        });
        jobs.iter().for_each(|comms| assert_sums(comms, 1000));
    });
}

fn assert_nothing_leaks(hosts: &str) {
    let cycles = if ON_GPU { 20 } else { 1000 };
    let cycle = |_| assert_sums(&posing(hosts, |_| config().testing_own_process()), 1000);
    let held = || {
        // Threads end, and a GPU's memory is freed, a little after a drop.
        thread::sleep(Duration::from_millis(200));
        #[cfg(feature = "cuda")]
        let memory = ("device memory", usize::MAX / 2 - gpu::free_memory(), 64 << 20);
        #[cfg(not(feature = "cuda"))]
        let memory = ("resident bytes", usage::resident_bytes(), 4 << 20);
        // The allocator keeps some memory, and some threads' stacks.
        [
            ("descriptors", usage::descriptors(), 0),
            ("threads", usage::threads(), 0),
            ("mappings", usage::mappings(), 60),
            memory,
        ]
    };
    (0..cycles / 10).for_each(cycle);
    let before = held();
    (0..cycles).for_each(cycle);
    let leaks =
        || held().into_iter().zip(before).filter(|((_, now, slack), (_, then, _))| *now > then + slack).collect();
    let leaks: Vec<_> = (0..10).map(|_| leaks()).find(Vec::is_empty).unwrap_or_else(leaks);
    assert!(leaks.is_empty(), "{leaks:?}");
}

#[test]
fn creations_and_drops_leak_nothing_on_one_host() {
    OWN_PROCESS.run(|| assert_nothing_leaks("aa"));
}

#[test]
fn creations_and_drops_leak_nothing_on_two_hosts() {
    OWN_PROCESS.run(|| assert_nothing_leaks("ab"));
}

#[test]
#[ignore = "a measurement, for an idle machine"]
fn time_for_eight_processes_to_be_ready() {
    Layout::processes("aaaaaaaa").run(|| {
        let time = |_| {
            together();
            let began = Instant::now();
            let (comms, took) = (job(8, &config()), began.elapsed());
            assert_sums(&comms, 1);
            (took, comms.holds(0))
        };
        let mut times: Vec<_> = (0..21).map(time).collect();
        let (first, is_rank_0) = times[0];
        times.sort();
        if is_rank_0 {
            println!("from making the id until all have joined: first {first:.1?}, median {:.1?}", times[10].0);
        }
    });
}
