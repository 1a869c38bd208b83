// SPDX-License-Identifier: Apache-2.0
//! A data connection that breaks while heartbeats flow fails every rank, with an error that names it and the cause.

use std::thread;
use std::time::Duration;

use quoit::{Error, Requirements, Result};
use quoit_test_kernels::proxy::{REGION, WITH_SIGNAL};
use quoit_test_kernels::{Kernel, THREAD};
use quoit_tests::kernel::Rig;
use quoit_tests::*;

use crate::survivors::*;

/// The firewall is on host `a`. The other two share a namespace, and reach each other by TCP within it.
const HOSTS: Layout = Layout::processes("abc").in_namespaces(ONE_NIC);
const DROP_LARGE: &str = "meta length > 1000 drop";

/// A job whose ranks pass bytes round, in a collective or on a user's proxy channel.
struct Traffic {
    rigs: Option<Held<Rig>>,
    comms: Job,
    bytes: usize,
}

impl Traffic {
    fn new(on_channel: bool, bytes: usize) -> Traffic {
        let comms = job(3, &patient());
        let requirements = Requirements::default().proxy_contexts(1).signals(2).counters(1);
        Traffic { rigs: on_channel.then(|| Rig::for_each(&comms, &requirements, REGION as usize)), comms, bytes }
    }

    fn pass(&self) -> Result<()> {
        let comm = own(&self.comms);
        match self.rigs.as_ref().and_then(|rigs| rigs.first()) {
            Some(rig) => {
                rig.run(comm, Kernel::ProxyRing, (1, 1), &[THREAD, WITH_SIGNAL, 1, self.bytes as u64, 0, 1, 1])
            }
            None => sum_ramp(comm, self.bytes / size_of::<f32>())?.to_vec().map(drop),
        }
    }

    fn until_it_fails(&self) -> Error {
        loop {
            if let Err(error) = self.pass() {
                return error;
            }
        }
    }
}

/// All ranks must have the same error, about a connection of rank 0's, with one of the `causes` in it.
#[track_caller]
fn assert_broken(error: &Error, causes: &[&str]) {
    let Error::Network { rank, reason, .. } = error else { panic!("{error:?}") };
    let other_end = (0..3).find(|other| reason.starts_with(&format!("rank {other} cannot ")));
    assert!(other_end.is_some_and(|other| other != *rank && other.min(*rank) == 0), "{error}");
    assert!(causes.iter().any(|cause| reason.contains(cause)) && all_alike(&[error]), "{error}");
}

fn lose_large_packets(hook: &str) {
    // The sockets take all of a small call, and not of a large one. The last two have made no connection yet.
    let jobs = [(false, 12_000), (false, 40 << 20), (true, 5000), (false, 12_000), (true, 5000)];
    let jobs = jobs.map(|(on_channel, bytes)| Traffic::new(on_channel, bytes));
    jobs[..3].iter().for_each(|job| job.pass().unwrap());
    jobs[0].comms.on(0, |_| filter_packets(hook, DROP_LARGE));
    for error in at_once(&jobs, Traffic::until_it_fails) {
        assert_broken(&error, &["too large for the MTU"]);
    }
}

#[test]
#[ignore = "needs root"]
fn large_packets_are_lost_on_the_way_or_as_they_leave() {
    HOSTS.run(|| lose_large_packets("input"));
    HOSTS.run(|| lose_large_packets("output"));
}

/// The sender's socket takes it all, so the sender is not there to find that its connection is stuck.
#[test]
#[ignore = "needs root"]
fn the_last_packets_of_a_rank_that_has_left_are_lost() {
    Layout::processes("ab").in_namespaces(ONE_NIC).run(|| {
        let mut comms = job(2, &patient());
        comms.on(0, |_| filter_packets("input", DROP_LARGE));
        comms.on(1, |comm| comm.send(&comm.buffer::<u8>(2000).unwrap(), 0).and_then(|()| comm.synchronize()).unwrap());
        comms.dismiss(1);
        comms.on(0, |comm| {
            let error =
                comm.recv(&mut comm.buffer::<u8>(2000).unwrap(), 1).and_then(|()| comm.synchronize()).unwrap_err();
            assert!(matches!(&error, Error::Network { rank: 1, reason, .. } if reason.contains("MTU")), "{error}");
        });
    });
}

#[test]
#[ignore = "needs root"]
fn the_control_plane_needs_no_large_packet() {
    HOSTS.run(|| {
        job(3, &patient()).on(0, |_| ["input", "output"].map(|hook| filter_packets(hook, DROP_LARGE)));
        let comms = job(3, &patient());
        let part = |rank: usize| vec![rank as u8; quoit::Bootstrap::MAX_BYTES];
        let child = own(&comms).split(Some(0), 0).unwrap().unwrap();
        assert!(child.bootstrap().all_gather(&part(child.rank())).unwrap() == [0, 1, 2].map(part));
        together();
    });
}

/// Only the sender is told, and it has nothing more to write.
#[test]
#[ignore = "needs root"]
fn one_connection_is_reset() {
    HOSTS.run(|| {
        let jobs = [Traffic::new(false, 3600), Traffic::new(true, 1100)];
        for job in &jobs {
            job.pass().unwrap();
            let rule = "meta length > 1000 limit rate 1/day burst 1 packets reject with tcp reset";
            job.comms.on(0, |_| filter_packets("input", rule));
            assert_broken(&job.until_it_fails(), &["Connection reset", "Broken pipe"]);
            job.comms.on(0, |_| stop_filtering());
            carry_on(own(&job.comms), &[0, 1, 2]);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn no_new_connection_can_be_made() {
    HOSTS.run(|| {
        let jobs = [Traffic::new(false, 100), Traffic::new(true, 100)];
        jobs[0].comms.on(0, |_| filter_packets("input", "tcp flags & (syn | ack) == syn drop"));
        for error in at_once(&jobs, Traffic::until_it_fails) {
            assert_broken(&error, &["cannot connect to it, although heartbeats get through (10.0.0.1:"]);
        }
    });
}

/// The outage is longer than a connection may be stuck, and shorter than the heartbeat timeout.
#[test]
#[ignore = "needs root"]
fn an_outage_of_all_packets_is_no_broken_connection() {
    HOSTS.run(|| {
        let job = Traffic::new(false, 12_000);
        job.pass().unwrap();
        job.comms.on(0, |_| filter_packets("input", "drop"));
        let mender = job.comms.holds(0).then(|| {
            thread::spawn(|| {
                thread::sleep(Duration::from_millis(5500));
                stop_filtering();
            })
        });
        assert_eq!(job.pass(), Ok(()));
        mender.into_iter().for_each(|mender| mender.join().unwrap());
    });
}
