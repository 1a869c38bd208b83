// SPDX-License-Identifier: Apache-2.0
//! Traps, which end a CUDA context: quoit's own, in place of a wrong result, and the caller's.

use std::mem;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use quoit::Error;
use quoit_cuda_sys::codes::{LAUNCH_FAILED, SUCCESS, Status};
use quoit_cuda_sys::status;
use quoit_tests::*;

use crate::survivors::*;

fn outcome_of(stream: &Stream) -> Status {
    // SAFETY: the stream is live.
    unsafe { status!(cuStreamSynchronize(stream.0)) }
}

/// After the capture, neither rank makes a quoit call until its context has ended.
fn replay_until_the_trap(count: usize) {
    let comms = job(2, &patient().hold_timeout(Duration::from_millis(300)));
    let (comm, caller) = (own(&comms), Caller::new(own(&comms), count));
    let graph = caller.stream.capture(|| caller.sum(comm).unwrap());
    together();
    let mut rounds = 0;
    let status = loop {
        // The last round's result would be wrong in this one.
        let shift = rounds % 100;
        caller.input.copy_from(&ramp(comm.rank() + shift, count));
        graph.replay(&caller.stream);
        match outcome_of(&caller.stream) {
            SUCCESS => rounds += 1,
            status => break status,
        }
        let expected: Vec<_> = ramp_sum(2, count).iter().map(|sum| sum + 2.0 * shift as f32).collect();
        assert!(caller.holds(&expected), "round {rounds}");
        if rounds == 3 && comm.rank() == 1 {
            die_soon();
        }
    };
    // Its memory cannot be freed now.
    mem::forget(caller);
    assert_eq!((comm.rank(), status), (0, LAUNCH_FAILED));
    assert!(rounds >= 3);
    assert_lost(&comm.check().unwrap_err(), &[1]);
}

#[test]
fn a_client_that_only_replays_never_reads_a_wrong_result_when_its_peer_is_killed() {
    Layout::processes("aa").run(|| replay_until_the_trap(10));
    Layout::processes("aa").run(|| replay_until_the_trap(COUNT));
    Layout::processes("ab").run(|| replay_until_the_trap(COUNT));
}

/// Runs a kernel of the caller's own that traps.
fn trap(stream: &Stream) {
    let ptx = c".version 6.0\n.target sm_70\n.address_size 64\n.visible .entry fail()\n{\ntrap;\n}\n";
    let (mut module, mut kernel) = (null_mut(), null_mut());
    cuda!(cuModuleLoadData(&raw mut module, ptx.as_ptr().cast()));
    cuda!(cuModuleGetFunction(&raw mut kernel, module, c"fail".as_ptr()));
    cuda!(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream.0, null_mut(), null_mut()));
    assert_eq!(outcome_of(stream), LAUNCH_FAILED);
}

/// Rank 1's context ends between its calls. What it prints shows whether the driver or quoit was slow.
fn trap_on_an_idle_rank(peers_call_first: bool) {
    let comms = job(3, &patient());
    assert_sums(&comms, COUNT);
    together();
    let began = Instant::now();
    let reported = comms.holds(1).then(|| {
        trap(&Stream::new(&comms[1]));
        let reported = Instant::now();
        println!("the driver reported the trap after {:.1?}", reported - began);
        news_of_a_fault(&comms[1]);
        println!("the rank knew of it {:.1?} later", reported.elapsed());
        reported
    });
    if !peers_call_first {
        together();
    }
    if let Some(reported) = reported {
        // It lives on, and waits here for the others. None of the driver's allowance is for them.
        together();
        drop(comms);
        return assert!(reported.elapsed() < PROCESS_TIME_LIMIT, "the ranks took {:?}", reported.elapsed());
    }
    let error = sum_until_it_fails(own(&comms));
    let names_it = |reason: &str| reason.contains("CUDA error 719");
    assert!(matches!(&error, Error::PeerLost { rank: 1, call: 2, reason, .. } if names_it(reason)), "{error:?}");
    carry_on(own(&comms), &[0, 2]);
    assert!(all_alike(&[&error]), "{error:?}");
}

/// The driver has taken 15 s to report a trap while other processes' kernels ran on the same GPU.
const BUSY_DRIVER: Duration = Duration::from_secs(30);

#[test]
fn a_cuda_error_on_a_rank_that_makes_no_more_calls_is_named_to_peers_that_wait() {
    for hosts in ["aab", "aba"] {
        Layout::processes(hosts).allowing(BUSY_DRIVER).run(|| trap_on_an_idle_rank(true));
    }
}

#[test]
fn a_cuda_error_on_a_rank_that_makes_no_more_calls_is_named_to_peers_that_call_later() {
    Layout::processes("aab").run(|| trap_on_an_idle_rank(false));
}

#[test]
fn a_gpu_that_has_been_reset_is_refused() {
    Layout::processes("a").run(|| {
        let comms = job(1, &config());
        let device = comms[0].device();
        drop(comms);
        // Another thread frees what the communicator held.
        settle();
        cuda!(cuDevicePrimaryCtxReset_v2(device.cuda_ordinal().unwrap() as i32));
        // Long enough for quoit's threads to come to the context again, if they were going to.
        std::thread::sleep(std::time::Duration::from_millis(300));
        let refusal = quoit::Communicator::local(&[device], &config()).unwrap_err();
        assert!(refusal.to_string().ends_with("has been reset since quoit first used it"), "{refusal}");
    });
}
