// SPDX-License-Identifier: Apache-2.0
//! Describes a fused group to its kernel.

use quoit_kernels::abi::{FusedCall, FusedGroup, Launch, Offer};
use sha2::{Digest, Sha256};

/// Describes the calls of these `launches`, and has the first offer to carry out the rest.
pub(super) fn describe(launches: &mut [Launch], second_phase: u32) -> Box<FusedGroup> {
    let mut digest = Sha256::new();
    let mut words = 0;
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
    let halves: [u64; 2] = bytemuck::pod_read_unaligned(&digest.finalize()[..16]);
    launches[0].header.offer(halves.map(Offer::fusion));
    fused
}
