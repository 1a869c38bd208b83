// SPDX-License-Identifier: Apache-2.0
//! A small call waits for the network once for each doubling of the hosts. Hops are counted and not timed.

use std::io;
use std::sync::Mutex;

use quoit::Algorithm;
use quoit::transport::{Event, Key, Put, Segment, Site, Transport};
use quoit_tests::call::Call;
use quoit_tests::call::Collective::*;
use quoit_tests::reordering::ReorderingTransport;
use quoit_tests::script::{Script, ungrouped};
use quoit_tests::step::Case;
use quoit_tests::*;

const HOSTS: usize = 32;

/// For each rank, the peers that it has put to since they were last taken, in order.
static PUTS: [Mutex<Vec<usize>>; HOSTS] = [const { Mutex::new(Vec::new()) }; HOSTS];

struct Recording {
    rank: usize,
    inner: Box<dyn Transport>,
}

fn open(site: &Site) -> io::Result<Box<dyn Transport>> {
    Ok(Box::new(Recording { rank: site.rank(), inner: ReorderingTransport::open(site)? }))
}

// SAFETY: it passes everything on.
unsafe impl Transport for Recording {
    fn register(&mut self, key: Key, segment: Segment) -> io::Result<()> {
        self.inner.register(key, segment)
    }

    fn deregister(&mut self, key: Key) {
        self.inner.deregister(key);
    }

    unsafe fn put(&mut self, put: Put) {
        PUTS[self.rank].lock().unwrap().push(put.peer);
        // SAFETY: the caller's promise.
        unsafe { self.inner.put(put) }
    }

    fn progress(&mut self, events: &mut Vec<Event>) -> bool {
        self.inner.progress(events)
    }

    fn forget(&mut self, peer: usize) {
        self.inner.forget(peer);
    }

    fn is_hearing(&self, peer: usize) -> bool {
        self.inner.is_hearing(peer)
    }
}

/// A rank makes one put to each of five partners, in the same order as they do. So a call takes five one-way delays.
#[test]
fn a_small_call_on_32_hosts_is_five_exchanges_with_its_headers() {
    POSING.run(|| {
        let hosts = String::from_iter(('a'..='z').chain('A'..='Z').take(HOSTS));
        let comms = posing(&hosts, |_| config().scratch(4 << 20).transport(open));
        for collective in [AllReduce, AllGather, ReduceScatter, Broadcast, Reduce, Barrier] {
            let case = Case::aligned(Call { root: 11, ..Call::new(collective, 8) });
            Script::of_cases(&comms, Algorithm::Auto, &[case]).run(&comms, ungrouped);
            for (rank, puts) in PUTS.iter().enumerate() {
                let peers = std::mem::take(&mut *puts.lock().unwrap());
                assert_eq!(peers, [1, 2, 4, 8, 16].map(|distance| rank ^ distance), "{collective:?}");
            }
        }
    });
}
