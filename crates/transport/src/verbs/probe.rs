// SPDX-License-Identifier: Apache-2.0
//! One put between two ranks, on a transport of its own, which shows whether their ports reach each other.
//!
//! An acknowledgement is not proof enough. Hosts on subnets of their own may have the same LIDs and the same numbers for their
//! queue pairs, so that a port acknowledges what was meant for another host. The receiver therefore looks for the put too.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use super::{Options, Verbs};
use crate::base::Thread;
use crate::data::{Event, Payload, Put, Segment, Signal, StreamChannel, Transport};

const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// The largest MTU, so that a switch which drops full packets is found out.
const BYTES: usize = 4096;
const WORDS: usize = BYTES / 8;

/// Pages of their own, since a child process may be denied those that are registered.
#[repr(C, align(4096))]
struct Pages {
    payload: [AtomicU64; WORDS],
    /// One for each sender. Relaxed: nothing is read because of them.
    signals: [AtomicU64; WORDS],
}

struct Shared {
    pages: Box<Pages>,
    outcome: OnceLock<Result<(), String>>,
    shortage: OnceLock<String>,
}

/// It answers other ranks' probes until it is dropped, also while its owner waits for something else.
pub struct Probe {
    shared: Arc<Shared>,
    /// The thread ends when the sender is dropped.
    thread: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Probe {
    /// Sends a put to `peer`, which knows this rank as the sender at `place`, from 0 to 511.
    pub fn start(channel: StreamChannel, options: &Options, peer: usize, place: usize) -> io::Result<Probe> {
        let zeroes = || std::array::from_fn(|_| AtomicU64::new(0));
        let pages = Box::new(Pages { payload: zeroes(), signals: zeroes() });
        let address = (&raw const *pages) as u64;
        let shared = Arc::new(Shared { pages, outcome: OnceLock::new(), shortage: OnceLock::new() });
        let mut verbs = Verbs::open(channel, options, None)?;
        let (payload, signal) = (Payload::Bytes { address, bytes: BYTES as u32 }, (BYTES + 8 * place) as u64);
        // SAFETY: the pages are atomic, and outlive the transport: the probe keeps them until its thread has ended. Only zeroes
        // are ever written to the payload.
        unsafe {
            verbs.register(0, Segment::new(address, size_of::<Pages>() as u64))?;
            verbs.put(Put::new(0, peer, payload, (0, 0), Some(Signal::new(signal, 1))));
        }
        let (running, stop) = mpsc::channel();
        let own = Arc::clone(&shared);
        let thread = Thread::named("quoit-probe").spawn(move || serve(verbs, peer, &own, &stop))?;
        Ok(Probe { shared, thread: Some((running, thread)) })
    }

    /// Once that is known: whether its put has been acknowledged, or why not.
    pub fn outcome(&self) -> Option<Result<(), String>> {
        self.shared.outcome.get().cloned()
    }

    /// Whether the put of the sender at `place` has arrived.
    pub fn has_heard(&self, place: usize) -> bool {
        self.shared.pages.signals[place].load(Relaxed) != 0
    }

    /// Why this process could not make a queue pair, if that was for want of memory. It says nothing against the ports.
    pub fn shortage(&self) -> Option<&str> {
        self.shared.shortage.get().map(String::as_str)
    }
}

fn serve(mut verbs: Verbs, partner: usize, shared: &Shared, stop: &mpsc::Receiver<()>) {
    let (mut events, mut pause) = (Vec::new(), Duration::ZERO);
    while stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
        pause = if verbs.progress(&mut events) { Duration::ZERO } else { POLL_INTERVAL };
        if let Some(shortage) = verbs.shortage() {
            shared.shortage.get_or_init(|| shortage.into());
        }
        if let Some(outcome) = outcome_in(&events, partner, verbs.is_sending_to(partner)) {
            shared.outcome.get_or_init(|| outcome);
        }
        events.clear();
    }
}

/// What the `events` of one step say of the put to `partner`, given whether the transport `is_sending` to it after that step.
///
/// The partner's own probe may end first, or in the same step, and with it the connection from there. That shows as `Broken`, which
/// is therefore the cause only if the sending has ended and nothing else explains that.
fn outcome_in(events: &[Event], partner: usize, is_sending: bool) -> Option<Result<(), String>> {
    let sure = events.iter().find_map(|event| match event {
        Event::Sent(_) => Some(Ok(())),
        Event::Unreachable { peer, reason } if *peer == partner => Some(Err(reason.clone())),
        _ => None,
    });
    sure.or_else(|| {
        events.iter().find_map(|event| match event {
            Event::Broken { peer, reason } if *peer == partner && !is_sending => Some(Err(reason.clone())),
            _ => None,
        })
    })
}

impl Drop for Probe {
    fn drop(&mut self) {
        if let Some((running, thread)) = self.thread.take() {
            drop(running);
            // A panic there has been printed, and has dropped the transport too.
            let _ = thread.join();
        }
    }
}

#[test]
fn a_partner_that_gives_up_too_does_not_hide_the_cause() {
    let closed = || Event::Broken { peer: 1, reason: "closed".into() };
    let no_path = |peer| Event::Unreachable { peer, reason: "no path".into() };
    assert_eq!(outcome_in(&[closed()], 1, true), None);
    assert_eq!(outcome_in(&[closed(), no_path(1)], 1, false), Some(Err("no path".into())));
    assert_eq!(outcome_in(&[no_path(2), closed()], 1, false), Some(Err("closed".into())));
    assert_eq!(outcome_in(&[closed(), Event::Sent(0)], 1, true), Some(Ok(())));
}
