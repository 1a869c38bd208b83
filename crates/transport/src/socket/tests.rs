// SPDX-License-Identifier: Apache-2.0
//! What a shared connection carries, as a peer that speaks the packets by hand sees it.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use super::endpoint::{Endpoint, Listen, Medium};
use super::event::{Action, Event, Link};
use super::heartbeat::{HeartbeatTimeout, Liveness};
use crate::base::{MAX_MESSAGE, Secret, WIRE_VERSION};
use crate::wire::{Decoder, Frame, Handshake, Identity, Message, Packet, Purpose, Step, encode};

const TIMEOUT: Duration = Duration::from_secs(60);
const ME: Identity = Identity { rank: 1, version: WIRE_VERSION, purpose: Purpose::Control };

/// Rank 0 of a mesh with a secret of its own, which listens on 127.0.0.`host`.
fn endpoint(host: u8, heartbeat: Duration) -> Endpoint {
    let listen = Listen::Shared { addresses: vec![Ipv4Addr::new(127, 0, 0, host).into()], anywhere: false };
    let medium = Medium::Sockets { heartbeat: HeartbeatTimeout::new(heartbeat) };
    Endpoint::open(0, 2, Secret::random().unwrap().into(), listen, medium).unwrap()
}

fn next_event(endpoint: &Endpoint) -> Event {
    let began = Instant::now();
    loop {
        if let Some(event) = endpoint.take_events().into_iter().find(|it| !matches!(it, Event::Paused(_) | Event::Tick))
        {
            return event;
        }
        assert!(began.elapsed() < TIMEOUT);
        thread::sleep(Duration::from_millis(1));
    }
}

fn next_link(endpoint: &Endpoint) -> (Link, Option<Liveness>) {
    let Event::Linked { link, peer: 1, liveness, .. } = next_event(endpoint) else { panic!("no link") };
    (link, liveness)
}

fn hello(secret: Secret, to: &Endpoint) -> (Handshake, Vec<u8>) {
    Handshake::dial(secret, ME, to.contact.endpoint as usize, [1; 16])
}

struct Peer {
    stream: TcpStream,
    decoder: Decoder,
    packets: VecDeque<Packet>,
}

impl Peer {
    /// Opens a connection, and with it link 0 to `to`.
    fn connect(to: &Endpoint) -> Peer {
        let mut stream = TcpStream::connect(to.contact.listen.candidates(None)[0]).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        let (mut handshake, mut message) = hello(to.secret(), to);
        loop {
            stream.write_all(&message).unwrap();
            let mut reply = vec![0; handshake.wanted()];
            stream.read_exact(&mut reply).unwrap();
            match handshake.receive(&reply, &|_| None) {
                Step::Continue(next) => message = next,
                Step::Done(_) => return Peer { stream, decoder: Decoder::default(), packets: VecDeque::new() },
                Step::Refuse(_) => panic!("refused"),
            }
        }
    }

    /// Opens a further link, and returns whether it is admitted.
    fn open(&mut self, link: u64, secret: Secret, to: &Endpoint) -> bool {
        let (mut handshake, mut bytes) = hello(secret, to);
        loop {
            self.send(Packet::Handshake { link, bytes });
            let Packet::Handshake { bytes: reply, .. } = self.answer() else { return false };
            match handshake.receive(&reply, &|_| None) {
                Step::Continue(next) => bytes = next,
                step => return matches!(step, Step::Done(_)),
            }
        }
    }

    fn send(&mut self, packet: Packet) {
        let mut bytes = Vec::new();
        encode(&packet, &mut bytes);
        self.stream.write_all(&bytes).unwrap();
    }

    fn next(&mut self) -> Packet {
        while self.packets.is_empty() {
            let mut buffer = [0; 4096];
            let count = self.stream.read(&mut buffer).unwrap();
            assert!(count > 0, "the connection has closed");
            self.decoder.feed(&buffer[..count], |packet| self.packets.push_back(packet)).unwrap();
        }
        self.packets.pop_front().unwrap()
    }

    /// The next packet that is about a link.
    fn answer(&mut self) -> Packet {
        loop {
            match self.next() {
                Packet::Beat { .. } | Packet::Introduction { .. } => {}
                packet => return packet,
            }
        }
    }
}

#[test]
fn a_mesh_takes_nothing_from_a_peer_that_has_proved_only_another_secret() {
    let [known, other] = [(); 2].map(|()| endpoint(1, Duration::MAX));
    let mut peer = Peer::connect(&known);
    next_link(&known);
    assert!(!peer.open(2, known.secret(), &other));
    peer.send(Packet::Frame { link: 2, frame: Frame::Open });

    // A recorded hello gets a challenge, but neither a frame nor a wrong proof gets further.
    for (link, next) in
        [(4, Packet::Frame { link: 4, frame: Frame::Open }), (6, Packet::Handshake { link: 6, bytes: vec![0; 32] })]
    {
        peer.send(Packet::Handshake { link, bytes: hello(other.secret(), &other).1 });
        assert!(matches!(peer.answer(), Packet::Handshake { .. }));
        peer.send(next);
        assert_eq!(peer.answer(), Packet::Close { link });
    }
    assert!(other.take_events().is_empty() && known.take_events().is_empty());
    assert!(peer.open(8, other.secret(), &other));
    next_link(&other);
}

#[test]
fn a_mesh_cannot_be_reached_through_the_interfaces_of_another() {
    let [here, elsewhere] = [1, 2].map(|host| endpoint(host, Duration::MAX));
    assert!(!Peer::connect(&here).open(2, elsewhere.secret(), &elsewhere));
    assert!(Peer::connect(&elsewhere).open(2, elsewhere.secret(), &elsewhere));
}

#[test]
fn a_connection_has_one_beat_a_tick_for_each_timeout() {
    let timeouts = [161, 321].map(Duration::from_millis);
    let meshes = Vec::from_iter((0..20).map(|index| endpoint(1, timeouts[index % 2])));
    let mut peer = Peer::connect(&meshes[0]);
    assert!((1..20).all(|index| peer.open(2 * index as u64, meshes[index].secret(), &meshes[index])));
    let _links = Vec::from_iter(meshes.iter().map(next_link));
    let mut stamps = [Vec::new(), Vec::new()];
    while stamps.iter().any(|stamps| stamps.len() < 12) {
        if let Packet::Beat { timeout, beat } = peer.next() {
            stamps[usize::from(timeout == timeouts[1])].push(Duration::from_micros(beat.stamp));
        }
    }
    for (stamps, timeout) in stamps.iter().zip(timeouts) {
        assert!(stamps.windows(2).all(|pair| pair[1] - pair[0] >= timeout / 33), "{stamps:?}");
    }
}

#[test]
fn a_backlog_holds_up_no_other_link_and_ends_with_its_own() {
    let [busy, quiet] = [(); 2].map(|()| endpoint(1, Duration::MAX));
    let mut peer = Peer::connect(&busy);
    assert!(peer.open(2, quiet.secret(), &quiet));
    let [busy_link, quiet_link] = [&busy, &quiet].map(|endpoint| next_link(endpoint).0);
    // Far more than the kernels hold.
    let large = Frame::Message(Message::User { channel: 0, bytes: vec![0; MAX_MESSAGE] });
    busy.perform((0..1000).map(|_| Action::Send(busy_link, large.clone())), |_| None);
    quiet.perform([Action::Send(quiet_link, Frame::Open)], |_| None);
    while peer.answer() != (Packet::Frame { link: 2, frame: Frame::Open }) {}
    assert!(busy.unsent() > 0 && quiet.unsent() == 0);

    drop(busy);
    while peer.answer() != (Packet::Close { link: 0 }) {}
    quiet.perform([Action::Send(quiet_link, Frame::Noted)], |_| None);
    assert_eq!(peer.answer(), Packet::Frame { link: 2, frame: Frame::Noted });
}

#[test]
fn a_link_dials_for_itself_if_the_shared_connection_stalls_or_refuses_it() {
    for (host, refuses) in [(3, false), (5, true)] {
        let [first, dialer] = [(); 2].map(|()| endpoint(host, Duration::from_secs(4)));
        let listen = Listen::Shared { addresses: vec![Ipv4Addr::new(127, 0, 0, host + 1).into()], anywhere: false };
        let target = Endpoint::open(1, 2, dialer.secret().into(), listen, dialer.medium).unwrap();
        // This peer passes itself off as the target's process.
        let mut peer = Peer::connect(&first);
        peer.send(Packet::Introduction { listener: target.contact.listener, process: None });
        assert!(peer.open(2, first.secret(), &first));

        dialer.perform([Action::Dial(1)], |_| Some(target.contact.clone()));
        assert!(matches!(peer.answer(), Packet::Handshake { link: 1, .. }));
        if refuses {
            peer.send(Packet::Close { link: 1 });
        }
        let (link, _) = next_link(&dialer);
        assert!(matches!(next_event(&target), Event::Linked { peer: 0, .. }));
        dialer.perform([Action::Send(link, Frame::Open)], |_| None);
        assert!(matches!(next_event(&target), Event::Frame { frame: Frame::Open, .. }));
    }
}
