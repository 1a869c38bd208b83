// SPDX-License-Identifier: Apache-2.0
//! Finds the small all-reduces of a chain that can run at once, and describes them to their kernel.

use quoit_kernels::abi::{Collective, FusedCall, FusedGroup, Launch};
use sha2::{Digest, Sha256};

use super::Ordered;
use crate::base::call::Extent;
use crate::plan::FusionRoom;
use crate::rank::Comm;

/// How many calls make a fused group, and its [`FusedGroup::second_phase`].
#[derive(Clone, Copy)]
pub(super) struct Fit {
    pub(super) calls: usize,
    second_phase: u32,
}

/// The fused group with which a chain begins, if it does with one.
pub(super) fn at_start(comm: &Comm, chain: &[Ordered]) -> Option<Fit> {
    let suits = |ordered: &&Ordered| {
        let verb = ordered.request.call.verb;
        verb.collective() == Collective::AllReduce && verb.op().scalar().is_none() && ordered.upstream.is_none()
    };
    let calls = chain.iter().take_while(suits).map(|ordered| &ordered.request.call);
    how_many_fit(comm.planner.fusion_room()?, calls.map(|call| [call.input, call.output]))
}

/// Takes each call's input and output.
fn how_many_fit(room: FusionRoom, calls: impl Iterator<Item = [Extent; 2]>) -> Option<Fit> {
    let (mut taken, mut words, mut longest) = (Vec::<[Extent; 2]>::new(), 0, None);
    for [input, output] in calls.take(FusedGroup::MAX_CALLS) {
        let depends = |[read, written]: &[Extent; 2]| {
            written.overlaps(input) || written.overlaps(output) || read.overlaps(output)
        };
        if input.bytes > u16::MAX.into() || taken.iter().any(depends) {
            break;
        }
        taken.push([input, output]);
        words += input.bytes.div_ceil(8);
        let Some(second_phase) = room.second_phase(taken[0][0].bytes.div_ceil(8), words) else { break };
        // Two would end with a barrier, which costs as much as the second call.
        if taken.len() >= 3 {
            longest = Some(Fit { calls: taken.len(), second_phase });
        }
    }
    longest
}

/// Describes the `launches` of the calls that `fit`, and has the first offer to carry out the rest.
pub(super) fn describe(Fit { second_phase, .. }: Fit, launches: &mut [Launch]) -> Box<FusedGroup> {
    let (mut digest, mut words) = (Sha256::new(), 0);
    let call = |launch: &Launch, first_word| FusedCall {
        input: launch.input,
        output: launch.output,
        first_word,
        bytes: launch.flow.piece as u16,
        data_type: launch.signature.data_type,
        operator: launch.signature.operator,
    };
    let (count, last_summary) = (launches.len() as u32, launches[launches.len() - 1].summary);
    let mut fused = Box::new(FusedGroup {
        count,
        second_phase,
        last_summary,
        calls: [call(&launches[0], 0); FusedGroup::MAX_CALLS],
    });
    for (place, launch) in fused.calls.iter_mut().zip(&*launches) {
        *place = call(launch, words);
        words += launch.flow.piece.div_ceil(8) as u32;
        digest.update(bytemuck::bytes_of(&launch.header.agreed_words()));
    }
    launches[0].header.offer_fusion(bytemuck::pod_read_unaligned(&digest.finalize()[..16]));
    fused
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Calls of 12 bytes, each of which has an input and an output in these places.
    fn fit(lines: u64, places: impl IntoIterator<Item = [u64; 2]>) -> Option<usize> {
        let room = FusionRoom { ranks: 2, lines, warp: 32, worthwhile_bytes: 0 };
        how_many_fit(room, places.into_iter().map(|call| call.map(|place| Extent { address: 12 * place, bytes: 12 })))
            .map(|fit| fit.calls)
    }

    #[test]
    fn a_bundle_has_at_least_three_calls_and_all_that_fit() {
        let in_place = |calls| (0..calls).map(|place| [place; 2]);
        assert_eq!(
            [2, 3, 4, 100, 200].map(|calls| fit(1000, in_place(calls))),
            [None, Some(3), Some(4), Some(100), Some(127)]
        );
        assert_eq!([5, 9, 10].map(|lines| fit(lines, in_place(9))), [None, Some(4), Some(5)]);
    }

    #[test]
    fn a_bundle_ends_before_a_call_that_depends_on_one_in_it() {
        let with_fifth = |fifth| fit(1000, [[0, 1], [2, 3], [4, 5], [6, 7], fifth]);
        assert_eq!([[0, 8], [1, 8], [8, 1], [8, 0]].map(with_fifth), [Some(5), Some(4), Some(4), Some(4)]);
    }
}
