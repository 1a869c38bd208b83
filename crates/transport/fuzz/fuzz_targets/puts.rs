// SPDX-License-Identifier: Apache-2.0
//! The data plane's decoder: it writes only within its segment, and the same however the stream is cut.

#![no_main]

use quoit_transport::Segment;
use quoit_transport::tcp::Decoder;

const WORDS: usize = 64;
const MARGIN: usize = 8;

fn land(stream: &[u8], stride: usize) -> (bool, [u64; WORDS]) {
    let mut memory = [0; WORDS];
    let offsets = 8 * MARGIN as u64..8 * (WORDS - MARGIN) as u64;
    // SAFETY: the memory is aligned, outlives the decoder, and is read only after its last use.
    let segment = unsafe { Segment::new(memory.as_mut_ptr() as u64, 8 * WORDS as u64) };
    let (segments, mut decoder) = ([(0, segment.writable_within(offsets))].into(), Decoder::default());
    (stream.chunks(stride).all(|bytes| decoder.feed(&segments, bytes).is_ok()), memory)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&stride, stream)) = data.split_first() else { return };
    let (accepted, memory) = land(stream, usize::MAX);
    assert!(memory[..MARGIN] == [0; MARGIN] && memory[WORDS - MARGIN..] == [0; MARGIN]);
    assert_eq!((accepted, memory), land(stream, 1 + stride as usize));
});
