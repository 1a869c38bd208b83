// SPDX-License-Identifier: Apache-2.0
//! A job's error state. Nothing here makes a driver call or waits for a device.

mod diagnosis;
mod watchdog;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use quoit_kernels::abi::{CallNumber, Control, Orders};

pub(crate) use watchdog::Watchdog;

use crate::backend::Memory;
use crate::{Error, Result, lock};

/// Why a rank's host stopped it.
#[derive(Debug)]
pub(crate) enum Departure {
    Dropped,
    Failed(Error),
}

/// One rank's part of the state.
struct Record {
    control: Control,
    _memory: Arc<dyn Memory>,
    /// The first error that this rank has been told of, or caused.
    error: OnceLock<Error>,
    departure: OnceLock<Departure>,
    /// Whether it has run calls on a caller's stream, where nobody may be checking for errors.
    unwatched: AtomicBool,
}

pub(crate) struct Health {
    records: Vec<Record>,
    /// The first failed call to be explained, so that every rank tells the same story.
    fault: OnceLock<Error>,
    timeout: Duration,
    /// Held to add bits to a control word, which the device may not let the host do atomically.
    writing: Mutex<()>,
}

impl Health {
    /// Takes a control block for each rank.
    pub(crate) fn new(blocks: Vec<Arc<dyn Memory>>, timeout: Duration) -> Health {
        let record = |memory: Arc<dyn Memory>| Record {
            // SAFETY: a backend's control blocks are zeroed and mapped at one address, and the record keeps it.
            control: unsafe { Control::at(memory.address()) },
            _memory: memory,
            error: OnceLock::new(),
            departure: OnceLock::new(),
            unwatched: AtomicBool::new(false),
        };
        let records = blocks.into_iter().map(record).collect();
        Health { records, fault: OnceLock::new(), timeout, writing: Mutex::new(()) }
    }

    pub(crate) fn control(&self, rank: usize) -> Control {
        self.records[rank].control
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(crate) fn mark_unwatched(&self, rank: usize) {
        // Relaxed: it only decides whether a message is printed.
        self.records[rank].unwatched.store(true, Relaxed);
    }

    /// The rank's first error, counting only its own calls and what it has been told by `check`.
    pub(crate) fn own_error(&self, rank: usize) -> Option<&Error> {
        let error = &self.records[rank].error;
        error.get().or_else(|| self.explain(rank).map(|fault| error.get_or_init(|| fault.clone())))
    }

    /// Fails if this rank has an error, or if a call has failed on any rank.
    pub(crate) fn check(&self, rank: usize) -> Result<()> {
        let any_fault = || (0..self.records.len()).find_map(|rank| self.explain(rank));
        match self.own_error(rank).or_else(any_fault) {
            Some(error) => Err(self.records[rank].error.get_or_init(|| error.clone()).clone()),
            None => Ok(()),
        }
    }

    /// The job's fault, if one of this rank's kernels has failed.
    fn explain(&self, rank: usize) -> Option<&Error> {
        let report = self.control(rank).report()?;
        Some(self.fault.get_or_init(|| diagnosis::diagnose(self, rank, report)))
    }

    /// Changes as the rank's launches succeed.
    pub(crate) fn progress(&self, rank: usize) -> u64 {
        // Relaxed: it is only compared with itself.
        self.control(rank).finished().load(Relaxed)
    }

    /// The number of the first call that the rank has not completed.
    pub(crate) fn next_call(&self, rank: usize) -> u64 {
        CallNumber::in_word(self.progress(rank)).next().get()
    }

    pub(crate) fn abort(&self, rank: usize) {
        let stall = self.control(rank).stall();
        let missing = stall.map_or(Vec::new(), |(_, missing)| diagnosis::ranks_in(missing));
        self.fail(rank, Error::Aborted { rank, call: stall.map(|(call, _)| call.get()), missing });
        self.order(rank, Orders::RELEASE);
    }

    /// Stops the rank for a reason that arose on the host, and returns its first error.
    pub(crate) fn fail(&self, rank: usize, error: Error) -> Error {
        let first = self.check(rank).err().unwrap_or_else(|| self.records[rank].error.get_or_init(|| error).clone());
        self.depart(rank, Departure::Failed(first.clone()));
        first
    }

    pub(crate) fn leave(&self, rank: usize) {
        self.depart(rank, Departure::Dropped);
        self.order(rank, Orders::RELEASE);
    }

    /// Whether the rank's kernels have been told to stop, or have failed.
    pub(crate) fn is_stopping(&self, rank: usize) -> bool {
        self.records[rank].departure.get().is_some() || self.control(rank).report().is_some()
    }

    /// Whether a failed call is keeping its stream waiting.
    pub(crate) fn is_holding(&self, rank: usize) -> bool {
        let control = self.control(rank);
        // Relaxed: neither word vouches for other memory.
        control.holding().load(Relaxed) != 0 && control.orders().load(Relaxed) & Orders::RELEASE == 0
    }

    fn depart(&self, rank: usize, why: Departure) {
        let _ = self.records[rank].departure.set(why);
        self.order(rank, Orders::STOP);
        let _writing = lock(&self.writing);
        for record in &self.records {
            let departed = record.control.departed();
            // Release: a kernel that sees the bit must see the headers of the calls that the rank finished.
            departed.store(departed.load(Relaxed) | 1 << rank, Release);
        }
    }

    fn order(&self, rank: usize, order: u64) {
        let _writing = lock(&self.writing);
        let orders = self.control(rank).orders();
        // Relaxed: an order carries no data.
        orders.store(orders.load(Relaxed) | order, Relaxed);
    }
}
