// SPDX-License-Identifier: Apache-2.0
//! Puts over TCP, from rank 0 to rank 1.

use std::time::Instant;

use quoit_transport::Region;
use quoit_transport::control::Mesh;
use quoit_transport::data::{Event, Landing, Payload, Put, Tcp, Transport};

use crate::job::*;

/// More than the sockets hold.
const BYTES: u32 = 48 << 20;

/// One thread drives both ends. The signal is the landing's first word, and payload follows it.
struct Pair {
    ends: [Tcp; 2],
    events: [Vec<Event>; 2],
    landing: Region,
    _meshes: Vec<Mesh>,
}

impl Pair {
    fn new() -> Pair {
        let (meshes, landing) = (join(2), Region::new(8 + BYTES as usize).unwrap());
        // SAFETY: the region outlives the transports, and is read only between their steps.
        let offered = unsafe { Landing::new(landing.address(), 0..8 + u64::from(BYTES)) };
        let ends = [0, 1].map(|rank| Tcp::new(&meshes[rank], Vec::new(), offered.clone()).unwrap());
        Pair { ends, events: Default::default(), landing, _meshes: meshes }
    }

    /// # Safety
    /// As for `Transport::put`.
    unsafe fn put(&mut self, id: u64, bytes: &[u8]) {
        let payload = Payload::Bytes(bytes.as_ptr() as u64, bytes.len() as u32);
        // SAFETY: passed on to the caller.
        unsafe { self.ends[0].put(Put { id, peer: 1, payload, target: 8, signal: 0, value: id }) };
    }

    fn landed(&self) -> &[u8] {
        // SAFETY: the region is that long, and the borrow keeps the transports still.
        unsafe { std::slice::from_raw_parts(self.landing.address() as *const u8, 8 + BYTES as usize) }
    }

    fn run_until(&mut self, is_done: impl Fn(&Pair) -> bool) {
        let began = Instant::now();
        while !is_done(self) {
            assert!(began.elapsed() < LONG, "{:?}", self.events);
            for (end, events) in self.ends.iter_mut().zip(&mut self.events) {
                end.progress(events);
            }
        }
    }
}

#[test]
fn puts_land_in_order_through_a_socket_that_fills() {
    let (large, small, mut pair) = (vec![1; BYTES as usize], [2; 5], Pair::new());
    // SAFETY: both outlive the pair.
    unsafe {
        pair.put(1, &large);
        pair.put(2, &small);
    }
    pair.run_until(|pair| pair.landed()[0] == 2);
    assert!(pair.landed()[8..13] == small && pair.landed()[13..] == large[5..]);
    assert_eq!(pair.events, [vec![Event::Sent(1), Event::Sent(2)], vec![]]);
}

#[test]
fn no_more_of_a_payload_is_read_once_its_peer_is_forgotten() {
    let (mut payload, mut pair) = (vec![1; BYTES as usize], Pair::new());
    // SAFETY: it changes only after its peer is forgotten.
    unsafe { pair.put(1, &payload) };
    pair.run_until(|pair| pair.landed()[8] == 1);
    pair.ends[0].forget(1);
    payload.fill(2);
    pair.run_until(|pair| !pair.ends[1].is_hearing(0));
    assert!(pair.landed()[0] == 0 && !pair.landed().contains(&2));
    assert!(matches!(pair.events.each_ref().map(Vec::as_slice), [[Event::Sent(1)], [Event::Broken(0, _)]]));
}
