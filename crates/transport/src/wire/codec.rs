// SPDX-License-Identifier: Apache-2.0
//! Packets as bytes: a 32-bit length, and then postcard.

use super::packet::Packet;
use crate::base::MAX_MESSAGE;

const MAX_FRAME: usize = MAX_MESSAGE + 1024;

/// Appends `packet` to `bytes`.
pub(crate) fn encode(packet: &Packet, bytes: &mut impl Extend<u8>) {
    let body = postcard::to_stdvec(packet).expect("every packet can be serialized");
    bytes.extend((body.len() as u32).to_le_bytes());
    bytes.extend(body);
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum BadFrame {
    #[error("it sent a frame of {0} bytes; the limit is {MAX_FRAME}")]
    TooLong(usize),
    #[error("it sent a malformed frame")]
    Malformed,
}

/// Cuts a stream into packets. It keeps no more than the beginning of one.
#[derive(Default)]
pub(crate) struct Decoder {
    partial: Vec<u8>,
}

impl Decoder {
    /// Hands over each packet that `bytes` completes. After an error the stream is of no more use.
    pub(crate) fn feed(&mut self, bytes: &[u8], mut found: impl FnMut(Packet)) -> Result<(), BadFrame> {
        self.partial.extend_from_slice(bytes);
        let mut rest = &self.partial[..];
        while let Some((length, after)) = rest.split_first_chunk() {
            let length = u32::from_le_bytes(*length) as usize;
            if length > MAX_FRAME {
                return Err(BadFrame::TooLong(length));
            }
            let Some((body, after)) = after.split_at_checked(length) else { break };
            match postcard::take_from_bytes::<Packet>(body) {
                Ok((Packet::Frame { frame, .. }, _)) if !frame.is_valid() => return Err(BadFrame::Malformed),
                Ok((packet, [])) => found(packet),
                _ => return Err(BadFrame::Malformed),
            }
            rest = after;
        }
        self.partial = rest.to_vec();
        Ok(())
    }
}
