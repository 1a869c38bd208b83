// SPDX-License-Identifier: Apache-2.0
//! Joining a job ends well or with a reason, whoever comes and whoever does not.

use std::io::Write;
use std::net::{Ipv4Addr, TcpStream};
use std::thread;
use std::time::Duration;

use quoit::{AbortHandle, Algorithm, Check, Communicator, Config, Device, Error, Result, TransportKind, UniqueId};
use quoit_tests::*;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

fn loopback() -> Config {
    config().interface("lo")
}

fn new_id() -> UniqueId {
    UniqueId::new(&loopback()).unwrap()
}

fn join(id: &UniqueId, rank: usize, size: usize, config: &Config) -> Result<Communicator> {
    Communicator::join(id, rank, size, Device::cpu(), config)
}

fn join_and_sum(id: &UniqueId, rank: usize, size: usize) {
    let comm = join(id, rank, size, &loopback()).unwrap();
    assert_eq!((comm.rank(), comm.size()), (rank, size));
    assert_eq!(sum_ramp(&comm, 100).unwrap().to_vec().unwrap(), ramp_sum(size, 100));
}

/// Each claim is a rank, a size and its settings. Every claimant must be told all of `words`.
#[track_caller]
fn assert_clash(claims: [(usize, usize, Config); 2], words: &[&str]) {
    let id = new_id();
    for outcome in at_once(claims, |(rank, size, config)| join(&id, rank, size, &config)) {
        let error = outcome.unwrap_err();
        assert!(matches!(error, Error::Bootstrap { .. }), "{error}");
        assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
    }
}

#[test]
fn ranks_may_arrive_in_any_order() {
    limited(|| {
        for order in [[0, 1, 2, 3, 4], [4, 3, 2, 1, 0], [2, 4, 0, 3, 1]] {
            let id = new_id();
            at_once((0..).zip(order), |(turn, rank)| {
                thread::sleep(turn * Duration::from_millis(30));
                join_and_sum(&id, rank, 5);
            });
        }
    });
}

#[test]
fn jobs_that_start_at_once_keep_apart() {
    limited(|| {
        let ids = [1, 2, 3, 4].map(|size| (new_id(), size));
        let ranks = ids.iter().flat_map(|(id, size)| (0..*size).map(move |rank| (id, rank, *size)));
        at_once(ranks, |(id, rank, size)| join_and_sum(id, rank, size));
    });
}

#[test]
fn the_deadline_lists_the_missing_ranks() {
    limited(|| {
        at_once([([0, 2], [1, 3, 4], "ranks 1, 3-4"), ([3, 4], [0, 1, 2], "ranks 0-2")], |(present, absent, text)| {
            let (id, config) = (new_id(), loopback().join_timeout(Duration::from_secs(2)));
            for error in at_once(present, |rank| join(&id, rank, 5, &config).unwrap_err()) {
                assert!(matches!(&error, Error::Bootstrap { missing, .. } if *missing == absent), "{error:?}");
                assert!(error.to_string().contains(text), "{error}");
            }
        });
    });
}

#[test]
fn a_duplicate_rank_is_named() {
    limited(|| assert_clash([(7, 9, loopback()), (7, 9, loopback())], &["rank 7"]));
}

#[test]
fn different_sizes_are_named() {
    limited(|| assert_clash([(0, 23, loopback()), (1, 45, loopback())], &["23", "45"]));
}

#[test]
fn settings_that_rule_each_other_out_are_named() {
    limited(|| {
        let ring = || loopback().algorithm(Algorithm::Ring);
        let odd = [
            (loopback().algorithm(Algorithm::Staged), "QUOIT_ALGORITHM"),
            (loopback().rank_order(true), "QUOIT_RANK_ORDER"),
            (loopback().batch_invariant(true), "QUOIT_BATCH_INVARIANT"),
            (loopback().heartbeat_timeout(Duration::from_secs(60)), "QUOIT_HEARTBEAT_TIMEOUT"),
            (loopback().knobs("step_bytes=64K"), "QUOIT_KNOBS"),
        ];
        for (config, variable) in odd {
            assert_clash([(0, 2, ring()), (1, 2, config)], &[variable, "rank 0", "rank 1"]);
        }
    });
}

/// A job in which one rank has the setting must give the very bits of one in which all have.
#[test]
fn a_setting_that_only_narrows_a_choice_may_differ_and_holds_for_all() {
    limited(|| {
        let narrowings: [fn(Config) -> Config; 10] = [
            |config| config.transport_kind(TransportKind::Tcp),
            |config| config.algorithm(Algorithm::Ring),
            |config| config.rank_order(true),
            |config| config.batch_invariant(true),
            |config| config.direct(false),
            |config| config.ll128(false),
            |config| config.multicast(false),
            |config| config.check(Check::Debug),
            |config| config.max_blocks(2),
            |config| config.scratch(1 << 20),
        ];
        let bits = |comms: Job| {
            let sums = comms.map(|comm| {
                let terms = Vec::from_iter((0..100_000).map(|index| 1.0 / (3 + index + 7 * comm.rank()) as f32));
                let mut sum = comm.buffer_from(&terms).unwrap();
                comm.all_reduce_in_place(&mut sum, quoit::Op::Sum).map(|()| sum).unwrap()
            });
            (Vec::from_iter(sums.iter().map(|sum| sum.to_vec().unwrap())), comms[0].memory_stats())
        };
        for (index, narrow) in narrowings.into_iter().enumerate() {
            let base = || loopback().testing_own_process().multicast(index == 6);
            let of_one = bits(posing("aabb", |rank| if rank == 2 { narrow(base()) } else { base() }));
            assert!(of_one == bits(posing("aabb", |_| narrow(base()))), "setting {index}");
        }
    });
}

#[test]
fn another_thread_can_abort_a_start_up() {
    limited(|| {
        let (id, handle) = (new_id(), AbortHandle::new());
        let config = loopback().join_timeout(Duration::MAX).abort_handle(handle.clone());
        thread::spawn(move || {
            settle();
            handle.abort();
        });
        // The second start-up begins after the abort.
        for id in [id, new_id()] {
            let outcome = join(&id, 1, 2, &config);
            assert!(matches!(outcome, Err(Error::Aborted { rank: 1, .. })), "{outcome:?}");
        }
    });
}

#[test]
fn the_same_handle_aborts_the_communicator_later() {
    limited(|| {
        let handle = AbortHandle::new();
        let comms = posing("ab", |rank| if rank == 1 { loopback().abort_handle(handle.clone()) } else { loopback() });
        let waiting = sum_ramp(&comms[0], 10).unwrap();
        handle.abort();
        assert!(matches!(waiting.to_vec(), Err(Error::Aborted { rank: 1, .. })), "{:?}", waiting.to_vec());
    });
}

#[test]
fn an_id_travels_as_bytes_or_as_text() {
    limited(|| {
        let id = new_id();
        assert_ne!(id, new_id());
        let typed = format!(" {}\n", id.to_string().to_uppercase());
        let copies = [UniqueId::from_bytes(&id.to_bytes()), id.to_string().parse(), typed.parse()].map(Result::unwrap);
        assert_eq!(copies, [id; 3]);
        at_once(0..3, |rank| join_and_sum(&copies[rank], rank, 3));
    });
}

#[test]
fn bad_arguments_are_refused_and_do_not_spoil_the_id() {
    limited(|| {
        let id = new_id();
        let (bytes, text) = (id.to_bytes(), id.to_string());
        let as_bytes = [&[], &bytes[..127], &[&bytes[..], &[0]].concat(), &[0; 128], &[0xff; 128]];
        let as_text = ["", &text[1..], &text[2..], &"z".repeat(256), &"é".repeat(128)];
        let ids = as_bytes.map(UniqueId::from_bytes).into_iter().chain(as_text.map(str::parse));
        let places = [(2, 2), (0, 0), (usize::MAX, 2), (0, 16_385), (0, usize::MAX)];
        let joins = places.map(|(rank, size)| join(&id, rank, size, &loopback()).map(drop));
        for outcome in ids.map(|id| id.map(drop)).chain(joins) {
            assert!(matches!(outcome, Err(Error::InvalidArgument { .. })), "{outcome:?}");
        }
        assert_refused(UniqueId::new(&config().interface("=nowhere0")), "nowhere0");
        at_once(0..2, |rank| join_and_sum(&id, rank, 2));
    });
}

#[test]
fn strangers_neither_join_nor_stop_the_job() {
    // In a process of its own, every listener is this job's.
    Layout::posing("a").run(|| {
        let mut rubbish = vec![0; 100_000];
        SmallRng::seed_from_u64(15).fill_bytes(&mut rubbish);
        let pester = || -> Vec<TcpStream> {
            let sayings: [&[u8]; 5] = [b"", b"\x10\0", b"GET / HTTP/1.1\r\n\r\n", &[0xff; 64], &rubbish];
            let visit = |port: u16, saying: &[u8]| {
                let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
                stream.set_nonblocking(true).unwrap();
                // The listener may hang up at any point.
                let _ = stream.write(saying);
                stream
            };
            let ports = usage::sockets().into_iter().filter(|socket| socket.is_listening).map(|socket| socket.port);
            ports.flat_map(|port| sayings.repeat(20).into_iter().map(move |saying| visit(port, saying))).collect()
        };
        let config = config().interface("127.0.0.1");
        let id = UniqueId::new(&config).unwrap();
        let early = pester();
        assert!(!early.is_empty());
        let comms = at_once(0..3, |rank| join(&id, rank, 3, &config.clone().host_id(rank.to_string())).unwrap());
        // The id's listener is closing, and the ranks have yet to make their connections for data.
        eventually(|| usage::sockets().iter().filter(|socket| socket.is_listening).count() <= 3);
        let _late = pester();
        at_once(&comms, |comm| assert_eq!(sum_ramp(comm, 100).unwrap().to_vec().unwrap(), ramp_sum(3, 100)));
    });
}

#[test]
fn a_job_runs_over_ipv6() {
    Layout::posing("a").run(|| {
        let comms = posing("aab", |_| config().interface("::1"));
        assert_sums(&comms, 100_000);
        let sockets = usage::sockets();
        assert!(!sockets.is_empty() && sockets.iter().all(|socket| socket.is_ipv6), "{sockets:?}");
    });
}
