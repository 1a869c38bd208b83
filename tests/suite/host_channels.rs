// SPDX-License-Identifier: Apache-2.0
//! Proxy channels as the host uses them, and pairs of ranks that connect by themselves.

use std::time::Duration;

use quoit::{Communicator, DeviceCommunicator, Error, Requirements, Window};
use quoit_tests::*;

fn one_context() -> Requirements {
    Requirements::default().proxy_contexts(1).signals(2)
}

fn pattern(rank: usize, len: usize) -> Vec<u8> {
    Vec::from_iter((0..251).map(|index| (1 + rank + index) as u8)).repeat(len.div_ceil(251))[..len].to_vec()
}

/// Has each rank put pieces of many sizes and alignments to the next, and checks them and the gaps between them.
fn pass_on(comm: &Communicator, device: &DeviceCommunicator, lens: &[usize]) {
    let (rank, size, total) = (comm.rank(), comm.size(), lens.iter().map(|len| len + 3).sum());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    let (mut source, target) = (comm.window(total).unwrap(), comm.window::<u8>(total).unwrap());
    source.copy_from(&pattern(rank, total)).unwrap();
    let (theirs, mut expected) = (pattern(previous, total), Vec::new());
    let channel = device.host_channel(0, next).unwrap();
    for &len in lens {
        let at = expected.len();
        // SAFETY: the source is not written again, and the target is read only after the signal.
        unsafe { channel.put((&source, at), (&target, at + 2), len) }.unwrap();
        expected.extend([&[0, 0], &theirs[at..at + len], &[0]].concat());
    }
    channel.signal(0, 5).unwrap();
    assert_eq!(device.host_channel(0, previous).unwrap().wait(0, 5), Ok(5));
    assert!(target.to_vec().unwrap() == expected);
    channel.flush().unwrap();
}

#[test]
fn puts_of_any_size_land_before_their_signal() {
    sampled(|| {
        let lens = [0, 1, 8, 63, 64, 65, 1023, 1024, 70_001, 3 << 20, 5];
        for (size, scratch) in share_of([(1, 32 << 20), (4, 32 << 20), (3, 1 << 20)]) {
            at_once(&job(size, &config().scratch(scratch)), |comm| {
                // Each of the three rounds has other keys, and its signal must start from zero again.
                for requirements in
                    [one_context(), one_context().queue_depth(1), one_context().exclusive_contexts(true)]
                {
                    pass_on(comm, &comm.device_communicator(&requirements).unwrap(), &lens);
                }
            });
        }
    });
}

#[test]
fn two_ranks_connect_and_make_windows_without_the_others() {
    sampled(|| {
        let comms = job(4, &config());
        at_once(comms.iter().filter(|comm| comm.rank() != 1), |comm| {
            assert_refused(comm.connect(comm.rank()), "is not another of 4 ranks");
            let peers: &[usize] = if comm.rank() == 3 { &[0, 2] } else { &[3] };
            for &peer in peers {
                let pair = comm.connect(peer).unwrap();
                assert_eq!((pair.rank(), pair.size()), (usize::from(comm.rank() == 3), 2));
                pass_on(&pair, &pair.device_communicator(&one_context()).unwrap(), &[100_000]);
            }
        });
        assert_sums(&comms, 1000);
    });
}

#[test]
fn what_a_rank_has_flushed_lands_after_it_has_left() {
    sampled(|| {
        let (mut comms, len) = (job(2, &config()), 700_000);
        let made = at_once(&comms, |comm| {
            let (mut window, device) =
                (comm.window(2 * len).unwrap(), comm.device_communicator(&one_context()).unwrap());
            window.copy_from(&pattern(comm.rank(), 2 * len)).unwrap();
            (comm.rank(), (window, device))
        });
        let mut made: Held<(Window<u8>, _)> = made.into_iter().collect();
        comms.on(0, |_| {
            let (window, device) = made.take(0).unwrap();
            let channel = device.host_channel(0, 1).unwrap();
            // SAFETY: the source is not written again, and the target is read only after the signal.
            unsafe { channel.put((&window, 0), (&window, len), len) }.unwrap();
            channel.signal(0, 1).and_then(|()| channel.flush()).unwrap();
        });
        comms.dismiss(0);
        for (window, device) in made.iter() {
            let channel = device.host_channel(0, 0).unwrap();
            assert_eq!(channel.wait(0, 1), Ok(1));
            assert!(window.to_vec().unwrap() == [pattern(1, len), pattern(0, len)].concat());
            // SAFETY: nothing else uses the window. A put to a rank that has left does nothing.
            assert_eq!(unsafe { channel.put((window, 0), (window, 0), len) }.and_then(|()| channel.flush()), Ok(()));
            assert!(matches!(channel.wait(0, 2), Err(Error::PeerLost { rank: 0, .. })));
        }
    });
}

#[test]
fn a_rank_that_has_come_to_suspend_still_sends_what_its_peer_waits_for() {
    sampled(|| {
        at_once(&job(2, &config()), |comm| {
            let len = 3 << 20;
            let (window, device) =
                (comm.window::<u8>(2 * len).unwrap(), comm.device_communicator(&one_context()).unwrap());
            let channel = device.host_channel(0, 1 - comm.rank()).unwrap();
            if comm.rank() == 0 {
                // SAFETY: nothing else touches the window.
                unsafe { channel.put((&window, 0), (&window, len), len) }.and_then(|()| channel.signal(0, 1)).unwrap();
            } else {
                assert_eq!(channel.wait(0, 1), Ok(1));
            }
            comm.suspend().and_then(|()| comm.resume()).unwrap();
        });
    });
}

#[test]
fn puts_that_are_under_way_outlast_a_suspension() {
    sampled(|| {
        at_once(&job(2, &config()), |comm| {
            let (len, peer) = (3 << 20, 1 - comm.rank());
            let (mut window, device) =
                (comm.window(2 * len).unwrap(), comm.device_communicator(&one_context()).unwrap());
            window.slice_mut(..len).unwrap().copy_from(&pattern(comm.rank(), len)).unwrap();
            let channel = device.host_channel(0, peer).unwrap();
            // SAFETY: the source is not written again, and the target is read only after the signal.
            unsafe { channel.put((&window, 0), (&window, len), len) }.unwrap();
            channel.signal(0, 1).and_then(|()| comm.suspend()).unwrap();
            assert!(matches!(channel.flush(), Err(Error::Suspended { .. })));
            assert!(matches!(channel.wait(0, 2), Err(Error::Suspended { .. })));
            assert_eq!(comm.resume().and_then(|()| channel.wait(0, 1)), Ok(1));
            assert!(window.to_vec().unwrap() == [pattern(comm.rank(), len), pattern(peer, len)].concat());
            channel.flush().unwrap();
        });
    });
}

#[test]
fn puts_land_in_the_pages_that_a_resume_brings() {
    sampled(|| {
        at_once(&job(2, &config()), |comm| {
            let (len, device) = (2 << 20, comm.device_communicator(&one_context()).unwrap());
            let (mut source, target) = (comm.window(len).unwrap(), comm.window::<u8>(len).unwrap());
            let (peer, channel) = (1 - comm.rank(), device.host_channel(0, 1 - comm.rank()).unwrap());
            for round in 0..4 {
                source.copy_from(&pattern(comm.rank() + round, len)).unwrap();
                // SAFETY: the source is written only after a flush, and the target is read only after the signal.
                unsafe { channel.put((&source, 0), (&target, 0), len) }.and_then(|()| channel.signal(0, 1)).unwrap();
                if round % 2 == 1 {
                    comm.suspend().and_then(|()| comm.resume()).unwrap();
                }
                assert_eq!(channel.wait(0, round as u64 + 1), Ok(round as u64 + 1));
                assert!(target.to_vec().unwrap() == pattern(peer + round, len), "round {round}");
                channel.flush().and_then(|()| comm.bootstrap().barrier()).unwrap();
            }
        });
    });
}

#[test]
fn puts_and_signals_to_what_the_peer_has_dropped_harm_nobody() {
    sampled(|| {
        at_once(&job(2, &config()), |comm| {
            let (window, device) =
                (comm.window::<u8>(100_000).unwrap(), comm.device_communicator(&one_context()).unwrap());
            let kept = (comm.rank() == 0).then_some((window, device));
            comm.bootstrap().barrier().unwrap();
            if let Some((window, device)) = &kept {
                let channel = device.host_channel(0, 1).unwrap();
                // SAFETY: nothing else uses the window.
                unsafe { channel.put((window, 0), (window, 0), window.len()) }.unwrap();
                channel.signal(0, 1).and_then(|()| channel.flush()).unwrap();
            }
            pass_on(comm, &comm.device_communicator(&one_context()).unwrap(), &[10]);
        });
    });
}

#[test]
fn a_put_does_not_land_in_registered_memory_whose_window_is_dropped() {
    sampled(|| {
        const LEN: usize = 100_000;
        at_once(&job(2, &config()), |comm| {
            let (memory, device) = (Registrable::new(comm, LEN), comm.device_communicator(&one_context()).unwrap());
            let (mut window, channel) = (memory.register(comm).ok(), device.host_channel(0, 1 - comm.rank()).unwrap());
            // The first put opens the way for those that go straight to the window.
            for round in 1..=2 {
                match (&window, comm.rank()) {
                    (Some(window), 0) => {
                        memory.copy_from(&ramp(round, LEN));
                        // SAFETY: nothing else uses the window.
                        unsafe { channel.put((window, 0), (window, 0), LEN) }.unwrap();
                        channel.signal(0, 1).and_then(|()| channel.flush()).unwrap();
                    }
                    _ => {
                        channel.wait(0, round as u64).unwrap();
                        assert!(memory.to_vec() == ramp(1, LEN), "round {round}");
                        window = None;
                    }
                }
                comm.bootstrap().barrier().unwrap();
            }
            assert_eq!(comm.check(), Ok(()));
        });
    });
}

#[test]
fn a_wait_of_the_host_ends_at_the_deadline_or_an_abort() {
    anywhere(|| {
        let comms = job(2, &config().timeout(Duration::from_secs(2)));
        at_once(&comms, |comm| {
            let device = comm.device_communicator(&one_context()).unwrap();
            let waited = (comm.rank() == 0).then(|| device.host_channel(0, 1).unwrap().wait(0, 1).unwrap_err());
            eventually(|| comm.check().is_err());
            for error in waited.into_iter().chain(comm.check().err()) {
                assert!(matches!(&error, Error::Timeout { missing, .. } if *missing == [1]), "{error}");
            }
        });
        at_once(&job(2, &config().timeout(Duration::MAX)), |comm| {
            let device = comm.device_communicator(&one_context()).unwrap();
            let channel = device.host_channel(0, 1 - comm.rank()).unwrap();
            comm.bootstrap().barrier().unwrap();
            let outcomes = at_once([false, true], |aborts| match aborts {
                false => channel.wait(0, 1).err(),
                true if comm.rank() == 0 => None,
                true => {
                    settle();
                    comm.abort();
                    None
                }
            });
            assert!(matches!(outcomes[0], Some(Error::Aborted { rank: 1, .. })), "{outcomes:?}");
            assert_eq!((channel.signal(0, 1).err(), channel.flush().err()), (outcomes[0].clone(), outcomes[0].clone()));
        });
    });
}

#[test]
fn bad_arguments_of_the_host_are_refused_and_harm_nothing() {
    anywhere(|| {
        let stranger = alone(&config());
        let foreign = stranger.window::<u32>(10).unwrap();
        at_once(&job(2, &config()), |comm| {
            let (window, none) = (comm.window::<u32>(10).unwrap(), Requirements::default);
            for (requirements, reason) in [
                (one_context().queue_depth(0), "depth of 0 is not from 1"),
                (one_context().queue_depth(u32::MAX), "is not from 1 to 65536"),
                (one_context().signals(u32::MAX), "more than 1 GiB"),
                (none().proxy_contexts(1025), "more than 1024"),
                (none().counters(1), "need a proxy context"),
                (one_context().rail_only(comm.rank() == 0), "rail_only: true"),
            ] {
                assert_refused(comm.device_communicator(&requirements), reason);
            }
            assert_refused(comm.device_communicator(&none()).unwrap().host_channel(0, 0), "context 0 is not one of 0");
            let device = comm.device_communicator(&one_context()).unwrap();
            assert_refused(device.host_channel(0, 2), "rank 2 is not one of 2 ranks");
            let channel = device.host_channel(0, comm.rank()).unwrap();
            assert_refused(channel.signal(2, 1), "signal 2 is not one of 2");
            assert_refused(channel.wait(2, 1), "signal 2 is not one of 2");
            // SAFETY: all are refused.
            unsafe {
                assert_refused(channel.put((&window, 0), (&window, 9), 2), "invalid argument");
                assert_refused(channel.put((&window, usize::MAX), (&window, 0), 2), "invalid argument");
                assert_refused(channel.put((&window, 0), (&window, 1), 2), "overlaps its source");
                assert_refused(channel.put((&window, 0), (&foreign, 5), 2), "another rank's or communicator's");
            }
            pass_on(comm, &device, &[10]);
        });
    });
}
