// SPDX-License-Identifier: Apache-2.0
//! Calls on networks that are so slow that they, and not the machine, decide the time.
//!
//! A busy machine can only add to that. So every try must keep the bound that the network sets, and one must come near it.

use std::time::Duration;

use quoit::Op;
use quoit_tests::*;
use rustix::time::{ClockId, clock_gettime};

use crate::survivors::own;

const TRIES: usize = 20;

/// How long an all-reduce took until its last rank had the result.
#[derive(Debug)]
struct Times {
    since_first_began: Duration,
    since_last_began: Duration,
}

/// Each rank has a process.
fn time_a_sum(comms: &Job, count: usize) -> Times {
    let now = || Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap();
    let of_all = |time: Duration| {
        Vec::from_iter(gather([time.as_nanos().to_string()]).iter().map(|it| Duration::from_nanos(it.parse().unwrap())))
    };
    let comm = own(comms);
    let mut values = comm.buffer_from(&ramp(comm.rank(), count)).unwrap();
    together();
    let began = now();
    comm.all_reduce_in_place(&mut values, Op::Sum).and_then(|()| comm.synchronize()).unwrap();
    let (ends, beginnings) = (of_all(now()), of_all(began));
    assert!(values.to_vec().unwrap() == ramp_sum(comms.size(), count));
    let since = |began: Option<&Duration>| *ends.iter().max().unwrap() - *began.unwrap();
    Times { since_first_began: since(beginnings.iter().min()), since_last_began: since(beginnings.iter().max()) }
}

/// Returns the first try's times that are within `limit`, after it has given each try's to `check`.
fn best_try(comms: &Job, count: usize, limit: Duration, check: impl Fn(&Times)) -> Times {
    let mut slow = Vec::new();
    for times in (0..TRIES).map(|_| time_a_sum(comms, count)).inspect(check) {
        if times.since_first_began <= limit {
            return times;
        }
        slow.push(times.since_first_began);
    }
    panic!("no try was within {limit:?}: {slow:?}");
}

/// A ring would take 62, and a tree that goes up and down 10.
#[test]
#[ignore = "needs root"]
fn a_small_all_reduce_on_32_hosts_takes_at_most_7_one_way_delays() {
    const DELAY: Duration = Duration::from_millis(100);
    let path = Path { delay: DELAY, flow_rate: u32::MAX };
    Layout::processes("abcdefghijklmnopqrstuvwxyzABCDEF").routed(path).run(|| {
        let comms = job(32, &config());
        let times = best_try(&comms, 256, 7 * DELAY, |times| assert!(times.since_last_began >= 5 * DELAY, "{times:?}"));
        comms.on(0, |_| println!("{:.2} delays", times.since_first_began.div_duration_f64(DELAY)));
    });
}

/// Each of two hosts must send the other as many bytes as the buffer has.
#[test]
#[ignore = "needs root"]
fn several_connections_beat_the_cap_on_each_flow() {
    const BYTES: usize = 8 << 20;
    const ON_ONE_FLOW: Duration = Duration::from_secs(2);
    let path = Path { delay: Duration::ZERO, flow_rate: BYTES as u32 / ON_ONE_FLOW.as_secs() as u32 };
    Layout::processes("ab").routed(path).run(|| {
        let one = time_a_sum(&job(2, &config().tcp_connections(1)), BYTES / 4);
        assert!(one.since_first_began >= ON_ONE_FLOW, "{one:?}");
        let comms = job(2, &config());
        let several = best_try(&comms, BYTES / 4, ON_ONE_FLOW / 2, |_| ());
        comms.on(0, |_| {
            println!("{:.2?} on one connection, {:.2?} on several", one.since_first_began, several.since_first_began)
        });
    });
}
