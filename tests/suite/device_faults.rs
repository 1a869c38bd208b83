// SPDX-License-Identifier: Apache-2.0
//! How the waits of users' kernels end when they are in vain, and what their mistakes come to.

use std::thread;
use std::time::Duration;

use quoit::{Communicator, Config, Error, Requirements, Result};
use quoit_test_kernels::faults::*;
use quoit_test_kernels::{BLOCK, Kernel, THREAD, WARP};
use quoit_tests::kernel::{Grid, Rig};
use quoit_tests::*;

const GRID: Grid = (1, if ON_GPU { 70 } else { 3 });
const WAITS: [(u64, u64); 6] = [
    (BLOCK, FOR_SIGNAL),
    (WARP, FOR_BARRIER),
    (BLOCK, FOR_PACKETS),
    (THREAD, FOR_PACKET),
    (WARP, FOR_FLAG),
    (BLOCK, FOR_BARRIER),
];

/// Of four ranks the first two share a host in every layout. Rank 0 is awaited, rank 1 waits, and the others look on.
fn quartet(config: &Config) -> (Job, Held<Rig>) {
    let comms = job_on_two_hosts(4, &with_pairs_on_hosts(config));
    let rigs = Rig::for_each(&comms, &Requirements::default().barriers(1).channels(1).stamps(1), 4096);
    (comms, rigs)
}

/// Runs the waits, and does `meanwhile`. The onlookers wait for no rank in particular, unless the barrier needs them.
fn stall(comms: &Job, rigs: &Held<Rig>, (kind, what): (u64, u64), meanwhile: impl FnOnce()) -> Vec<Result<()>> {
    let wait = |rig: &Rig| {
        let is_needed = rig.rank == 1 || what == FOR_BARRIER && rig.local_peers(4).contains(&0);
        rig.run(&comms[rig.rank], Kernel::Stall, GRID, &[kind, if is_needed { what } else { FOR_ANYBODY }, 0])
    };
    together();
    thread::scope(|scope| {
        let waiting = scope.spawn(|| at_once(&rigs[1..], wait));
        settle();
        meanwhile();
        waiting.join().unwrap()
    })
}

/// The waits must all have failed, and their kernels gone no further.
#[track_caller]
fn assert_failed(comms: &Job, rigs: &Held<Rig>, outcomes: &[Result<()>], is_expected: impl Fn(&Error) -> bool) {
    for (rig, outcome) in rigs[1..].iter().zip(outcomes) {
        assert!(outcome.as_ref().is_err_and(&is_expected), "rank {}: {outcome:?}", rig.rank);
        assert_eq!((comms[rig.rank].check(), rig.notes(1)), (outcome.clone(), vec![0]));
    }
}

#[test]
fn an_abort_of_either_rank_ends_every_wait() {
    anywhere(|| {
        for (wait, aborted) in share_of(WAITS.into_iter().zip([1, 0, 0, 1, 0, 0])) {
            let (comms, rigs) = quartet(&config());
            let outcomes = stall(&comms, &rigs, wait, || _ = comms.on(aborted, Communicator::abort));
            assert_failed(
                &comms,
                &rigs,
                &outcomes,
                |error| matches!(error, Error::Aborted { rank, .. } if *rank == aborted),
            );
        }
    });
}

#[test]
fn a_rank_that_has_gone_is_named() {
    anywhere(|| {
        for wait in share_of(WAITS) {
            let (mut comms, rigs) = quartet(&config());
            let awaited = comms.take(0);
            let outcomes = stall(&comms, &rigs, wait, || drop(awaited));
            assert_failed(&comms, &rigs, &outcomes, |error| matches!(error, Error::PeerLost { rank: 0, .. }));
        }
    });
}

#[test]
fn a_wait_ends_at_the_deadline_and_names_the_late_rank() {
    anywhere(|| {
        let (comms, rigs) = quartet(&config().timeout(Duration::from_secs(2)));
        let waited = comms.on(1, |comm| rigs[1].run(comm, Kernel::Stall, GRID, &[WARP, FOR_FLAG, 0]));
        for error in waited.map(Result::unwrap_err).into_iter().chain(comms.iter().map(news_of_a_fault)) {
            assert!(matches!(&error, Error::Timeout { missing, .. } if *missing == [0]), "{error}");
        }
    });
}

#[test]
fn a_rank_that_signals_and_leaves_spoils_nothing() {
    sampled(|| {
        let (mut comms, mut rigs) = quartet(&config());
        comms.on(0, |comm| rigs[0].run(comm, Kernel::Stall, GRID, &[BLOCK, FOR_NOTHING]).unwrap());
        drop(rigs.take(0));
        comms.dismiss(0);
        settle();
        comms.on(1, |comm| {
            assert_eq!(rigs[1].run(comm, Kernel::Stall, GRID, &[BLOCK, FOR_SIGNAL, 0]), Ok(()));
            assert_eq!((rigs[1].notes(1), comm.check()), (vec![1], Ok(())));
        });
    });
}

#[test]
fn a_failed_collective_ends_the_waits() {
    anywhere(|| {
        let (comms, rigs) = quartet(&config());
        let mut sums = comms.map(|comm| comm.buffer::<f32>(1 + comm.rank()).unwrap());
        let outcomes = stall(&comms, &rigs, WAITS[0], || {
            // A call is refused once another rank's has failed.
            comms.iter().zip(sums.iter_mut()).for_each(|(comm, sum)| _ = comm.all_reduce_in_place(sum, quoit::Op::Sum));
        });
        assert_failed(&comms, &rigs, &outcomes, |error| matches!(error, Error::Mismatch { .. }));
    });
}

#[test]
fn each_mistake_fails_all_ranks_and_is_named() {
    anywhere(|| {
        let mistakes = [
            (0, 64, "used host rank 64, but there are"),
            (1, 1, "used memory channel 1, but there are 1"),
            (2, 7, "used barrier 7, but there are 1"),
            (3, 1, "used stamp counter 1, but there are 1"),
            (4, 2, "used rank 2, but there are 2"),
            (5, 4089, "went past the end of a window, to byte 4097"),
            (5, u64::MAX - 3, "went far past the end of a window"),
            (6, 520, "went past the end of a window, to byte 4160"),
            (6, 1 << 61, "went far past the end of a window"),
            (6, 4, "not a multiple of 8"),
            (7, 8, "not a multiple of 16"),
            (8, 4096, "went past the end of a window, to byte 4112"),
            (9, 2049, "went past the end of a window, to byte 4112"),
            (9, 1 << 32, "gave 4294967296 bytes for packets"),
            (10, 1, "had a thread return while its crew of"),
        ];
        for (mistake, value, reason) in share_of(mistakes) {
            let comms = job(2, &config());
            let rigs = Rig::for_each(&comms, &Requirements::default().barriers(1).channels(1).stamps(1), 4096);
            comms.on(1, |comm| assert_refused(rigs[1].run(comm, Kernel::Misuse, GRID, &[mistake, value]), reason));
            for (error, rig) in comms.iter().map(news_of_a_fault).zip(rigs.iter()) {
                assert!(
                    matches!(error, Error::Kernel { rank: 1, .. }) && error.to_string().contains(reason),
                    "{error}"
                );
                assert!(rig.read::<u8>(1, 0, 4096) == [0; 4096]);
            }
        }
    });
}

#[cfg(feature = "cuda")]
#[test]
fn a_call_that_is_queued_behind_a_failed_kernel_fails_on_all_ranks() {
    anywhere(|| {
        let comms = job(2, &config().on_fault(quoit::OnFault::Continue));
        let rigs = Rig::for_each(&comms, &Requirements::default().barriers(1), 4096);
        let callers = Caller::for_each(&comms, 10);
        comms.on(0, |comm| callers[0].sum(comm).unwrap());
        comms.on(1, |comm| {
            rigs[1].queue(Kernel::Misuse, GRID, &[2, 7]);
            // It is refused if the host has heard already.
            let _ = callers[1].sum_on(comm, rigs[1].stream().raw());
        });
        for (error, caller) in errors(&comms).iter().zip(callers.iter()) {
            assert!(error.to_string().contains("used barrier 7"), "{error}");
            assert!(caller.holds(&[]));
        }
    });
}

#[test]
fn a_failed_kernel_ends_a_receive_between_two_other_ranks() {
    anywhere(|| {
        let comms = job(3, &config().timeout(Duration::MAX));
        let rigs = Rig::for_each(&comms, &Requirements::default().barriers(1), 4096);
        comms.on(1, |comm| comm.recv(&mut comm.buffer::<u8>(1).unwrap(), 2).unwrap());
        comms.on(0, |comm| assert_refused(rigs[0].run(comm, Kernel::Misuse, GRID, &[2, 7]), "used barrier 7"));
        comms.on(1, |comm| assert_refused(comm.synchronize(), "a kernel of rank 0 used barrier 7"));
    });
}

#[cfg(not(feature = "cuda"))]
#[test]
fn a_panic_on_the_cpu_ends_the_other_ranks_waits() {
    limited(|| {
        let (comms, rigs) = quartet(&config());
        let outcomes = stall(&comms, &rigs, WAITS[0], || {
            let run = || rigs[0].device_comm.run(1, 2, |thread| assert_eq!(thread.index(), 0));
            assert!(thread::scope(|scope| scope.spawn(run).join()).is_err());
        });
        assert_failed(&comms, &rigs, &outcomes, |error| error.to_string() == "a kernel of rank 0 panicked");
    });
}
