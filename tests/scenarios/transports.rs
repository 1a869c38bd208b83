// SPDX-License-Identifier: Apache-2.0
//! Transports that come from outside the library.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use quoit::{Communicator, Config, Error, UniqueId};
use quoit_tests::reordering::{DELIVERED, ReorderingTransport};
use quoit_tests::*;

/// What comes of each of three ranks on hosts of their own.
fn refusals(config: impl Fn(usize) -> Config + Sync) -> Vec<Error> {
    let (id, devices) = (UniqueId::new(&config(0)).unwrap(), devices(3));
    at_once(0..3, |rank| {
        Communicator::join(&id, rank, 3, devices[rank], &config(rank).host_id(rank.to_string())).unwrap_err()
    })
}

#[test]
fn the_data_goes_by_the_transport_that_is_installed() {
    REORDERING.run(|| {
        let before = DELIVERED.load(Relaxed);
        assert_sums(&job(4, &config()), 100_000);
        assert!(DELIVERED.load(Relaxed) - before >= 800_000);
    });
}

#[test]
fn a_transport_that_cannot_open_on_one_rank_fails_on_all() {
    POSING.run(|| {
        let broken = || config().transport(|_| Err(io::Error::other("no adapter")));
        for error in refusals(|rank| if rank == 1 { broken() } else { config().transport(ReorderingTransport::open) }) {
            assert!(error.to_string().contains("rank 1 cannot open its transport: no adapter"), "{error}");
        }
    });
}

#[test]
fn ranks_must_all_bring_a_transport_or_none() {
    POSING.run(|| {
        for error in refusals(|rank| if rank == 1 { config() } else { config().transport(ReorderingTransport::open) }) {
            assert!(error.to_string().contains("the transport"), "{error}");
        }
    });
}
