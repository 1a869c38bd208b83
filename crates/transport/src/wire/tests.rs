// SPDX-License-Identifier: Apache-2.0
//! Frames and handshakes, good and bad.

use std::net::Ipv6Addr;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::codec::{BadFrame, Decoder, encode};
use super::contact::{Contact, ListenAddress, MAX_ADDRESSES};
use super::frame::{CheckIn, Chunk, Frame, Item, Message, Piece, Provenance};
use super::handshake::{ADMITTED, Handshake, Identity, Purpose, ROOT, Step};
use super::keyring::{Keyring, Label, Refusal};
use super::packet::Packet;
use super::recovery::{Decision, Round, Vote};
use crate::base::{Error, MAX_MESSAGE, MAX_RANKS, Process, Secret, WIRE_VERSION};
use crate::bootstrap::{AddressId, Id};
use crate::fuzz;
use crate::samples;

fn decode(bytes: &[u8]) -> Result<Vec<Frame>, BadFrame> {
    let mut frames = Vec::new();
    Decoder::default()
        .feed(bytes, |packet| match packet {
            Packet::Frame { link: u64::MAX, frame } => frames.push(frame),
            other => panic!("{other:?} was not sent"),
        })
        .map(|()| frames)
}

fn encoded(frames: &[Frame]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for frame in frames {
        encode(&Packet::Frame { link: u64::MAX, frame: frame.clone() }, &mut bytes);
    }
    bytes
}

fn address(addresses: usize) -> ListenAddress {
    ListenAddress { port: u16::MAX, addresses: vec![Ipv6Addr::LOCALHOST.into(); addresses] }
}

fn contact(addresses: usize) -> Contact {
    Contact { listen: address(addresses), listener: u64::MAX, endpoint: u32::MAX }
}

fn check_in(size: usize) -> Frame {
    let terms = vec![("name".into(), "value".into())];
    Frame::CheckIn(
        CheckIn {
            size,
            terms,
            contact: contact(1),
            hosts_root: true,
            remote_root: None,
            provenance: Provenance::default(),
        }
        .into(),
    )
}

fn welcome(contacts: Vec<Contact>) -> Frame {
    Frame::Welcome { contacts, has_one_id: false, own_address: None }
}

fn parts(count: usize, bytes: &[u8]) -> Piece {
    Piece::Parts { barrier: false, chunk: Chunk { count, bytes: bytes.into() } }
}

#[test]
fn stored_frames_keep_their_meaning() {
    assert_eq!(WIRE_VERSION, 3, "a new version needs samples of its own");
    samples::check_message::<Frame>("control frame");
    samples::check_message::<(Contact, Option<Process>)>("directory entry");
    samples::check_message::<Packet>("control packet");
    let mut bytes = Vec::new();
    encode(&Packet::Frame { link: 2, frame: Frame::CheckedIn { host: Some(3) } }, &mut bytes);
    assert_eq!(bytes, [5, 0, 0, 0, 0, 2, 4, 1, 3]);
}

#[test]
fn a_stored_id_keeps_its_meaning() {
    samples::check("unique id", |bytes| {
        let contents = Id::from_bytes(bytes).unwrap().contents().unwrap();
        assert!(contents.secret == SECRET.0 && bytes.starts_with(&postcard::to_stdvec(&contents).unwrap()));
        format!("{:?}", contents.root)
    });
    samples::check("unique id at an address", |bytes| {
        let id = AddressId::from_bytes(bytes).unwrap();
        assert!(id.secret() == Secret::derive(&[&[7; 16]]) && id.is_handed());
        format!("{:?}", id.address())
    });
}

#[test]
fn the_largest_frames_fit() {
    let missing = (0..MAX_RANKS).collect();
    let decision = Decision { out: (0..MAX_RANKS).collect(), least: Some(u64::MAX) };
    let called = Vote::Called { rank: MAX_RANKS, value: u64::MAX, accepted: Some((MAX_RANKS, decision)) };
    let frames = [
        Frame::Finished(Err(Error::TimedOut { timeout: Duration::MAX, missing, detail: String::new() }.into())),
        welcome(vec![contact(MAX_ADDRESSES); 14]),
        Frame::Message(Message::Vote(Round { instance: u64::MAX, out: MAX_RANKS }, called)),
        Frame::Message(Message::Piece { channel: 255, call: u64::MAX, piece: parts(1, &[0; MAX_MESSAGE + 3]) }),
        Frame::News(Item::Claimed { rank: MAX_RANKS, number: u64::MAX, members: (0..MAX_RANKS).collect() }),
        Frame::News(Item::Announced { rank: MAX_RANKS, number: u64::MAX, bytes: [0; MAX_MESSAGE].into() }),
    ];
    assert!(decode(&encoded(&frames)).unwrap() == frames);
}

#[test]
fn a_frame_past_a_limit_is_refused() {
    assert_eq!(decode(&[0xff; 4]), Err(BadFrame::TooLong(u32::MAX as usize)));
    for frame in [
        check_in(0),
        check_in(MAX_RANKS + 1),
        welcome(vec![contact(0)]),
        welcome(vec![contact(MAX_ADDRESSES + 1)]),
        Frame::Message(Message::User { channel: 0, bytes: vec![0; MAX_MESSAGE + 1] }),
        Frame::Message(Message::Contacts(parts(usize::MAX, &[0]))),
    ] {
        assert_eq!(decode(&encoded(&[frame])), Err(BadFrame::Malformed));
    }
    // Empty, of no known kind, with a byte to spare, and with a list far longer than the frame.
    for body in [&[][..], &[99], &[0, 0, 99], &[0, 0, 1, 0], &[0, 0, 5, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f]] {
        assert_eq!(decode(&[&[body.len() as u8, 0, 0, 0], body].concat()), Err(BadFrame::Malformed));
    }
}

const SECRET: Secret = Secret([7; 32]);

fn rank_5(to: usize) -> Option<Keyring> {
    (to == 5).then_some(SECRET.into())
}

fn dialer(version: u32, nonce: u8) -> (Handshake, Vec<u8>) {
    Handshake::dial(SECRET, Identity { rank: 3, version, purpose: Purpose::Control }, 5, [nonce; 16])
}

fn reply(handshake: &mut Handshake, message: &[u8]) -> Vec<u8> {
    assert_eq!(handshake.wanted(), message.len());
    let Step::Continue(reply) = handshake.receive(message, &rank_5) else { panic!("the handshake has ended") };
    reply
}

#[test]
fn the_handshake_has_a_fixed_layout_and_reports_versions() {
    let ((mut dialer, hello), mut acceptor) = (dialer(9, 1), Handshake::accept(8, [2; 16]));
    let challenge = reply(&mut acceptor, &hello);
    let proof = reply(&mut dialer, &challenge);
    let mut expected = [&b"\x89quoit\r\n\x09\0\0\0\0\0\0\0\x03\0\0\0\x05\0\0\0"[..], &[1; 16]].concat();
    expected.extend(SECRET.tag(&[b"hello", &expected]));
    expected.extend([&b"\x89quoit\r\n\x08\0\0\0"[..], &[2; 16]].concat());
    expected.extend(SECRET.tag(&[b"challenge", &expected]));
    expected.extend(SECRET.tag(&[b"proof", &expected]));
    assert_eq!([&hello[..], &challenge, &proof].concat(), expected);
    assert_eq!(
        acceptor.receive(&proof, &rank_5),
        Step::Done(Identity { rank: 3, version: 9, purpose: Purpose::Control })
    );
    assert_eq!(
        dialer.receive(&ADMITTED, &rank_5),
        Step::Done(Identity { rank: 5, version: 8, purpose: Purpose::Control })
    );
}

#[test]
fn another_secret_or_rank_gets_no_tag() {
    for (secret, rank) in [(Secret([8; 32]), 5), (SECRET, 6), (SECRET, ROOT)] {
        let keys = |to| (to == rank).then_some(secret.into());
        assert_eq!(Handshake::accept(1, [2; 16]).receive(&dialer(1, 1).1, &keys), Step::Refuse(vec![0]));
    }
}

#[test]
fn a_hello_for_this_job_with_another_secret_is_told_so_unless_secrets_name_both_jobs() {
    let label = |job, secret_names_job| Label { job: Secret([job; 32]), secret_names_job };
    for (ours, theirs, expected) in [
        (label(1, false), label(1, false), Refusal::OtherSecret),
        (label(1, true), label(1, false), Refusal::OtherSecret),
        (label(1, false), label(1, true), Refusal::OtherSecret),
        (label(1, true), label(1, true), Refusal::OtherJob),
        (label(1, false), label(2, false), Refusal::OtherJob),
    ] {
        let me = Identity { rank: 3, version: 1, purpose: Purpose::Control };
        let (mut dialer, hello) = Handshake::dial(Secret([8; 32]), me, ROOT, theirs.mark([1; 16]));
        let mut acceptor = Handshake::accept(1, [2; 16]);
        let keys = |to| (to == ROOT).then_some(Keyring { label: Some(ours), ..SECRET.into() });
        let Step::Refuse(reply) = acceptor.receive(&hello, &keys) else { panic!("it was admitted") };
        assert_eq!(dialer.receive(&reply, &rank_5), Step::Refuse(Vec::new()));
        assert_eq!(
            (dialer.refusal(), acceptor.locked_out),
            (Some(expected), (expected == Refusal::OtherSecret).then_some(3))
        );
    }
}

#[test]
fn replays_and_reflections_are_refused() {
    let acceptor = |nonce| Handshake::accept(1, [nonce; 16]);
    let (mut first, hello) = dialer(1, 1);
    let challenge = reply(&mut acceptor(2), &hello);
    let proof = reply(&mut first, &challenge);
    let refused = Step::Refuse(Vec::new());

    let mut later = acceptor(3);
    reply(&mut later, &hello);
    assert_eq!(later.receive(&proof, &rank_5), refused);
    assert_eq!(dialer(1, 4).0.receive(&challenge, &rank_5), refused);

    let mut mirrored = acceptor(2);
    reply(&mut mirrored, &hello);
    assert_eq!(mirrored.receive(&challenge[challenge.len() - 32..], &rank_5), refused);
    assert_eq!(dialer(1, 1).0.receive(&hello[..challenge.len()], &rank_5), refused);
}

#[test]
fn every_bit_of_a_handshake_counts() {
    fuzz::handshake(&[0]);
    for bit in 0..165 * 8 {
        fuzz::handshake(&[&[bit as u8][..], &vec![0; bit / 8], &[1 << (bit % 8)]].concat());
    }
}

#[test]
fn a_tag_signs_where_parts_end_and_the_secret_is_not_shown() {
    assert!(SECRET.verify(&[b"ab", b"c"], &SECRET.tag(&[b"ab", b"c"])));
    assert!(!SECRET.verify(&[b"a", b"bc"], &SECRET.tag(&[b"ab", b"c"])));
    assert!(!SECRET.verify(&[], &SECRET.tag(&[])[..16]));
    assert!(!format!("{SECRET:?} {:?}", Id::pack(SECRET, address(1))).contains('7'));
}

#[test]
fn an_id_keeps_as_many_addresses_as_fit() {
    let id = Id::from_bytes(&Id::pack(SECRET, address(MAX_ADDRESSES)).to_bytes()).unwrap();
    assert_eq!(id.contents().unwrap().root, address(4));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn damaged_streams_and_ids_do_no_harm(damage in vec((any::<usize>(), any::<u8>()), 0..4)) {
        let contacts = |count| Frame::Message(Message::Contacts(parts(count, &[1, 9].repeat(count))));
        let mut stream = encoded(&[contacts(1), contacts(2), contacts(1), check_in(4), Frame::Quit(Error::Aborted.into())]);
        stream.insert(0, 3);
        let mut id = Id::pack(SECRET, address(2)).to_bytes();
        for (place, byte) in damage {
            let length = stream.len();
            (stream[place % length], id[place % 128]) = (byte, byte);
        }
        fuzz::frames(&stream);
        prop_assert!(Id::from_bytes(&id).iter().all(|id| id.contents().unwrap().root.is_valid()));
    }
}
