// SPDX-License-Identifier: Apache-2.0
//! Proxy channels on hosts of particular shapes, over networks that fail, and between processes that die.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use quoit::transport::{Event, Key, Put, Segment, Transport};
use quoit::{Config, Error, Requirements};
use quoit_test_kernels::proxy::*;
use quoit_test_kernels::{BLOCK, Kernel, THREAD};
use quoit_tests::kernel::{Rig, run_on_all};
use quoit_tests::reordering::ReorderingTransport;
use quoit_tests::*;

fn requirements() -> Requirements {
    Requirements::default().proxy_contexts(1).signals(2).counters(1).proxy_barriers(1).queue_depth(4)
}

/// What a test sees of the transports of a job's channels, and does to them.
#[derive(Default)]
struct Panel {
    opened: AtomicUsize,
    windows: AtomicUsize,
    /// How many puts have gone straight to a window.
    direct_puts: AtomicUsize,
    is_jammed: AtomicBool,
    is_cut: AtomicBool,
}

struct Tapped(Box<dyn Transport>, Arc<Panel>);

// SAFETY: it passes on all but some puts, which then never land and are never sent.
unsafe impl Transport for Tapped {
    fn register(&mut self, key: Key, segment: Segment) -> io::Result<()> {
        self.0.register(key, segment).inspect(|()| _ = self.1.windows.fetch_add((key >> 32 == 0).into(), SeqCst))
    }

    fn deregister(&mut self, key: Key) {
        self.1.windows.fetch_sub(1, SeqCst);
        self.0.deregister(key);
    }

    unsafe fn put(&mut self, put: Put) {
        self.1.direct_puts.fetch_add((put.key >> 32 == 0).into(), SeqCst);
        if !self.1.is_jammed.load(SeqCst) {
            // SAFETY: passed on to the caller.
            unsafe { self.0.put(put) };
        }
    }

    fn progress(&mut self, events: &mut Vec<Event>) -> bool {
        events.extend(
            self.1.is_cut.swap(false, SeqCst).then(|| Event::Broken { peer: 1, reason: "the cable is out".into() }),
        );
        self.0.progress(events)
    }

    fn forget(&mut self, peer: usize) {
        self.0.forget(peer);
    }

    fn is_hearing(&self, peer: usize) -> bool {
        self.0.is_hearing(peer)
    }
}

/// Two ranks on two hosts. The panel is on all of rank 0's transports but the first, which the built-in calls have.
fn tapped(config: &Config) -> (Job, Arc<Panel>) {
    let panel = Arc::new(Panel::default());
    let comms = posing("ab", |rank| {
        let panel = Arc::clone(&panel);
        config.clone().transport(move |site| match rank == 0 && panel.opened.fetch_add(1, SeqCst) > 0 {
            true => Ok(Box::new(Tapped(ReorderingTransport::open(site)?, Arc::clone(&panel)))),
            false => ReorderingTransport::open(site),
        })
    });
    (comms, panel)
}

#[test]
fn shared_contexts_have_one_transport_and_exclusive_ones_their_own() {
    POSING.run(|| {
        let (comms, panel) = tapped(&config());
        let make = |exclusive| {
            at_once(&comms, |comm| comm.device_communicator(&requirements().exclusive_contexts(exclusive)).unwrap())
        };
        let (_shared, mut exclusive) = ([make(false), make(false)], [make(true), make(true)]);
        assert_eq!(panel.opened.load(SeqCst), 4);
        // One is reused only once all ranks have dropped it.
        exclusive[0].clear();
        exclusive[1].pop();
        let _reused = make(true);
        assert_eq!(panel.opened.load(SeqCst), 4);
        make(true);
        assert_eq!(panel.opened.load(SeqCst), 5);
    });
}

#[test]
fn puts_go_straight_to_windows_that_the_transport_takes_until_those_are_dropped() {
    POSING.run(|| {
        let (comms, panel) = tapped(&config());
        let rigs = Rig::for_each(&comms, &requirements(), REGION as usize);
        run_on_all(&comms, &rigs, Kernel::ProxyRing, (1, 1), &[THREAD, WITH_SIGNAL, 3, 5000, 0, 1, 1]);
        let expected = if ON_GPU { [0, 0] } else { [2, 3] };
        assert_eq!([&panel.windows, &panel.direct_puts].map(|count| count.load(SeqCst)), expected);
        assert!(rigs.iter().all(|rig| rig.notes(1) == [3]));
        drop(rigs);
        eventually(|| panel.windows.load(SeqCst) == 0);
    });
}

#[test]
fn a_transport_has_no_window_during_a_suspension() {
    POSING.run(|| {
        let (comms, panel) = tapped(&config());
        let rigs = Rig::for_each(&comms, &requirements(), REGION as usize);
        run_on_all(&comms, &rigs, Kernel::ProxyRing, (1, 1), &[THREAD, WITH_SIGNAL, 3, 5000, 0, 1, 1]);
        at_once(&comms, |comm| comm.suspend().unwrap());
        assert_eq!(panel.windows.load(SeqCst), 0);
        at_once(&comms, |comm| comm.resume().unwrap());
        eventually(|| panel.windows.load(SeqCst) == if ON_GPU { 0 } else { 2 });
    });
}

#[test]
fn a_jammed_channel_holds_up_no_collective_and_its_waits_end() {
    POSING.run(|| {
        for (what, is_aborted) in [(FOR_ROOM, true), (FOR_FLUSH, true), (FOR_ROOM, false)] {
            let (comms, panel) =
                tapped(&config().timeout(if is_aborted { Duration::MAX } else { Duration::from_secs(2) }));
            let rigs = Rig::for_each(&comms, &requirements(), 4096);
            panel.is_jammed.store(true, SeqCst);
            let outcomes = at_once([true, false], |waits| {
                if waits {
                    return rigs[0].run(&comms[0], Kernel::ProxyStall, (1, 2), &[BLOCK, what, 1]);
                } else if is_aborted {
                    settle();
                    assert_sums(&comms, 100_000);
                    comms[0].abort();
                }
                Ok(())
            });
            match &outcomes[0] {
                Err(Error::Aborted { rank: 0, .. }) if is_aborted => {}
                Err(Error::Timeout { .. }) if !is_aborted => {}
                other => panic!("{other:?}"),
            }
        }
    });
}

#[test]
fn the_error_query_is_right_while_channels_are_set_up_and_once_they_break() {
    POSING.run(|| {
        let ((comms, panel), is_made) = (tapped(&config().timeout(Duration::MAX)), AtomicBool::new(false));
        let rigs = at_once([true, false], |makes| {
            while !makes && !is_made.load(SeqCst) {
                assert!(comms.iter().all(|comm| comm.check().is_ok()));
                std::thread::yield_now();
            }
            makes.then(|| Rig::for_each(&comms, &requirements(), 4096)).inspect(|_| is_made.store(true, SeqCst))
        });
        panel.is_cut.store(true, SeqCst);
        let wait = |rig: &Rig| rig.run(&comms[rig.rank], Kernel::ProxyStall, (1, 1), &[THREAD, FOR_SIGNAL, 1 - rig.rank as u64]);
        for (outcome, comm) in at_once(rigs[0].as_deref().unwrap(), wait).into_iter().zip(&comms) {
            assert!(matches!(&outcome, Err(error @ Error::Network { .. }) if error.to_string().contains("the cable is out")), "{outcome:?}");
            assert_eq!(comm.check(), outcome);
        }
    });
}

#[test]
fn a_transport_that_cannot_open_for_a_channel_fails_on_all_ranks_and_harms_none() {
    POSING.run(|| {
        let opened = Arc::new(AtomicUsize::new(0));
        let config = config().transport(move |site| match site.rank() == 1 && opened.fetch_add(1, SeqCst) == 1 {
            true => Err(io::Error::other("no queue pairs are left")),
            false => ReorderingTransport::open(site),
        });
        let comms = posing("abc", |_| config.clone());
        at_once(&comms, |comm| {
            assert_refused(comm.device_communicator(&requirements()), "rank 1 cannot open its transport: no queue")
        });
        let rigs = Rig::for_each(&comms, &requirements(), REGION as usize);
        run_on_all(&comms, &rigs, Kernel::ProxyBarrier, (1, 1), &[THREAD, 1, WORLD, WORLD]);
        assert!(rigs.iter().all(|rig| rig.notes(1) == [3]));
    });
}

#[test]
fn in_rail_only_mode_a_barrier_waits_for_all_and_no_put_crosses_rails() {
    POSING.run(|| {
        let (comms, has_come) = (posing("abacab", |_| config()), AtomicBool::new(false));
        let rigs = Rig::for_each(&comms, &requirements().rail_only(true), REGION as usize);
        at_once(rigs.iter(), |rig| {
            // It is alone on its rail.
            if rig.rank == 4 {
                settle();
                has_come.store(true, SeqCst);
            }
            rig.run(&comms[rig.rank], Kernel::ProxyBarrier, (1, 1), &[THREAD, 1, RAIL, WORLD]).unwrap();
            assert!(has_come.load(SeqCst));
        });
        assert_eq!(Vec::from_iter(rigs.iter().flat_map(|rig| rig.notes(1))), [3, 3, 2, 3, 1, 2]);
        let reason = "rank 5 is on neither the host nor the rail of rank 0";
        assert_refused(rigs[0].device_comm.host_channel(0, 5), reason);
        assert_refused(rigs[0].run(&comms[0], Kernel::ProxyMisuse, (1, 1), &[1, 5]), reason);
    });
}

fn kill_the_awaited_rank() {
    let comms = job(2, &config().timeout(Duration::MAX));
    let rigs = Rig::for_each(&comms, &requirements(), REGION as usize);
    run_on_all(&comms, &rigs, Kernel::ProxyRing, (1, 1), &[THREAD, WITH_SIGNAL, 2, 5000, 0, 1, 1]);
    comms.on(1, |_| die());
    let outcome = rigs[0].run(&comms[0], Kernel::ProxyRing, (1, 1), &[THREAD, WITH_SIGNAL, 2, 5000, 0, 1, 1]);
    assert!(matches!(outcome, Err(Error::PeerLost { rank: 1, .. })), "{outcome:?}");
}

#[test]
fn a_killed_process_is_named() {
    Layout::processes("aa").run(kill_the_awaited_rank);
    Layout::processes("ab").run(kill_the_awaited_rank);
}

#[cfg(not(feature = "cuda"))]
#[test]
#[ignore = "it touches over 4 GiB of memory"]
fn a_put_may_pass_4_gib() {
    POSING.run(|| {
        let len = (1 << 29) + 5;
        for hosts in ["aa", "ab"] {
            at_once(&posing(hosts, |_| config()), |comm| {
                let (mut window, device) =
                    (comm.window::<u64>(len + 1).unwrap(), comm.device_communicator(&requirements()).unwrap());
                let channel = device.host_channel(0, 1 - comm.rank()).unwrap();
                if comm.rank() == 0 {
                    window.slice_mut(len - 2..len).unwrap().copy_from(&[7, 8]).unwrap();
                    // SAFETY: the source is not written again, and the target is read only after the signal.
                    unsafe { channel.put((&window, 0), (&window, 1), len) }.unwrap();
                    return channel.signal(0, 1).and_then(|()| channel.flush()).unwrap();
                }
                channel.wait(0, 1).unwrap();
                assert_eq!(window.slice(len - 2..).unwrap().to_vec().unwrap(), [0, 7, 8]);
            });
        }
    });
}
