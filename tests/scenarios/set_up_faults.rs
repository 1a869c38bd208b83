// SPDX-License-Identifier: Apache-2.0
//! A rank that dies or fails while others are in a set-up call leaves none of them waiting.

use std::time::Duration;

use quoit::{Communicator, Config, Device, Error, Result};
use quoit_tests::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::survivors::*;

fn without_deadlines() -> Config {
    patient().join_timeout(Duration::MAX)
}

#[track_caller]
fn assert_lacks(error: &Error, rank: usize) {
    let lacks = matches!(error, Error::Bootstrap { missing, .. } if *missing == [rank]);
    assert!(lacks || matches!(error, Error::PeerLost { rank: lost, .. } if *lost == rank), "{error:?}");
}

/// Ranks 0 and 1 never come to the call, and the exchange has rank 2 wait for them first.
fn kill_rank_3_while_rank_2_is_in(set_up: fn(&Communicator) -> Result<()>) {
    let comms = job(4, &without_deadlines());
    let comm = own(&comms);
    match comm.rank() {
        2 => assert_lacks(&set_up(comm).unwrap_err(), 3),
        3 => {
            settle();
            die()
        }
        _ => assert_lacks(&comm.bootstrap().recv(3).unwrap_err(), 3),
    }
    carry_on(comm, &[0, 1, 2]);
}

#[test]
fn a_death_ends_a_set_up_call_that_other_ranks_never_make() {
    Layout::processes("aabb").run(|| {
        kill_rank_3_while_rank_2_is_in(|comm| comm.split(Some(0), 0).map(drop));
    });
}

#[test]
fn it_ends_the_making_of_a_window_too() {
    Layout::processes("aaaa").run(|| kill_rank_3_while_rank_2_is_in(|comm| comm.window::<u8>(16).map(drop)));
}

#[test]
fn and_a_suspension() {
    Layout::processes("aaaa").run(|| kill_rank_3_while_rank_2_is_in(Communicator::suspend));
}

#[test]
fn a_shrink_that_is_refused_after_a_fault_is_named_by_the_rank_that_waits() {
    Layout::processes("aa").run(|| {
        let comms = job(2, &without_deadlines());
        let comm = own(&comms);
        comm.revoke();
        let error = comm.shrink(if comm.rank() == 1 { &[7] } else { &[] }).unwrap_err();
        assert!(error.to_string().contains("rank 7 is not one of 2"), "{error}");
        assert!(comm.rank() == 1 || matches!(error, Error::Refused { rank: 1, .. }), "{error:?}");
        together();
        assert_eq!(comm.shrink(&[]).and_then(|child| checked_sum(&child)), Ok(()));
    });
}

#[test]
fn a_kill_amid_splits_is_named_by_all() {
    Layout::processes("aaaa").run(|| {
        let comms = job(4, &without_deadlines());
        let comm = own(&comms);
        if comm.rank() == 3 {
            die_soon();
        }
        let error =
            std::iter::repeat_with(|| comm.split(Some(comm.rank() as u64 % 2), 0)).find_map(Result::err).unwrap();
        assert!(error.to_string().contains("rank 3"), "{error}");
        carry_on(comm, &[0, 1, 2]);
    });
}

/// For want of a GPU, or on the CPU of memory.
fn fail_to_join(join: impl Fn(Device, &Config) -> Result<Communicator>, config: &Config) -> Error {
    if ON_GPU {
        return join(Device::cuda(99), config).unwrap_err();
    }
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap().split(' ').next().unwrap().parse::<u64>().unwrap();
    let limit = getrlimit(Resource::As);
    setrlimit(Resource::As, Rlimit { current: Some(pages * rustix::param::page_size() as u64 + (256 << 20)), ..limit })
        .unwrap();
    let error = join(Device::cpu(), &config.clone().scratch(1 << 30)).unwrap_err();
    setrlimit(Resource::As, limit).unwrap();
    error
}

#[test]
fn a_rank_that_cannot_join_tells_those_that_wait() {
    Layout::processes("a").run(|| {
        let config = without_deadlines().interface("lo");
        let id = quoit::UniqueId::new(&config).unwrap();
        let own = fail_to_join(|device, config| Communicator::join(&id, 1, 2, device, config), &config);
        let heard = Communicator::join(&id, 0, 2, devices(1)[0], &config).unwrap_err();
        assert!(matches!(&heard, Error::Bootstrap { missing, .. } if *missing == [1]), "{heard:?}");
        assert_eq!(heard.to_string(), format!("bootstrap failed: rank 1 could not join: {own}"));
    });
}
