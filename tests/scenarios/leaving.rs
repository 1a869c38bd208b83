// SPDX-License-Identifier: Apache-2.0
//! A rank that has finished its calls and left is blamed for none of them, however its goodbye and its data are timed.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use quoit::transport::{Event, Key, Put, Segment, Transport};
use quoit::{Communicator, Error, Requirements, Result};
use quoit_tests::reordering::ReorderingTransport;
use quoit_tests::*;

const COUNT: usize = 100;

#[test]
fn a_receiver_may_leave_before_the_send_has_returned() {
    POSING.run(|| {
        for hosts in ["aa", "ab"] {
            let mut comms = posing(hosts, |rank| config().testing_launch_outlasts_a_peer(rank == 0));
            at_once([0, 1].map(|rank| comms.take(rank).unwrap()), |comm| assert_eq!(by_message(&comm), Ok(())));
        }
    });
}

/// Rank 0's ramp goes to rank 1.
type Transfer = fn(&Communicator) -> Result<()>;

fn by_message(comm: &Communicator) -> Result<()> {
    let mut values = comm.buffer_from(&ramp(comm.rank(), COUNT))?;
    if comm.rank() == 0 { comm.send(&values, 1) } else { comm.recv(&mut values, 0) }?;
    comm.synchronize()?;
    assert!(values.to_vec()? == ramp(0, COUNT));
    comm.check()
}

fn by_broadcast(comm: &Communicator) -> Result<()> {
    let mut values = comm.buffer_from(&ramp(comm.rank(), COUNT))?;
    comm.broadcast_in_place(&mut values, 0)?;
    comm.synchronize()?;
    assert!(values.to_vec()? == ramp(0, COUNT));
    comm.check()
}

fn by_signal(comm: &Communicator) -> Result<()> {
    let device_comm = comm.device_communicator(&Requirements::default().proxy_contexts(1).signals(1))?;
    let channel = device_comm.host_channel(0, 1 - comm.rank())?;
    if comm.rank() == 0 { channel.signal(0, 1).and_then(|()| channel.flush()) } else { channel.wait(0, 1).map(drop) }
}

/// What becomes of the data that is sent to rank 1, while the control plane is prompt.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    /// It trickles in, and has all come once the flag is set.
    Slow,
    /// None of it comes until then.
    Stuck,
    /// It has all come.
    Over,
}

struct Lagging {
    inner: Box<dyn Transport>,
    fate: Fate,
    has_come: Arc<AtomicBool>,
    moved_at: Instant,
    sent: Vec<Event>,
}

// SAFETY: it only puts off the landing of puts. The inner transport copies a payload at once, so that is sent at once.
unsafe impl Transport for Lagging {
    fn register(&mut self, key: Key, segment: Segment) -> io::Result<()> {
        self.inner.register(key, segment)
    }

    fn deregister(&mut self, key: Key) {
        self.inner.deregister(key);
    }

    unsafe fn put(&mut self, put: Put) {
        self.sent.push(Event::Sent(put.id));
        // SAFETY: passed on to the caller.
        unsafe { self.inner.put(put) };
    }

    fn progress(&mut self, events: &mut Vec<Event>) -> bool {
        events.append(&mut self.sent);
        if self.has_come.load(SeqCst) {
            self.fate = Fate::Over;
            return self.inner.progress(&mut Vec::new()) || !events.is_empty();
        }
        // A proxy spins for as long as something moves, so a trickle does that only now and then.
        let trickles = self.fate == Fate::Slow && self.moved_at.elapsed() > Duration::from_millis(100);
        if trickles {
            self.moved_at = Instant::now();
        }
        trickles || !events.is_empty()
    }

    fn forget(&mut self, peer: usize) {
        self.inner.forget(peer);
    }

    fn is_hearing(&self, _: usize) -> bool {
        self.fate != Fate::Over
    }
}

/// Rank 0 does its part and leaves. Returns how rank 1 fares, whose data all comes so long after that, if ever.
fn outlive_the_sender(transfer: Transfer, fate: Fate, delay: Option<Duration>) -> Result<()> {
    let has_come = Arc::new(AtomicBool::new(false));
    let mut comms = posing("ab", |_| {
        let has_come = Arc::clone(&has_come);
        // The deadline must not come before the data, or the finding that it is stuck.
        config().timeout(Duration::from_secs(60)).transport(move |site| {
            let (inner, has_come) = (ReorderingTransport::open(site)?, Arc::clone(&has_come));
            let lagging = |inner| Lagging { inner, fate, has_come, moved_at: Instant::now(), sent: Vec::new() };
            Ok(if site.rank() == 0 { inner } else { Box::new(lagging(inner)) })
        })
    });
    let [sender, receiver] = [0, 1].map(|rank| comms.take(rank).unwrap());
    thread::scope(|scope| {
        scope.spawn(|| {
            assert_eq!(transfer(&sender), Ok(()));
            drop(sender);
            if let Some(delay) = delay {
                thread::sleep(delay);
                has_come.store(true, SeqCst);
            }
        });
        transfer(&receiver)
    })
}

/// For tests that wait for timers.
const PATIENT: Layout = POSING.allowing(Duration::from_secs(15));
const TRANSFERS: [Transfer; 3] = [by_message, by_broadcast, by_signal];

/// That is longer than a rank that may have left in mid-call is waited for.
#[test]
fn what_a_rank_has_left_behind_is_awaited_while_it_is_coming() {
    PATIENT.run(|| {
        let outcomes =
            at_once(TRANSFERS, |transfer| outlive_the_sender(transfer, Fate::Slow, Some(Duration::from_secs(12))));
        assert_eq!(outcomes, [Ok(()), Ok(()), Ok(())]);
    });
}

#[test]
fn if_it_never_comes_the_connection_is_named() {
    PATIENT.run(|| {
        let outcomes = at_once(TRANSFERS, |transfer| outlive_the_sender(transfer, Fate::Stuck, None));
        let names_it = |outcome: &Result<()>| {
            matches!(outcome, Err(Error::Network { rank: 0, reason, .. }) if reason.contains("has not all arrived"))
        };
        assert!(outcomes.iter().all(names_it), "{outcomes:#?}");
    });
}
