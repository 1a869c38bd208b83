// SPDX-License-Identifier: Apache-2.0
//! Machines of several GPUs, as the stand-in shows one: the path that each gets, and that it gives the right results.

use std::ptr::null_mut;

use quoit::{Algorithm, Communicator, Device, ShareableMemory};
use quoit_cuda_sys::{call, status};
use quoit_tests::gpu::enter;
use quoit_tests::*;

use crate::hosts::check;
use crate::no_peer_access::{COUNTS, each_alone, has_proxies, in_every_way, paths};

/// Three ranks get these hosts, however they are made.
fn assert_paths(hosts: &[Vec<usize>], is_through_host: bool) {
    assert_eq!(devices(3), [0, 1, 2].map(Device::cuda));
    in_every_way(3, &config(), |comms| {
        assert_eq!(paths(comms), (hosts.to_vec(), vec![is_through_host; 3]));
        check(comms, Algorithm::Auto, &COUNTS);
        assert!(!has_proxies());
    });
}

#[test]
fn gpus_on_nvlink_are_one_host() {
    Layout::posing("a").with_gpus("nvlink").run(|| assert_paths(&[vec![0, 1, 2]], false));
}

#[test]
fn so_are_gpus_on_pcie() {
    Layout::posing("a").with_gpus("pcie").run(|| assert_paths(&[vec![0, 1, 2]], false));
}

#[test]
fn so_are_gpus_that_have_too_many_peers_to_enable() {
    Layout::posing("a").with_gpus("one-peer").run(|| assert_paths(&[vec![0, 1, 2]], false));
}

#[test]
fn gpus_without_peer_access_go_through_host_memory() {
    Layout::posing("a").with_gpus("apart").run(|| assert_paths(&each_alone(3), true));
}

#[test]
fn so_do_gpus_whose_writes_are_lost() {
    Layout::posing("a").with_gpus("lossy").run(|| assert_paths(&[vec![0, 2], vec![1]], true));
}

#[test]
fn so_do_processes_whose_gpus_are_hidden_from_each_other() {
    Layout::processes("aa").with_gpus("hidden").run(|| {
        assert_eq!(Device::all_cuda().unwrap().len(), 1);
        let comms = job(2, &config());
        assert!(comms.iter().all(Communicator::testing_is_through_host));
        assert_sums(&comms, 2_001);
    });
}

#[test]
fn a_process_on_each_gpu_maps_the_others_memory() {
    Layout::processes("aa").with_gpus("nvlink").run(|| {
        let comms = job(2, &config());
        assert!(comms.iter().all(|comm| comm.properties().hosts().eq([[0, 1]]) && !comm.testing_is_through_host()));
        assert_sums(&comms, 200_001);
    });
}

#[test]
fn every_peer_can_use_shareable_memory_before_any_job() {
    Layout::posing("a").with_gpus("pcie").run(|| {
        let memory = ShareableMemory::new(Device::cuda(0), 8).unwrap();
        // SAFETY: it has a word, and nothing else uses it.
        unsafe {
            write_to(3, memory.address(), &[7u64]);
            assert_eq!(read_from::<u64>(0, memory.address(), 1), [7]);
        }
    });
}

/// If this passes, the tests that it has not failed were checked.
#[test]
fn the_stand_in_refuses_what_breaks_the_rules() {
    Layout::posing("a").with_gpus("apart").run(|| {
        let comms = job(2, &config());
        let (stream, memory, mut event) = (Stream::new(&comms[0]), Mapping::new(&comms[0], &[1u64]), null_mut());
        let (_, context) = enter(0);
        enter(1);
        cuda!(cuEventCreate(&raw mut event, 0));
        // SAFETY: the handles are live, and the copy is of one word.
        unsafe {
            call!(cuEventRecord(event, stream.0)).unwrap_err();
            call!(cuMemcpyHtoD_v2(memory.address(), [2u64].as_ptr().cast(), 8)).unwrap_err();
            call!(cuCtxEnablePeerAccess(context, 0)).unwrap_err();
            status!(cuEventDestroy_v2(event));
        }
        assert_eq!(memory.to_vec(), [1]);
        let faults = quoit_stand_in::take_faults();
        let reasons = ["the event is of GPU 1", "no cuMemSetAccess has let GPU 1 write", "GPU 1 cannot reach GPU 0"];
        assert!(faults.len() == 3 && faults.iter().zip(reasons).all(|(it, reason)| it.contains(reason)), "{faults:?}");
    });
}
