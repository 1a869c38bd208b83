// SPDX-License-Identifier: Apache-2.0
//! Windows whose parts differ in size: all of each part can be reached, and nothing beyond it.

use quoit::{Algorithm, Communicator, Op, Requirements, Window};
use quoit_test_kernels::Kernel;
use quoit_tests::kernel::Rig;
use quoit_tests::*;

/// Threads that pose as processes, on hosts named by their letters.
fn apart(hosts: &str, algorithm: Algorithm) -> Job {
    posing(hosts, |_| config().algorithm(algorithm).testing_own_process().interface("lo"))
}

#[test]
fn collectives_use_the_end_of_each_part_directly_and_after_a_suspension() {
    limited(|| {
        const COUNT: usize = 300_000;
        for (hosts, algorithm) in [("aaa", Algorithm::Direct), ("aabb", Algorithm::Auto)] {
            at_once(&apart(hosts, algorithm), |comm| {
                let (rank, size, start) = (comm.rank(), comm.size(), |rank: usize| (rank + 1) % 3 * 700_000);
                let mut window = comm.window::<f32>(start(rank) + COUNT).unwrap();
                let lens = Vec::from_iter((0..=size).map(|peer| window.len_on(peer)));
                assert_eq!(lens, Vec::from_iter((0..=size).map(|peer| (peer < size).then(|| start(peer) + COUNT))));
                assert_eq!(window.handle().bytes(), 4 * COUNT as u64);
                window.slice_mut(start(rank)..).unwrap().copy_from(&ramp(rank, COUNT)).unwrap();
                comm.suspend().and_then(|()| comm.resume()).unwrap();
                comm.all_reduce_in_place(window.slice_mut(start(rank)..).unwrap(), Op::Sum).unwrap();
                assert!(window.to_vec().unwrap() == [vec![0.0; start(rank)], ramp_sum(size, COUNT)].concat());
                assert!(!comm.testing_has_staged().unwrap());
            });
        }
    });
}

#[test]
fn a_put_from_the_host_must_fit_the_peers_part() {
    sampled(|| {
        at_once(&job(2, &config()), |comm| {
            let (rank, lens) = (comm.rank(), [5000, 9000]);
            let (mut source, target) = (comm.window::<f32>(lens[rank]).unwrap(), comm.window(lens[rank]).unwrap());
            source.copy_from(&ramp(rank, lens[rank])).unwrap();
            let device = comm.device_communicator(&Requirements::default().proxy_contexts(1).signals(1)).unwrap();
            let (channel, last) = (device.host_channel(0, 1 - rank).unwrap(), lens[1 - rank] - 5000);
            // SAFETY: the source is not written again, and the target is read only after the signal.
            let put = |from, to| unsafe { channel.put((&source, from), (&target, to), 5000) };
            assert_refused(put(0, last + 1), &format!("do not fit the part of rank {}", 1 - rank));
            assert_refused(put(lens[rank] - 4999, 0), &format!("do not fit the part of rank {rank}"));
            put(0, last).and_then(|()| channel.signal(0, 1)).and_then(|()| channel.wait(0, 1)).unwrap();
            assert!(target.to_vec().unwrap() == [vec![0.0; lens[rank] - 5000], ramp(1 - rank, 5000)].concat());
            channel.flush().unwrap();
        });
    });
}

/// The last rank has 4096 bytes. It runs the kernels, whose local peer 0 is rank 1, and whose proxy's peer is rank 0.
fn rigs_with(sizes: [usize; 2]) -> (Job, Held<Rig>) {
    let comms = apart("abb", Algorithm::Auto);
    let mut rigs = Rig::for_each(&comms, &Requirements::default().channels(1).proxy_contexts(1).signals(1), 4096);
    let make = |comm: &Communicator| comm.window(sizes.get(comm.rank()).copied().unwrap_or(4096)).unwrap();
    let windows: Vec<Window<u8>> = at_once(&comms, make);
    rigs.iter_mut().zip(windows).for_each(|(rig, window)| rig.windows[1] = window);
    rigs[2].write(0, 0, &[u64::MAX]);
    (comms, rigs)
}

#[test]
fn a_kernel_reaches_the_end_of_each_part_and_no_further() {
    limited(|| {
        for sizes in [[1024, 8192], [8192, 1024]] {
            // Each of these puts 8 bytes at an offset.
            for (kernel, put, owner) in [(Kernel::Misuse, 5, 1), (Kernel::ProxyMisuse, 8, 0)] {
                let ((comms, rigs), end) = (rigs_with(sizes), sizes[owner]);
                let put_at = |offset: usize| rigs[2].run(&comms[2], kernel, (1, 1), &[put, offset as u64]);
                put_at(end - 8).unwrap();
                eventually(|| rigs[owner].read::<u64>(1, end - 8, 1) == [u64::MAX]);
                assert_refused(put_at(end - 7), &format!("went past the end of a window, to byte {}", end + 1));
            }
        }
    });
}

#[test]
fn what_names_a_place_on_all_ranks_must_fit_the_smallest_part() {
    limited(|| {
        // A reduction of 136 words into the parts of the host, and a signal just after 1024 bytes.
        for (kernel, numbers) in [(Kernel::Misuse, [6, 136]), (Kernel::ProxyMisuse, [3, 1024])] {
            let (comms, rigs) = rigs_with([1024, 1024]);
            assert_refused(rigs[2].run(&comms[2], kernel, (1, 1), &numbers), "went past the end of a window");
        }
    });
}
