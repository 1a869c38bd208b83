// SPDX-License-Identifier: Apache-2.0
//! Puts over TCP, from rank 0 to rank 1.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use quoit_transport::Region;
use quoit_transport::control::{Mesh, StreamEvent};
use quoit_transport::data::{Event, Payload, Put, Segment, Signal, StreamMux, Transport};
use quoit_transport::tcp::{Options, Tcp};

use crate::job::*;

/// More than the sockets hold.
const BYTES: u32 = 48 << 20;

/// One thread drives both ends. The signal is the landing's first word, and payload follows it.
struct Pair {
    ends: [Tcp; 2],
    events: [Vec<Event>; 2],
    landing: Region,
}

/// The meshes must outlive the channels.
fn channels() -> (Vec<Mesh>, [Arc<StreamMux>; 2]) {
    let meshes = join(2);
    let channels = [0, 1].map(|rank| StreamMux::new(&meshes[rank], Vec::new()));
    (meshes, channels)
}

impl Pair {
    fn new(channels: &[Arc<StreamMux>; 2], number: u8) -> Pair {
        let landing = Region::new(8 + BYTES as usize).unwrap();
        let mut ends =
            channels.each_ref().map(|channels| Tcp::new(channels.channel(number).unwrap(), Options::default()));
        // SAFETY: the region outlives the transports, and is read only between their steps.
        ends[1].register(0, unsafe { Segment::new(landing.address(), 8 + u64::from(BYTES)) }).unwrap();
        Pair { ends, events: Default::default(), landing }
    }

    /// # Safety
    /// As for `Transport::put`.
    unsafe fn put(&mut self, id: u64, bytes: &[u8]) {
        let payload = Payload::Bytes { address: bytes.as_ptr() as u64, bytes: bytes.len() as u32 };
        // SAFETY: passed on to the caller.
        unsafe { self.ends[0].put(Put::new(id, 1, payload, (0, 8), Some(Signal::new(0, id)))) };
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
    let (_meshes, channels) = channels();
    let (large, small, mut pair) = (vec![1; BYTES as usize], [2; 5], Pair::new(&channels, 0));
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
    let (_meshes, channels) = channels();
    let (mut payload, mut pair) = (vec![1; BYTES as usize], Pair::new(&channels, 0));
    // SAFETY: it changes only after its peer is forgotten.
    unsafe { pair.put(1, &payload) };
    pair.run_until(|pair| pair.landed()[8] == 1);
    pair.ends[0].forget(1);
    payload.fill(2);
    pair.run_until(|pair| !pair.ends[1].is_hearing(0));
    assert!(pair.landed()[0] == 0 && !pair.landed().contains(&2));
    assert!(matches!(pair.events.each_ref().map(Vec::as_slice), [[Event::Sent(1)], [Event::Broken { peer: 0, .. }]]));
}

#[test]
fn a_reset_is_told_from_a_close() {
    let (_meshes, channels) = channels();
    let (dialer, mut receiver) =
        (channels[0].channel(0).unwrap(), Tcp::new(channels[1].channel(0).unwrap(), Options::default()));
    let (began, mut events) = (Instant::now(), Vec::new());
    dialer.open(1);
    while events.is_empty() {
        assert!(began.elapsed() < LONG);
        if let Some(StreamEvent::Opened { stream, .. }) = dialer.next() {
            // Dropping it then sends a reset.
            rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).unwrap();
        }
        receiver.progress(&mut events);
    }
    assert!(matches!(&events[..], [Event::Severed { peer: 0, reason }] if reason.contains("reset")), "{events:?}");
    assert!(!receiver.is_hearing(0));
}

/// For longer than a stream may be stuck, while the receiver's rank answers pings.
#[test]
fn a_receiver_that_does_not_read_is_no_fault() {
    let (_meshes, channels) = channels();
    let (large, mut pair) = (vec![1; BYTES as usize], Pair::new(&channels, 0));
    // SAFETY: it outlives the pair.
    unsafe { pair.put(1, &large) };
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(8) {
        pair.ends[0].progress(&mut pair.events[0]);
        thread::sleep(SHORT / 10);
    }
    pair.run_until(|pair| pair.landed()[0] == 1);
    assert_eq!(pair.events, [vec![Event::Sent(1)], vec![]]);
}

#[test]
fn a_channel_does_not_wait_behind_another() {
    let (_meshes, channels) = channels();
    let (large, small) = (vec![1; BYTES as usize], [2; 5]);
    let (mut stalled, mut quick) = (Pair::new(&channels, 0), Pair::new(&channels, 1));
    // SAFETY: both outlive the pairs.
    unsafe {
        stalled.put(1, &large);
        quick.put(2, &small);
    }
    stalled.run_until(|pair| pair.landed()[8] == 1);
    quick.run_until(|pair| pair.landed()[0] == 2);
    assert_eq!((stalled.landed()[0], &quick.landed()[8..14]), (0, &[2, 2, 2, 2, 2, 0][..]));
    stalled.run_until(|pair| pair.landed()[0] == 1);
}
