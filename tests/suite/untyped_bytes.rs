// SPDX-License-Identifier: Apache-2.0
//! With libnccl's setting, 8-bit integers match as many bytes of any type in the calls that only move data.

use quoit::tools::with_untyped_bytes;
use quoit::{Algorithm, Communicator, Config, DataType, Error, OnFault, Result};
use quoit_tests::*;

type Move = fn(&Communicator, &Caller, usize, DataType) -> Result<()>;

/// Rank 0 is the root. Each is given the count of one rank's part.
// SAFETY: the mappings hold a part for each rank, and outlive the calls.
const MOVES: [Move; 7] = unsafe {
    [
        |comm, it, count, kind| comm.broadcast_raw(from(it), to(it), count, kind, 0, it.stream.raw()),
        |comm, it, count, kind| comm.all_gather_raw(from(it), to(it), count, kind, it.stream.raw()),
        |comm, it, count, kind| comm.all_to_all_raw(from(it), to(it), count, kind, it.stream.raw()),
        |comm, it, count, kind| comm.gather_raw(from(it), to(it), count, kind, 0, it.stream.raw()),
        |comm, it, count, kind| comm.scatter_raw(from(it), to(it), count, kind, 0, it.stream.raw()),
        |comm, it, count, kind| {
            let parts = [0, 1, 2, 3].map(|rank| to(it) + (rank * count * kind.size()) as u64);
            comm.all_gather_v_raw(from(it), &parts, &[count, 0, count, count], kind, it.stream.raw())
        },
        |comm, it, count, kind| match comm.rank() {
            rank @ (0 | 1) => comm.send_raw(from(it), count, kind, 3 - rank, it.stream.raw()),
            rank => comm.recv_raw(to(it), count, kind, 3 - rank, it.stream.raw()),
        },
    ]
};

fn from(caller: &Caller) -> u64 {
    caller.input.address()
}

fn to(caller: &Caller) -> u64 {
    caller.output.address()
}

/// Queues `call` on four ranks, with parts of so many `bytes`.
fn issue(comms: &Job, call: Move, bytes: usize, types: [DataType; 4]) -> Held<Caller> {
    let callers = Caller::for_each(comms, bytes);
    for comm in comms {
        let kind = types[comm.rank()];
        // A fault that is known by now refuses the call, and shows again when the caller waits.
        let _ = call(comm, &callers[comm.rank()], bytes / kind.size(), kind);
    }
    callers
}

#[test]
fn bytes_give_the_same_result_as_the_type_that_they_meet() {
    sampled(|| {
        use DataType::*;
        for algorithm in share_of([Algorithm::Auto, Algorithm::Staged, Algorithm::Ring]) {
            let config = if algorithm == Algorithm::Auto { crowded(algorithm) } else { config().algorithm(algorithm) };
            let comms = job(4, &with_untyped_bytes(config));
            for (call, bytes) in MOVES.into_iter().flat_map(|call| [(call, 24), (call, 70_008)]) {
                let [alike, mixed] = [[F64; 4], [U8, F64, I8, F64]].map(|types| {
                    let callers = issue(&comms, call, bytes, types);
                    comms.synchronize();
                    Vec::from_iter(callers.iter().flat_map(|caller| caller.output.to_vec()).map(f32::to_bits))
                });
                assert!(alike == mixed, "{algorithm}, {bytes} bytes");
            }
        }
    });
}

fn assert_all_fail(comms: &Job, call: Move, types: [DataType; 4]) {
    let callers = issue(comms, call, 64, types);
    for error in errors(comms) {
        assert!(matches!(error, Error::Mismatch { .. }), "{error}");
        assert!(error.to_string().contains(" x f16") && error.to_string().contains(" x bf16"), "{error}");
    }
    assert!(callers.iter().all(|caller| caller.holds(&[])));
}

fn loose() -> Config {
    with_untyped_bytes(config().on_fault(OnFault::Continue))
}

#[test]
fn bytes_between_two_types_hide_their_difference_from_no_rank() {
    limited(|| {
        use DataType::*;
        for hosts in ["aaaa", "aabb", "abcd"] {
            for (call, types) in MOVES.into_iter().zip([[F16, U8, Bf16, I8], [U8, U8, F16, Bf16], [U8, F16, Bf16, U8]])
            {
                assert_all_fail(&posing(hosts, |_| loose()), call, types);
            }
        }
    });
}

#[test]
fn other_lengths_reductions_and_the_rust_api_stay_strict() {
    anywhere(|| {
        use DataType::*;
        let one_more: Move = |comm, it, count, kind| MOVES[0](comm, it, count + usize::from(kind == U8), kind);
        let one_more_sent: Move = |comm, it, count, kind| MOVES[6](comm, it, count + usize::from(kind == U8), kind);
        // SAFETY: as above.
        let sum: Move = |comm, it, count, kind| unsafe {
            comm.all_reduce_raw(from(it), to(it), count, kind, quoit::Op::Sum, it.stream.raw())
        };
        let strict = config().on_fault(OnFault::Continue);
        let cases = [
            (loose(), one_more, F32, "rank 0 gave broadcast(65 x u8, root 0), ranks 1-3 gave broadcast(16 x f32"),
            (loose(), one_more_sent, F32, "rank 0 gave send(65 x u8), rank 3 gave recv(16 x f32)"),
            (loose(), sum, I8, "rank 0 gave all_reduce(64 x u8, sum)"),
            (strict.clone(), MOVES[1], F32, "rank 0 gave all_gather(64 x u8), ranks 1-3 gave all_gather(16 x f32)"),
            (strict, MOVES[6], I8, "rank 0 gave send(64 x u8), rank 3 gave recv(64 x i8)"),
        ];
        for (config, call, others, expected) in share_of(cases) {
            let comms = job(4, &config);
            let _callers = issue(&comms, call, 64, [U8, others, others, others]);
            for error in errors(&comms[3..]) {
                assert!(error.to_string().contains(expected), "{error}");
            }
            // The others' calls may succeed, and must end before their mappings go.
            comms.iter().for_each(|comm| _ = comm.synchronize());
        }
    });
}
