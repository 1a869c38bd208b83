// SPDX-License-Identifier: Apache-2.0
//! Where a call's buffers are, for the check that all ranks give the same windows and offsets.
//!
//! A digest travels in the header, so the check needs no wait on the host, and covers graph replays.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::call::Extent;
use crate::base::call::{Call, Verb};
use crate::memory::Registry;

/// The input's and the output's. One that not all ranks use has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Placement([Option<Place>; 2]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Place {
    Elsewhere,
    /// For a buffer that each rank has at its own offset when the call is in place.
    InWindow(u32),
    AtOffset(u32, u64),
}

impl Placement {
    pub(crate) fn of(call: &Call, registry: &Registry) -> Placement {
        let place = |buffer: Extent, is_exact| match registry.window_around(buffer.address, buffer.bytes) {
            _ if buffer.bytes == 0 => None,
            Some((window, offset)) if is_exact => Some(Place::AtOffset(window.key, offset)),
            Some((window, _)) => Some(Place::InWindow(window.key)),
            None => Some(Place::Elsewhere),
        };
        Placement(match call.verb {
            Verb::AllReduce(_) | Verb::AllToAll => [place(call.input, true), place(call.output, true)],
            Verb::AllGather => [place(call.input, false), place(call.output, true)],
            Verb::ReduceScatter(_) => [place(call.input, true), place(call.output, false)],
            Verb::Broadcast { .. } | Verb::Scatter { .. } => [None, place(call.output, true)],
            Verb::Reduce { .. } | Verb::Gather { .. } => [place(call.input, true), None],
            Verb::AllGatherV | Verb::ReduceScatterV(_) | Verb::AllToAllV => [None; 2],
            Verb::Barrier | Verb::Send { .. } | Verb::Recv { .. } => [None; 2],
        })
    }

    /// It is 0 if no buffer is in a window. Otherwise it changes with any one number, unless by a multiple of a large prime.
    pub(crate) fn digest(self) -> u16 {
        const PRIME: u64 = 65_521;
        let numbers = self.0.map(|place| match place {
            Some(Place::AtOffset(key, offset)) => [key.into(), offset],
            Some(Place::InWindow(key)) => [key.into(), 0],
            _ => [0; 2],
        });
        let digest = numbers.as_flattened().iter().fold(0, |digest, number| (digest * 40_507 + number % PRIME) % PRIME);
        if numbers == [[0; 2]; 2] { 0 } else { digest as u16 + 1 }
    }
}

/// Such as `the input at byte 64 of window 1 and the output in no window`.
impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let describe = |(name, place): (&str, Option<Place>)| {
            Some(match place? {
                Place::Elsewhere => format!("the {name} in no window"),
                Place::InWindow(key) => format!("the {name} in window {key}"),
                Place::AtOffset(key, offset) => format!("the {name} at byte {offset} of window {key}"),
            })
        };
        let places: Vec<_> = ["input", "output"].into_iter().zip(self.0).filter_map(describe).collect();
        f.write_str(&places.join(" and "))
    }
}
