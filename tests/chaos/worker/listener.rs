// SPDX-License-Identifier: Apache-2.0
//! A worker's second thread, which carries out the orders that may come at any moment.

use std::fs::File;
use std::os::fd::{AsFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};
use std::{io, iter, panic, process, thread};

use quoit::{AbortHandle, Communicator};
use rustix::process::{Signal, getpid, kill_process, set_parent_process_death_signal};

use super::sockets;
use crate::messages::{Order, Refusal, Report, send};

/// What the two threads share.
#[derive(Default)]
pub(super) struct Shared {
    target: Weak<Communicator>,
    /// Ends a join that waits for a rank that has died.
    pub(super) joining: AbortHandle,
    is_joining: bool,
    must_abort: bool,
    pub(super) must_drop: bool,
    pub(super) must_finish: bool,
    pub(super) refusal: Option<Refusal>,
    taken_descriptors: Vec<File>,
    /// One of the communicator's, as the round began.
    pub(super) data_connection: Option<RawFd>,
    loses_packets: bool,
}

impl Shared {
    /// An abort that came while `comm` was being made is meant for it too.
    pub(super) fn aim_at(&mut self, comm: &Arc<Communicator>) {
        (self.target, self.is_joining) = (Arc::downgrade(comm), false);
        if self.must_abort {
            comm.abort();
        }
    }

    /// Ends the faults that last until there is an error.
    pub(super) fn relent(&mut self) {
        (self.refusal, self.data_connection) = (None, None);
        self.taken_descriptors.clear();
        if std::mem::take(&mut self.loses_packets) {
            sockets::lose_large_packets(false);
        }
    }

    /// Returns the order if it is for the other thread.
    fn take(&mut self, order: Order) -> Option<Order> {
        match order {
            Order::Finish => self.must_finish = true,
            Order::Drop => self.must_drop = true,
            Order::Revoke => self.target.upgrade().iter().for_each(|comm| comm.revoke()),
            Order::Abort => {
                self.must_abort = true;
                self.target.upgrade().iter().for_each(|comm| comm.abort());
            }
            Order::Refuse(refusal) => self.refusal = Some(refusal),
            Order::TakeDescriptors(spared) => {
                self.taken_descriptors.extend(iter::from_fn(|| File::open("/dev/null").ok()));
                self.taken_descriptors.truncate(self.taken_descriptors.len().saturating_sub(spared));
            }
            Order::ResetConnection => self.data_connection.into_iter().for_each(sockets::reset),
            Order::LoseLargePackets => {
                self.loses_packets = true;
                sockets::lose_large_packets(true);
            }
            Order::Relent => self.relent(),
            Order::Work(_) => {
                self.must_finish = false;
                return Some(order);
            }
            Order::Join { .. } => {
                *self = Shared { is_joining: true, ..Shared::default() };
                return Some(order);
            }
            Order::Leave if self.is_joining => {
                self.joining.abort();
                return Some(order);
            }
            _ => return Some(order),
        }
        None
    }
}

pub(super) fn shared() -> MutexGuard<'static, Shared> {
    static SHARED: LazyLock<Mutex<Shared>> = LazyLock::new(Mutex::default);
    SHARED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn say(report: &Report) {
    static LINE: LazyLock<UnixStream> = LazyLock::new(|| io::stdin().as_fd().try_clone_to_owned().unwrap().into());
    // If the conductor has gone, this process is about to.
    let _ = send(&LINE, report);
}

/// Starts the thread, and returns the orders that it passes on.
pub(super) fn listen() -> Receiver<Order> {
    // A process that is stopped would not see its input end.
    set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
    panic::set_hook(Box::new(|panic| say(&Report::Wrong(panic.to_string()))));
    let (sender, orders) = mpsc::channel();
    thread::spawn(move || {
        for line in io::stdin().lines().map_while(Result::ok) {
            let order = serde_json::from_str(&line).unwrap();
            if matches!(order, Order::Exit) {
                // The other thread's own CUDA calls fail once the driver has shut down.
                panic::set_hook(Box::new(|_| {
                    loop {
                        thread::park()
                    }
                }));
                process::exit(0);
            }
            shared().take(order).into_iter().for_each(|order| sender.send(order).unwrap());
        }
        kill_process(getpid(), Signal::KILL).unwrap();
    });
    orders
}
