// SPDX-License-Identifier: Apache-2.0
mod pair;

use std::time::{Duration, Instant};

use pair::{Fault, Pair, TIMEOUT};

use super::{Action, Fragment, Notice, Receiver, Sender};
use crate::data::{Payload, Put, Segment, Signal};

const FAULTS: [Fault; 5] = [Fault::Sender, Fault::Receiver, Fault::Both, Fault::Acknowledgements, Fault::Silence];

fn finish(pair: &mut Pair) -> usize {
    let steps = pair.run_until(|pair| pair.is_done() || pair.common_outcome().is_some());
    assert_eq!(pair.common_outcome(), None);
    steps
}

fn send_more(pair: &mut Pair, tiles: u64) -> Vec<u64> {
    pair.carried.fill(0);
    pair.wanted += tiles;
    finish(pair);
    pair.carried.clone()
}

fn idle(pair: &mut Pair, time: Duration) {
    let end = pair.now + time;
    pair.run_until(|pair| pair.now >= end);
}

fn sever(pair: &mut Pair, path: usize) {
    pair.severed[path] = true;
    pair.inflict(path, Fault::Silence);
}

#[test]
fn any_fault_at_any_step_loses_nothing_and_repeats_nothing() {
    for nearness in [&[true, true][..], &[true, false], &[true]] {
        let new = || Pair::new(nearness, (10, 3), 1);
        for step in 0..finish(&mut new()) {
            for (path, fault) in (0..nearness.len()).flat_map(|path| FAULTS.map(|fault| (path, fault))) {
                let mut pair = new();
                (0..step).for_each(|_| pair.step());
                pair.inflict(path, fault);
                finish(&mut pair);
            }
        }
    }
}

#[test]
fn nor_does_a_second_fault_at_any_step_of_the_recovery() {
    for (seed, first) in (0..).zip(FAULTS) {
        for (step, path, second) in (0..250).flat_map(|step| FAULTS.map(|second| (step, step % 2, second))) {
            let mut pair = Pair::new(&[true, true], (12, 3), seed);
            pair.run_until(|pair| pair.carried[0] > 100_000);
            pair.inflict(0, first);
            (0..step).for_each(|_| pair.step());
            pair.inflict(path, second);
            finish(&mut pair);
        }
    }
}

#[test]
fn nor_do_many_faults_while_the_queues_are_full() {
    for seed in 0..20 {
        let mut pair = Pair::new(&[true, true, false], (400, 150), seed);
        while !pair.is_done() {
            (0..pair.draw(600)).for_each(|_| pair.step());
            let (path, fault) = (pair.draw(3), FAULTS[pair.draw(FAULTS.len())]);
            pair.inflict(path, fault);
            assert_eq!(pair.common_outcome(), None);
        }
    }
}

#[test]
fn near_paths_share_the_load_and_a_far_one_stands_by() {
    let mut pair = Pair::new(&[true, true, false], (0, 4), 1);
    let [first, second, far] = send_more(&mut pair, 100)[..] else { unreachable!() };
    assert!(first.abs_diff(second) < first / 2 && far == 0, "{first} {second} {far}");
    assert!(pair.news.is_empty() && pair.sender.is_at_rest());
}

#[test]
fn a_path_that_comes_back_is_used_again_and_both_events_are_reported_once() {
    let mut pair = Pair::new(&[true, false], (5, 4), 1);
    finish(&mut pair);
    sever(&mut pair, 0);
    assert!(matches!(send_more(&mut pair, 10)[..], [0, (1..)]));
    idle(&mut pair, Duration::from_secs(60));
    pair.severed[0] = false;
    idle(&mut pair, Duration::from_secs(4));
    assert!(matches!(send_more(&mut pair, 10)[..], [(1..), 0]));
    assert_eq!(pair.news, [Action::Lost("path 0 is silent".into()), Action::Regained { path: 0 }]);
}

#[test]
fn with_every_path_gone_it_gives_up_in_time_and_names_them_all() {
    let mut pair = Pair::new(&[true, false], (1000, 4), 1);
    pair.run_until(|pair| pair.carried[0] > 0);
    (0..2).for_each(|path| sever(&mut pair, path));
    let began = pair.now;
    pair.run_until(|pair| pair.common_outcome().is_some());
    assert!((TIMEOUT..TIMEOUT + Duration::from_millis(500)).contains(&(pair.now - began)));
    assert_eq!(pair.common_outcome(), Some("no path is left: path 0 is silent; path 1 is silent"));
}

#[test]
fn an_outage_is_no_error_while_nothing_is_to_be_sent_or_if_it_is_short() {
    let mut pair = Pair::new(&[true], (5, 4), 1);
    finish(&mut pair);
    sever(&mut pair, 0);
    idle(&mut pair, 10 * TIMEOUT);
    pair.wanted += 5;
    idle(&mut pair, TIMEOUT / 2);
    pair.severed[0] = false;
    finish(&mut pair);
}

#[test]
fn a_late_receiver_is_not_given_up_and_is_not_overrun() {
    let mut pair = Pair::new(&[true, true], (300, 300), 1);
    pair.run_until(|pair| pair.carried[1] > 0);
    pair.is_receiver_stopped = true;
    pair.inflict(0, Fault::Sender);
    idle(&mut pair, 10 * TIMEOUT);
    pair.is_receiver_stopped = false;
    finish(&mut pair);
}

#[test]
fn one_fault_of_the_last_path_is_no_error_however_late_the_receiver_has_been() {
    let (mut sender, mut now) = (Sender::new([true, true], Some(TIMEOUT)), Instant::now());
    sender.push(Put::new(0, 0, Payload::Words { words: [1, 2], count: 2 }, (0, 0), None));
    while sender.poll(now).is_some() {}
    sender.handle_probed(0);
    for _ in 0..5 {
        sender.handle_closed(1, 0, Some("path 1 is dead".into()), now);
        now += 2 * TIMEOUT;
        assert!(matches!(sender.poll(now), Some(Action::Open { path: 1, .. })));
    }
    sender.handle_error(0, "a passing fault".into(), now);
    let actions = Vec::from_iter(std::iter::from_fn(|| sender.poll(now)));
    assert_eq!(actions, [Action::Close { path: 0 }, Action::Lost("a passing fault".into())]);
}

#[test]
fn after_a_long_stall_a_path_is_opened_once_more_from_its_first_choice() {
    /// Fails so many openings, lets the next be probed, and returns the number of that attempt.
    fn open(sender: &mut Sender, now: &mut Instant, failures: usize) -> u32 {
        let mut next_attempt = |sender: &mut Sender| {
            *now += Duration::from_secs(10);
            let Some(Action::Open { attempt, .. }) = sender.poll(*now) else { panic!("it opens no path") };
            (attempt, *now)
        };
        for _ in 0..failures {
            let (_, now) = next_attempt(sender);
            sender.handle_closed(0, 0, Some("it is silent".into()), now);
        }
        let (attempt, _) = next_attempt(sender);
        sender.handle_probed(0);
        attempt
    }

    // In the second case the stall was none, and only the receiver's fourth port works.
    for failures_again in [0, 3] {
        let (mut sender, mut now) = (Sender::new([true], Some(TIMEOUT)), Instant::now());
        assert_eq!((open(&mut sender, &mut now, 3), sender.poll(now)), (3, Some(Action::Close { path: 0 })));
        sender.handle_closed(0, 0, None, now);
        assert_eq!((open(&mut sender, &mut now, failures_again), sender.is_up(0)), (failures_again as u32, true));
    }
}

#[test]
fn without_failover_the_first_fault_is_the_end() {
    let mut pair = Pair::new(&[true, true], (100, 4), 1);
    pair.sender = Sender::new([true, true], None);
    pair.run_until(|pair| pair.carried[1] > 0);
    pair.inflict(1, Fault::Sender);
    assert_eq!(pair.common_outcome(), Some("port 1 is down, and failover is off"));
    assert_ne!(pair.sender.into_unsent().count(), 0);
}

#[test]
fn a_port_that_comes_back_is_tried_without_the_long_pause() {
    let mut pair = Pair::new(&[true, true], (5, 4), 1);
    finish(&mut pair);
    sever(&mut pair, 0);
    idle(&mut pair, Duration::from_secs(20));
    pair.severed[0] = false;
    pair.sender.handle_port_up(0);
    assert!(pair.run_until(|pair| pair.news.len() == 2) < 500);
}

#[test]
fn a_notice_that_is_repeated_or_trespasses_is_refused() {
    let mut receiver = Receiver::default();
    assert_eq!([0, 1].map(|path| receiver.handle_notice(path, Notice::default())), [Some(()), None]);
    assert!(receiver.poll().is_some() && receiver.handle_notice(0, Notice::default()).is_none());

    let mut memory = [0u64; 4];
    // SAFETY: the memory outlives the segment, and is read only after its last use.
    let segment = unsafe { Segment::new(memory.as_mut_ptr() as u64, 32) }.writable_within(8..24);
    let on_gpu = segment.clone().of_kind(true, true);
    for (segment, offset, signal) in [(&segment, 0, 8), (&segment, 16, 8), (&segment, 8, 12), (&on_gpu, 8, 8)] {
        let put = Put::new(
            0,
            0,
            Payload::Words { words: [1, 2], count: 2 },
            (0, offset),
            Some(Signal { offset: signal, value: 3 }),
        );
        assert!(Fragment::cut(put, 0, 1).all(|fragment| fragment.notice.carry_out(segment).is_none()));
    }
    assert_eq!(memory, [0; 4]);
}
