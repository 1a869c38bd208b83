// SPDX-License-Identifier: Apache-2.0
//! Large puts over several TCP connections, to rank 0.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use quoit_transport::Region;
use quoit_transport::control::{Mesh, StreamEvent};
use quoit_transport::data::{Event, Payload, Put, Segment, Signal, StreamChannel, StreamMux, Transport};
use quoit_transport::tcp::{Options, Tcp};

use crate::allocations::allocations_in;
use crate::job::*;

const MIB: usize = 1 << 20;

fn channel(mesh: &Mesh) -> StreamChannel {
    StreamMux::new(mesh, Vec::new()).channel(0).unwrap()
}

fn until(mut step: impl FnMut() -> bool) {
    let began = Instant::now();
    while !step() {
        assert!(began.elapsed() < LONG);
    }
}

struct Sender {
    tcp: Tcp,
    /// Dropped after `tcp`, and never changed.
    source: Vec<u8>,
    puts: u64,
    events: Vec<Event>,
}

impl Sender {
    fn new(mesh: &Mesh, stripes: u8, bytes: usize) -> Sender {
        let source = (0..bytes).map(|index| (index % 251) as u8 + 1).collect();
        Sender { tcp: Tcp::new(channel(mesh), Options { stripes, helpers: 2 }), source, puts: 0, events: Vec::new() }
    }

    /// To the same place in the segment with that `key`, after its first word. That is signalled with the number of the put.
    fn put(&mut self, key: u64, start: usize, bytes: usize) {
        self.puts += 1;
        let payload = Payload::Bytes { address: self.source[start..][..bytes].as_ptr() as u64, bytes: bytes as u32 };
        // SAFETY: see `source`.
        unsafe {
            self.tcp.put(Put::new(self.puts, 0, payload, (key, 8 + start as u64), Some(Signal::new(0, self.puts))))
        };
    }

    /// Tells whether all puts have been sent.
    fn progress(&mut self) -> bool {
        self.tcp.progress(&mut self.events);
        assert!(self.events.iter().zip(1..).all(|(event, id)| *event == Event::Sent(id)), "{:?}", self.events);
        self.events.len() as u64 == self.puts
    }
}

struct Receiver {
    tcp: Tcp,
    /// By key. Dropped after `tcp`, and read only between its steps.
    landings: Vec<Region>,
    bytes: usize,
    events: Vec<Event>,
}

impl Receiver {
    fn new(mesh: &Mesh, landings: usize, bytes: usize) -> Receiver {
        let mut tcp = Tcp::new(channel(mesh), Options { stripes: 0, helpers: 2 });
        let landings = Vec::from_iter((0..landings).map(|_| Region::new(8 + bytes).unwrap()));
        for (key, landing) in (0..).zip(&landings) {
            // SAFETY: see `landings`.
            tcp.register(key, unsafe { Segment::new(landing.address(), 8 + bytes as u64) }).unwrap();
        }
        Receiver { tcp, landings, bytes, events: Vec::new() }
    }

    /// Returns a segment's signal, and what follows that.
    fn progress(&mut self, key: usize) -> (usize, &[u8]) {
        self.tcp.progress(&mut self.events);
        // SAFETY: see `landings`.
        let all = unsafe { std::slice::from_raw_parts(self.landings[key].address() as *const u8, 8 + self.bytes) };
        (usize::from_ne_bytes(all[..8].try_into().unwrap()), &all[8..])
    }
}

/// Takes the place of a transport, in order to see the streams.
struct Tap {
    channel: StreamChannel,
    /// By index, each with the bytes that it has brought.
    streams: BTreeMap<u8, (TcpStream, usize)>,
}

impl Tap {
    /// Has `sender` put 4 MiB, and waits until it has heard of all its three stripes.
    fn open(mesh: &Mesh, sender: &mut Sender) -> Tap {
        let mut tap = Tap { channel: channel(mesh), streams: BTreeMap::new() };
        until(|| {
            if sender.progress() {
                sender.put(0, 0, 4 * MIB);
            }
            tap.read(|_| true);
            tap.streams.get(&3).is_some_and(|(_, bytes)| *bytes > 0)
        });
        tap
    }

    fn read(&mut self, is_read: impl Fn(u8) -> bool) {
        while let Some(StreamEvent::Accepted { index, stream, .. }) = self.channel.next() {
            self.streams.insert(index, (stream, 0));
        }
        let mut buffer = vec![0; MIB];
        for (_, (stream, bytes)) in self.streams.iter_mut().filter(|(index, _)| is_read(**index)) {
            *bytes += stream.read(&mut buffer).unwrap_or(0);
        }
    }
}

#[test]
fn a_signal_follows_all_earlier_payloads_and_what_was_sent_lands_after_its_sender_has_gone() {
    let sizes = [5, 32 << 10, 700_001, 0, 64 << 10, 31 << 10, 3 * MIB + 1, 256 << 10];
    let sizes = Vec::from_iter(sizes.into_iter().cycle().take(96));
    let starts = Vec::from_iter((0..=sizes.len()).map(|put| sizes[..put].iter().sum::<usize>()));
    let meshes = join(2);
    let mut sender = Sender::new(&meshes[1], 3, starts[sizes.len()]);
    let (mut receiver, source) = (Receiver::new(&meshes[0], 1, starts[sizes.len()]), sender.source.clone());
    let mut checked = 0;
    let mut receive = |receiver: &mut Receiver| {
        let (signal, landed) = receiver.progress(0);
        assert!(landed[starts[checked]..starts[signal]] == source[starts[checked]..starts[signal]], "put {signal}");
        checked = signal;
        signal
    };
    for (put, &bytes) in sizes.iter().enumerate() {
        sender.put(0, starts[put], bytes);
        if put % 8 == 7 {
            until(|| sender.progress() || receive(&mut receiver) == usize::MAX);
        }
    }
    drop(sender);
    until(|| receive(&mut receiver) > 0 && !receiver.tcp.is_hearing(1));
    assert_eq!(receive(&mut receiver), sizes.len());
    assert!(matches!(receiver.events[..], [Event::Broken { peer: 1, .. }]), "{:?}", receiver.events);
}

/// Queues grow at first, and now and then a stream is handed to its watcher. So it asks for one run that is free of that.
#[test]
fn small_puts_allocate_nothing_at_either_end() {
    let meshes = join(2);
    let (mut sender, mut receiver) = (Sender::new(&meshes[1], 3, 1024), Receiver::new(&meshes[0], 1, 1024));
    let mut put_and_land = || {
        sender.put(0, 0, 1024);
        until(|| sender.progress() & (receiver.progress(0).0 == sender.puts as usize));
    };
    assert!(allocations_in(&mut put_and_land) > 0);
    assert!((0..50).any(|_| allocations_in(|| (0..20).for_each(|_| put_and_land())) == 0));
}

#[test]
fn large_puts_are_shared_evenly_among_the_stripes() {
    let meshes = join(2);
    let mut sender = Sender::new(&meshes[1], 3, 4 * MIB);
    let mut tap = Tap::open(&meshes[0], &mut sender);
    let before = tap.streams[&0].1;
    (0..24).for_each(|_| sender.put(0, 0, 4 * MIB));
    until(|| {
        tap.read(|_| true);
        sender.progress() && (1..=3).all(|index| tap.streams[&index].1 >= 32 * MIB)
    });
    assert!(tap.streams.len() == 4 && tap.streams[&0].1 - before <= 9 * MIB);
}

#[test]
fn no_put_counts_as_sent_while_an_earlier_one_is_held_up_in_a_stripe() {
    let meshes = join(2);
    // A third of it is more than the sockets hold.
    let mut sender = Sender::new(&meshes[1], 3, 144 * MIB);
    let mut tap = Tap::open(&meshes[0], &mut sender);
    sender.put(0, 0, 144 * MIB);
    sender.put(0, 0, 5);
    until(|| {
        tap.read(|index| index != 2);
        assert!(!sender.progress() && sender.events.len() as u64 <= sender.puts - 2);
        tap.streams[&1].1 >= 48 * MIB && tap.streams[&3].1 >= 48 * MIB
    });
    until(|| {
        tap.read(|_| true);
        sender.progress()
    });
}

#[test]
fn a_stripe_that_is_reset_breaks_the_connection() {
    let meshes = join(2);
    let mut sender = Sender::new(&meshes[1], 3, 4 * MIB);
    let mut tap = Tap::open(&meshes[0], &mut sender);
    tap.streams.remove(&2);
    (0..24).for_each(|_| sender.put(0, 0, 4 * MIB));
    until(|| {
        tap.read(|_| true);
        sender.tcp.progress(&mut sender.events);
        sender.events.iter().any(|event| matches!(event, Event::Broken { peer: 0, .. }))
    });
}

#[test]
fn a_rank_accepts_64_further_streams_and_the_dial_for_one_more_ends() {
    let meshes = join(2);
    let (_acceptor, dialer) = (channel(&meshes[0]), channel(&meshes[1]));
    for index in 1..=65 {
        dialer.open_at(0, index);
        until(|| match dialer.next() {
            Some(StreamEvent::Opened { .. }) if index <= 64 => true,
            // The watcher's words for a dial that goes on are others.
            Some(StreamEvent::Failed { reason, .. }) if index == 65 && reason.contains("cannot connect to it: ") => {
                true
            }
            Some(event) => panic!("{event:?}"),
            None => false,
        });
    }
}

#[test]
fn senders_that_are_refused_their_stripes_do_without() {
    let meshes = join(4);
    let mut receiver = Receiver::new(&meshes[0], 3, 4 * MIB);
    let mut senders = [1, 2, 3].map(|rank| Sender::new(&meshes[rank], 32, 4 * MIB));
    for _ in 0..10 {
        for (key, sender) in senders.iter_mut().enumerate() {
            sender.put(key as u64, 0, 4 * MIB);
            until(|| sender.progress() & (receiver.progress(key) == (sender.puts as usize, &sender.source[..])));
        }
        std::thread::sleep(SHORT);
    }
    assert_eq!(receiver.events, []);
}

/// Opens the stream with that `index`, in place of a transport.
fn open(dialer: &StreamChannel, index: u8) -> TcpStream {
    dialer.open_at(0, index);
    let mut event = None;
    until(|| {
        event = dialer.next();
        event.is_some()
    });
    let Some(StreamEvent::Opened { stream, .. }) = event else { panic!("{event:?}") };
    stream
}

/// A part that writes `value` to the segment with that `key`, after its first word.
fn part(key: u64, value: u64) -> Vec<u8> {
    [0, 8, key, 8, 0, 0, 0, 0, value].map(u64::to_le_bytes).concat()
}

#[test]
fn no_part_lands_once_a_sender_is_no_longer_heard() {
    let meshes = join(2);
    let (mut receiver, dialer) = (Receiver::new(&meshes[0], 1, 8), channel(&meshes[1]));
    let (main, mut stripe) = (open(&dialer, 0), open(&dialer, 1));
    stripe.write_all(&part(0, 1)).unwrap();
    until(|| receiver.progress(0).1[0] == 1);
    drop(main);
    until(|| receiver.progress(0).1[0] == 1 && !receiver.tcp.is_hearing(1));
    until(|| {
        assert_eq!(receiver.progress(0).1[0], 1);
        stripe.write_all(&part(0, 2)).is_err_and(|error| error.kind() != std::io::ErrorKind::WouldBlock)
    });
}

#[test]
fn a_bad_part_is_reported_though_its_fence_never_comes() {
    let meshes = join(2);
    let (mut receiver, dialer) = (Receiver::new(&meshes[0], 1, 8), channel(&meshes[1]));
    let (_main, mut stripe) = (open(&dialer, 0), open(&dialer, 1));
    stripe.write_all(&part(7, 1)).unwrap();
    until(|| receiver.progress(0).1[0] == 0 && !receiver.events.is_empty());
    let events = &receiver.events[..];
    assert!(matches!(events, [Event::Severed { peer: 1, reason }] if reason.contains("wrote outside")), "{events:?}");
}

#[test]
fn a_stripe_that_has_ended_makes_room_for_another() {
    let meshes = join(2);
    let (mut receiver, dialer) = (Receiver::new(&meshes[0], 1, 8), channel(&meshes[1]));
    let _main = open(&dialer, 0);
    for index in 1..=100 {
        open(&dialer, index).write_all(&part(0, index.into())).unwrap();
        until(|| receiver.progress(0).1[0] == index);
    }
    assert_eq!(receiver.events, []);
}
