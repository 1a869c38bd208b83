// SPDX-License-Identifier: Apache-2.0
//! Counts and offsets for an uneven all-to-all.

use std::ops::Range;

use crate::base::call::{Call, Extent};
use crate::{DataType, Error, Result, Slice};

/// Which elements an [`all_to_all_v`](crate::Communicator::all_to_all_v) sends to each rank, and
/// where it puts those that it receives from each. Receives must not overlap.
///
/// ```
/// # use quoit::{Communicator, Config, Device, Routing};
/// let comms = Communicator::local(&[Device::cpu(); 2], &Config::default())?;
/// // Rank 0 keeps one element and sends two. Rank 1 sends all three.
/// let routings = [Routing::from_counts(&[1, 2], &[1, 3]), Routing::from_counts(&[3, 0], &[2, 0])];
/// let mut outputs = Vec::new();
/// for (comm, input) in comms.iter().zip([[1u8, 2, 3], [4, 5, 6]]) {
///     let mut output = comm.buffer(4)?;
///     comm.all_to_all_v(&comm.buffer_from(&input)?, &mut output, &routings[comm.rank()])?;
///     outputs.push(output);
/// }
/// assert_eq!(outputs[0].to_vec()?, [1, 4, 5, 6]);
/// assert_eq!(outputs[1].slice(..2)?.to_vec()?, [2, 3]);
/// # Ok::<(), quoit::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Routing<'a>(pub(crate) Table<'a>);

#[derive(Clone, Debug)]
pub(crate) enum Table<'a> {
    /// Sends, then receives.
    Host([Vec<Range<usize>>; 2]),
    /// With the place of each part in it.
    Buffer(Slice<'a, u64>, [u64; 4]),
    /// In the order of a buffer's parts.
    Raw([u64; 4]),
}

impl<'a> Routing<'a> {
    /// A range of the input for each rank, and a range of the output for each rank.
    pub fn new(sends: &[Range<usize>], receives: &[Range<usize>]) -> Routing<'a> {
        Routing(Table::Host([sends.to_vec(), receives.to_vec()]))
    }

    /// How many elements go to each rank, and how many come from each. The parts lie end to end in rank order, from the
    /// start of the input and of the output.
    pub fn from_counts(sends: &[usize], receives: &[usize]) -> Routing<'a> {
        Routing(Table::Host([sends, receives].map(end_to_end)))
    }

    /// A table of four parts with a value for each rank: send counts, send offsets, receive counts
    /// and receive offsets, all in elements. It is read when the call runs, and checked then.
    pub fn on_device(table: impl Into<Slice<'a, u64>>) -> Routing<'a> {
        Routing(Table::Buffer(table.into(), [0, 1, 2, 3]))
    }

    /// The same four parts in the caller's device memory. They are read each time the call runs, so
    /// a graph can be replayed with new values.
    ///
    /// # Safety
    /// While any call that is given this runs, each address must hold a `u64` for each rank that
    /// the rank's device can read, and nothing may write to them.
    pub unsafe fn from_raw(
        send_counts: u64,
        send_offsets: u64,
        receive_counts: u64,
        receive_offsets: u64,
    ) -> Routing<'a> {
        Routing(Table::Raw([send_counts, send_offsets, receive_counts, receive_offsets]))
    }

    /// The way back, on which each part returns to where it came from: sends and receives trade places. A table in
    /// device memory is not copied, so one serves both a dispatch and its combine.
    #[must_use]
    pub fn reversed(&self) -> Routing<'a> {
        let mut table = self.0.clone();
        match &mut table {
            Table::Host(sides) => sides.reverse(),
            Table::Buffer(_, parts) | Table::Raw(parts) => parts.rotate_left(2),
        }
        Routing(table)
    }
}

/// A sum that overflows stays at the top, where no buffer reaches.
pub(crate) fn end_to_end(counts: &[usize]) -> Vec<Range<usize>> {
    let next = |end: &mut usize, &count: &usize| {
        let start = *end;
        *end = start.saturating_add(count);
        Some(start..*end)
    };
    counts.iter().scan(0, next).collect()
}

impl Table<'_> {
    /// Checks what the host can see, and returns the caller's memory that the table is in.
    pub(crate) fn check(&self, call: &Call, ranks: usize) -> Result<[Extent; 4]> {
        match self {
            Table::Host([sends, receives]) => {
                let elements = |buffer: Extent| buffer.bytes as usize / call.data_type.size();
                check_ranges("send", sends, ranks, elements(call.input))?;
                check_ranges("receive", receives, ranks, elements(call.output))?;
                let mut sorted: Vec<_> = receives.iter().filter(|range| !range.is_empty()).collect();
                sorted.sort_by_key(|range| range.start);
                if let Some(pair) = sorted.windows(2).find(|pair| pair[0].end > pair[1].start) {
                    return Err(Error::invalid(format_args!(
                        "the receives at {:?} and {:?} overlap",
                        pair[0], pair[1]
                    )));
                }
            }
            Table::Buffer(table, _) if table.len() != 4 * ranks => {
                return Err(Error::invalid(format_args!(
                    "the routing has {} values, and not 4 for each of {ranks} ranks",
                    table.len()
                )));
            }
            Table::Buffer(..) => {}
            Table::Raw(addresses) => {
                let [a, b, c, d] = addresses.map(|address| Extent::new("routing", address, ranks, DataType::U64));
                return Ok([a?, b?, c?, d?]);
            }
        }
        Ok(Default::default())
    }
}

fn check_ranges(verb: &str, ranges: &[Range<usize>], ranks: usize, len: usize) -> Result<()> {
    if ranges.len() != ranks {
        return Err(Error::invalid(format_args!("there are {} ranges to {verb}, and {ranks} ranks", ranges.len())));
    }
    match ranges.iter().find(|range| range.start > range.end || !range.is_empty() && range.end > len) {
        Some(range) => {
            Err(Error::invalid(format_args!("cannot {verb} {range:?}, which is not a range of {len} elements")))
        }
        None => Ok(()),
    }
}
