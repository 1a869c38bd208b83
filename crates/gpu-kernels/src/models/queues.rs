// SPDX-License-Identifier: Apache-2.0
//! The ring's queues, driven one way only, so that nothing but the credits holds the sender back.

use super::rank::{read, write};
use super::search::TWO_PREEMPTIONS;
use crate::abi::FIFO_SLOTS;
use crate::call::Block;
use crate::channel::{Hop, LinePipe, Pipe, SimplePipe};
use crate::sync::Aborted;

/// Passes more words from rank 0 to rank 1 than there are slots.
fn stream(block: &Block, mut pipe: impl Pipe) -> Result<(), Aborted> {
    let (sends, buffer) = (block.launch.rank == 0, block.launch.input);
    for step in 1..=FIFO_SLOTS + 2 {
        let word = step << 32 | step;
        write(buffer, if sends { word } else { 0 });
        let (input, output) = (sends.then_some(buffer), (!sends).then_some(buffer));
        // SAFETY: model memory checks every access.
        unsafe { pipe.hop(Hop { receives: !sends, earlier: (!sends).into(), input, sends, output, bytes: 8 }) }?;
        assert_eq!(read(buffer), word);
    }
    Ok(())
}

#[test]
fn a_slot_is_not_refilled_while_it_is_read() {
    TWO_PREEMPTIONS.ranks(|mut rank| rank.run(|block| stream(block, SimplePipe::new(block))));
}

#[test]
fn a_slot_of_lines_is_not_refilled_while_it_is_read() {
    TWO_PREEMPTIONS.ranks(|mut rank| rank.run(|block| stream(block, LinePipe::new(block))));
}
