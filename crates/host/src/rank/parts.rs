// SPDX-License-Identifier: Apache-2.0
//! The buffers of a call that has a count for each rank.

use std::ops::Range;

use sha2::{Digest, Sha256};

use super::routing::end_to_end;
use crate::base::call::{ADDRESS_LIMIT, BAD_OVERLAP};
use crate::base::call::{Call, Extent, Verb};
use crate::rank::Comm;
use crate::{DataType, Error, Result};

/// Its [`Call`] has the parts as one buffer, which begins with the lowest and is as long as all together. That is where
/// they are only if they [lie end to end](Parts::are_end_to_end).
#[derive(Debug)]
pub(crate) struct Parts {
    /// Each rank's: the outputs of an all-gather, or the inputs of a reduce-scatter.
    pub(crate) each: Vec<Extent>,
    /// The other buffer.
    pub(crate) own: Extent,
    lowest: u64,
}

impl Parts {
    /// Where the parts are in a buffer of `len` elements, which they must fill.
    pub(crate) fn ranges(counts: &[usize], ranks: usize, name: &str, len: usize) -> Result<Vec<Range<usize>>> {
        check_one_each("counts", counts.len(), ranks)?;
        let ranges = end_to_end(counts);
        match ranges[ranks - 1].end {
            total if total == len => Ok(ranges),
            total => {
                Err(Error::invalid(format_args!("the {name} has {len} elements, and the counts add up to {total}")))
            }
        }
    }

    pub(crate) fn check(
        comm: &Comm,
        verb: Verb,
        own: u64,
        addresses: &[u64],
        counts: &[usize],
        data_type: DataType,
    ) -> Result<(Call, Parts)> {
        let (rank, gathers) = (comm.rank(), matches!(verb, Verb::AllGatherV));
        let (name, own_name) = if gathers { ("output", "input") } else { ("input", "output") };
        check_one_each("counts", counts.len(), comm.size())?;
        check_one_each("addresses", addresses.len(), comm.size())?;
        let part = |r| Extent::new(format_args!("{name} for rank {r}"), addresses[r], counts[r], data_type);
        let each = (0..comm.size()).map(part).collect::<Result<Vec<_>>>()?;
        let own = Extent::new(own_name, own, counts[rank], data_type)?;
        let needs_snapshot =
            each.iter().enumerate().any(|(r, part)| part.overlaps(own) && (r, part.address) != (rank, own.address));
        let lowest = each.iter().filter(|part| part.bytes > 0).map(|part| part.address).min().unwrap_or(0);
        let parts = Parts { each, own, lowest };
        let is_at_start = !gathers && own.address == lowest && parts.are_end_to_end();
        if needs_snapshot && !is_at_start {
            return Err(Error::invalid(BAD_OVERLAP));
        }
        if gathers {
            check_apart(&parts.each)?;
        }
        // Inputs may overlap, so it is not enough that each fits.
        let bytes = parts.each.iter().fold(0, |sum: u64, part| sum.saturating_add(part.bytes));
        if bytes > ADDRESS_LIMIT {
            return Err(Error::invalid("the counts add up to more than memory can hold"));
        }
        let all = Extent { address: lowest, bytes };
        let (input, output) = if gathers { (own, all) } else { (all, own) };
        let (count, scalar) = (bytes / data_type.size() as u64, Call::scalar_of(verb, data_type, output)?);
        Ok((Call { verb, count, data_type, input, output, scalar, needs_snapshot }, parts))
    }

    /// The bytes in the largest.
    pub(crate) fn largest(&self) -> u64 {
        self.each.iter().map(|part| part.bytes).max().unwrap_or(0)
    }

    /// Whether each begins where the one before it ends.
    pub(crate) fn are_end_to_end(&self) -> bool {
        let mut filled = self.each.iter().filter(|part| part.bytes > 0);
        filled.try_fold(self.lowest, |end, part| (part.address == end).then_some(end + part.bytes)).is_some()
    }

    /// An empty part is at address 0, and gets offset 0.
    fn offset(&self, part: &Extent) -> u64 {
        part.address.saturating_sub(self.lowest)
    }

    /// All their offsets, or-ed together.
    pub(crate) fn offset_bits(&self) -> u64 {
        self.each.iter().fold(0, |bits, part| bits | self.offset(part))
    }

    /// Each one's offset and size, as a kernel reads them.
    pub(crate) fn list(&self) -> Vec<u64> {
        self.each.iter().flat_map(|part| [self.offset(part), part.bytes]).collect()
    }

    /// 64 bits of a SHA-256 of their sizes, for ranks to compare.
    pub(crate) fn digest(&self) -> u64 {
        let digest = self.each.iter().fold(Sha256::new(), |digest, part| digest.chain_update(part.bytes.to_le_bytes()));
        bytemuck::pod_read_unaligned(&digest.finalize()[..8])
    }
}

fn check_one_each(name: &str, len: usize, ranks: usize) -> Result<()> {
    if len == ranks { Ok(()) } else { Err(Error::invalid(format_args!("there are {len} {name}, and {ranks} ranks"))) }
}

fn check_apart(outputs: &[Extent]) -> Result<()> {
    let mut ranks: Vec<_> = (0..outputs.len()).filter(|&rank| outputs[rank].bytes > 0).collect();
    ranks.sort_by_key(|&rank| outputs[rank].address);
    match ranks.windows(2).find(|pair| outputs[pair[0]].overlaps(outputs[pair[1]])) {
        Some(pair) => Err(Error::invalid(format_args!("the outputs for ranks {} and {} overlap", pair[0], pair[1]))),
        None => Ok(()),
    }
}
