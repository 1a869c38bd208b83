// SPDX-License-Identifier: Apache-2.0
//! What many idle communicators cost a process.

use std::thread;
use std::time::{Duration, Instant};

use quoit_tests::*;

const COMMUNICATORS: usize = 200;
/// Four processes take turns on one GPU, for each of those.
const MAKING: Duration = Duration::from_secs(30);

/// Each has made a call, so that its connections and threads have been needed once.
fn make(count: usize) -> Vec<Job> {
    // Four processes on one GPU must fit 200 times.
    let config = config().scratch(2 << 20).max_blocks(1);
    let make_one = |_| {
        let comms = job(4, &config);
        assert_sums(&comms, 1000);
        comms
    };
    (0..count).map(make_one).collect()
}

fn assert_idle_communicators_are_cheap() {
    let jobs = make(COMMUNICATORS);
    eventually(|| usage::threads_of_quoit().len() <= 8);
    assert!(usage::descriptors() <= 1024, "{}", usage::descriptors());

    // A rank counts as busy for a second after its last call. Then no thread may wake for each communicator.
    let wakes_in_a_second = || {
        let wakes = || usage::sleeps_of("quoit-").iter().sum::<usize>();
        let (before, began) = (wakes(), Instant::now());
        thread::sleep(Duration::from_secs(1));
        wakes().saturating_sub(before) as f64 / began.elapsed().as_secs_f64()
    };
    eventually(|| wakes_in_a_second() < 50.0);

    together();
    assert_sums(&jobs[0], 1000);
    assert_sums(&jobs[COMMUNICATORS - 1], 1000);
}

#[test]
fn two_hundred_idle_communicators_share_a_few_threads_on_one_host() {
    Layout::processes("aaaa").allowing(MAKING).run(assert_idle_communicators_are_cheap);
}

#[test]
fn two_hundred_idle_communicators_share_a_few_threads_on_two_hosts() {
    Layout::processes("aabb").allowing(MAKING).run(assert_idle_communicators_are_cheap);
}

fn measure() {
    let mut jobs = Vec::new();
    let make_a_quarter = |_| {
        let began = Instant::now();
        jobs.extend(make(COMMUNICATORS / 4));
        began.elapsed()
    };
    let times = [(); 4].map(make_a_quarter);
    thread::sleep(Duration::from_secs(3));
    let (before, began) = (usage::processor_time(), Instant::now());
    thread::sleep(Duration::from_secs(10));
    let share = 100.0 * (usage::processor_time() - before).as_secs_f64() / began.elapsed().as_secs_f64();
    let (threads, descriptors) = (usage::threads_of_quoit(), usage::descriptors());
    println!("each 50 made in {times:.2?}; idle: {share:.2}% of a core, {descriptors} descriptors, {threads:?}");
}

#[test]
#[ignore = "a measurement, for an idle machine"]
fn cost_on_one_host() {
    Layout::processes("aaaa").allowing(MAKING).run(measure);
}

#[test]
#[ignore = "a measurement, for an idle machine"]
fn cost_on_two_hosts() {
    Layout::processes("aabb").allowing(MAKING).run(measure);
}
