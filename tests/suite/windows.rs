// SPDX-License-Identifier: Apache-2.0
//! Making, using and freeing windows.

use quoit::{Communicator, Op, Purpose, ShareableMemory, Window, WindowOrdering};
use quoit_tests::*;

/// A window on each rank, which holds that rank's ramp.
pub(crate) fn ramps(comms: &Job, len: usize) -> Held<Window<f32>> {
    let ramp_of = |comm: &Communicator| {
        let mut window = comm.window(len).unwrap();
        window.copy_from(&ramp(comm.rank(), len)).unwrap();
        (comm.rank(), window)
    };
    at_once(comms, ramp_of).into_iter().collect()
}

#[test]
fn a_window_starts_zeroed_and_has_one_key_on_all_ranks() {
    sampled(|| {
        let comms = job(3, &config());
        let handles = at_once(&comms, |comm| {
            // Pages that come back from the driver may hold what these leave.
            [0, 1, 300_000, 300_000].map(|len| {
                let mut window = comm.window_with::<u32>(len, WindowOrdering::Strict).unwrap();
                assert!(window.to_vec().unwrap() == vec![0; len]);
                window.copy_from(&vec![u32::MAX; len]).unwrap();
                let handle = window.handle();
                assert_eq!((handle.bytes(), handle.is_strict()), (4 * len as u64, true));
                assert_eq!(window.address_on(comm.rank()), Some(handle.address()));
                handle.key()
            })
        });
        assert!(handles.iter().all(|keys| *keys == [1, 2, 3, 4]));
    });
}

#[test]
fn ranks_that_ask_for_different_windows_are_all_refused_and_can_try_again() {
    sampled(|| {
        at_once(&job(2, &config()), |comm| {
            let rank = comm.rank();
            let ordering = [WindowOrdering::Relaxed, WindowOrdering::Strict][rank];
            assert_refused(
                comm.window_with::<u8>(10, ordering),
                "rank 0 asked for a relaxed one and rank 1 asked for a strict one",
            );
            let reason = ["rank 1 could not make a window: out of memory", "out of memory"][rank];
            assert_refused(comm.window::<u8>([1, 1 << 60][rank]), reason);
            assert_refused(comm.window::<u64>(usize::MAX), "is too large");
            assert_eq!(comm.window::<u8>(10).unwrap().handle().key(), 1);
        });
    });
}

#[test]
fn registered_memory_keeps_its_values_and_serves_calls() {
    sampled(|| {
        let (comms, count) = (job(3, &config()), 200_000);
        at_once(&comms, |comm| {
            let memory = ShareableMemory::new(comm.device(), 4 * count + 4096).unwrap();
            // SAFETY: the ranks meet before any drops its memory, and nothing else uses that.
            let register = |offset| unsafe {
                comm.register_window::<f32>(memory.address() + offset, count, WindowOrdering::Relaxed)
            };
            assert_refused(register(8), "a multiple of 16");
            let offset = 16 * comm.rank() as u64;
            register(offset).unwrap().copy_from(&ramp(comm.rank(), count)).unwrap();
            let mut window = register(offset).unwrap();
            comm.all_reduce_in_place(&mut window, Op::Sum).unwrap();
            assert!(window.to_vec().unwrap() == ramp_sum(3, count));
            assert_eq!(comm.memory_stats().of(Purpose::Registered), 4 * count);
            drop(window);
            comm.bootstrap().barrier().unwrap();
        });
    });
}

#[test]
fn ordinary_memory_can_be_registered_only_within_a_process() {
    limited(|| {
        for is_apart in [false, true] {
            let comms = posing("aa", |_| if is_apart { config().testing_own_process() } else { config() });
            let memory = comms.map(|comm| Mapping::new(comm, &[1.0f32; 1024]));
            // Only its own GPU has been granted access to a mapping.
            let is_out_of_reach = is_apart || comms[0].device() != comms[1].device();
            at_once(&comms, |comm| {
                // SAFETY: the memory outlives the windows.
                let window = unsafe {
                    comm.register_window::<f32>(memory[comm.rank()].address(), 1024, WindowOrdering::Relaxed)
                };
                match window {
                    Ok(window) => assert!(!is_out_of_reach && window.to_vec().unwrap() == [1.0; 1024]),
                    Err(error) => assert!(is_out_of_reach, "{error}"),
                }
            });
        }
    });
}

#[test]
fn a_window_serves_only_its_own_communicator_and_is_freed_with_it() {
    anywhere(|| {
        let (mut comms, others) = (job(2, &config()), job(2, &config()));
        let mut windows = ramps(&comms, 100);
        for other in &others {
            let refused = other.all_reduce_in_place(&mut windows[other.rank()], Op::Sum);
            assert_refused(refused, "only to the rank and the communicator that made it");
        }
        (0..2).for_each(|rank| comms.dismiss(rank));
        windows.iter().for_each(|window| assert_refused(window.to_vec(), "freed with its communicator"));
    });
}

#[test]
fn a_revoked_rank_ends_its_peers_wait_for_a_window() {
    limited(|| {
        let comms = Job::local(&devices(2), &config().timeout(std::time::Duration::MAX));
        comms[1].revoke();
        at_once(&comms, |comm| assert_refused(comm.window::<u8>(1).map(drop), "revoked"));
    });
}

#[test]
fn a_rank_that_waits_in_vain_for_a_window_fails() {
    limited(|| {
        let comms = Job::local(&devices(2), &config().timeout(std::time::Duration::from_millis(200)));
        let error = comms[0].window::<u8>(1).map(drop).unwrap_err();
        assert_eq!(comms[0].check(), Err(error));
    });
}

#[test]
fn the_properties_count_the_teams() {
    limited(|| {
        let teams = |comm: &Communicator| {
            let properties = comm.properties();
            let places =
                [properties.host_rank(), properties.rail_rank(), properties.host_count(), properties.rail_count()];
            (properties.host().to_vec(), properties.rail().to_vec(), places)
        };
        let comms = posing("abaac", |_| config().interface("lo"));
        assert_eq!(teams(&comms[1]), (vec![1], vec![0, 1, 4], [0, 1, 3, 3]));
        assert_eq!(teams(&comms[3]), (vec![0, 2, 3], vec![3], [2, 0, 3, 3]));
        assert_eq!(teams(&Job::local(&devices(2), &config())[1]), (vec![0, 1], vec![1], [1, 0, 1, 2]));
    });
}
