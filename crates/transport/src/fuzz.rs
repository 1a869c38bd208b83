// SPDX-License-Identifier: Apache-2.0
//! What must hold for any bytes. `cargo fuzz` and the tests both call these, which panic if it does not.

use crate::base::{Secret, WIRE_VERSION};
use crate::membership::Gather;
use crate::wire::{ADMITTED, Decoder, Frame, Handshake, Identity, Message, Packet, Purpose, Step, StreamId, encode};

/// A stream gives the same frames however it is cut, and each of them can be sent on and used.
pub fn frames(data: &[u8]) {
    let Some((&stride, stream)) = data.split_first() else { return };
    let decode = |stream: &[u8], stride: usize| {
        let (mut decoder, mut frames) = (Decoder::default(), Vec::new());
        let end = stream.chunks(stride).try_for_each(|bytes| decoder.feed(bytes, |frame| frames.push(frame)));
        (frames, end)
    };
    let whole = decode(stream, usize::MAX);
    assert_eq!(whole, decode(stream, 1 + stride as usize));
    let mut gather = Gather::new(1, 5, Some(b"part"));
    for packet in whole.0 {
        let mut bytes = Vec::new();
        encode(&packet, &mut bytes);
        assert_eq!(decode(&bytes, usize::MAX), (vec![packet.clone()], Ok(())));
        match packet {
            Packet::Frame { frame: Frame::Message(Message::Contacts(piece)), .. } => _ = gather.handle(piece),
            Packet::Frame { frame: Frame::Quit(error), .. } => _ = error.to_string(),
            _ => {}
        }
    }
    assert!(gather.parts().iter().all(|parts| parts.len() == 5 && parts[1] == b"part"));
}

/// Runs a handshake in which `data` is XORed onto the bytes that cross. It must end well for the dialer
/// if and only if that changes nothing, and for the acceptor only if all that it saw was untouched.
pub fn handshake(data: &[u8]) {
    let Some((&stride, noise)) = data.split_first() else { return };
    let secret = Secret::derive(&[b"fuzz"]);
    let identity =
        |rank| Identity { rank, version: WIRE_VERSION, purpose: Purpose::Stream(StreamId { channel: 7, index: 0 }) };
    let (dialer, mut message) = Handshake::dial(secret, identity(3), 5, [1; 16]);
    let mut ends = [Handshake::accept(WIRE_VERSION, [2; 16]), dialer];
    let keys = |to| (to == 5).then_some(secret.into());
    let mut noise = noise.iter();
    for turn in 0..4 {
        let sent = message.clone();
        message.iter_mut().zip(&mut noise).for_each(|(byte, noise)| *byte ^= noise);
        let mut steps = message.chunks(1 + stride as usize).map(|bytes| ends[turn % 2].receive(bytes, &keys));
        let step = steps.find(|step| *step != Step::Continue(Vec::new())).expect("a whole message has an effect");
        assert_eq!(matches!(step, Step::Refuse(_)), message != sent);
        message = match step {
            Step::Continue(reply) => reply,
            Step::Done(peer) => {
                assert!([(2, identity(3)), (3, identity(5))].contains(&(turn, peer)));
                ADMITTED.into()
            }
            Step::Refuse(_) => return,
        };
    }
}
