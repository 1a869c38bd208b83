// SPDX-License-Identifier: Apache-2.0
//! Finding who may still write to a rank's windows, and waiting for them. Sets of ranks have a bit for each of the host's.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Instant;

use quoit_kernels::abi::{Leases, Scratch};
use quoit_transport::control::Ranks;

use super::{GRACE, Loan, NAP, PATIENCE, Reclaimer, Scope};
use crate::{Error, Result};

impl Reclaimer {
    /// Refuses new writers, and waits for the others. Returns the loans that other processes may still write to, and then
    /// no kernel of this rank's is at work.
    pub(super) fn shut_out(&self, loans: &[Arc<Loan>], scope: Scope) -> Result<Vec<Arc<Loan>>> {
        if loans.is_empty() {
            return Ok(Vec::new());
        }
        loans.iter().for_each(|loan| if scope == Scope::All { loan.access.close_all() } else { loan.access.close() });
        // While the rank is suspended no kernel leases, the scratch regions have no pages, and nor have quoit's own windows.
        let resident = self.registry.resident().ok();
        let (health, own) = (&self.job.health, 1 << self.index);
        if resident.is_some() {
            self.raise_alarms()?;
        }
        let (began, mut words) = (Instant::now(), vec![0; Scratch::FLAG_BYTES as usize / 8]);
        loop {
            health.prolong_hold(self.rank);
            if resident.is_some() {
                // SAFETY: the scratch is mapped while the rank is resident, and begins with its flags.
                unsafe { self.backend.peek(self.job.memory[self.index].address(), &mut words) }?;
            }
            let leases = Leases::new(&words, self.index as u32);
            // New pages keep out only those that have mappings of their own.
            let mut inseparable = if leases.is_idle() || health.is_holding(self.rank) { 0 } else { own };
            let (mut late, visitors) = (Vec::new(), leases.holders() & !health.dead());
            for loan in loans.iter().filter(|loan| loan.is_registered || resident.is_some()) {
                let visitors = if leases.may_reach(loan.key) { visitors } else { 0 };
                let writers = visitors | self.writers(loan, scope != Scope::Registered { has_failed: false });
                inseparable |= if loan.is_mapped { writers & own } else { writers };
                late.extend((writers != 0).then(|| Arc::clone(loan)));
            }
            let is_overdue = began.elapsed() > GRACE || scope == Scope::Replaced;
            if inseparable == 0 && is_overdue || late.is_empty() && scope != Scope::Replaced {
                return Ok(late);
            } else if began.elapsed() > PATIENCE {
                return Err(self.still_writing(inseparable));
            }
            thread::sleep(NAP);
        }
    }

    /// After this the rank's queued calls offer nothing, and no peer's block begins a visit.
    fn raise_alarms(&self) -> Result<()> {
        let flag = |(index, scratch): (usize, &Scratch)| {
            if index == self.index { scratch.kernel_fault() } else { scratch.peer_failed() }
        };
        let scratches = self.job.scratches[..self.registry.near.len()].iter().enumerate();
        // SAFETY: the caller keeps the rank resident, and so the scratch regions mapped.
        unsafe { self.backend.raise_flags(&Vec::from_iter(scratches.map(|scratch| flag(scratch).address()))) }
    }

    /// The living ranks that may write to a loan other than by a call.
    pub(super) fn writers(&self, loan: &Loan, has_failed: bool) -> u64 {
        let [copiers, holders] = loan.access.writers();
        let distrusted = match (loan.is_mapped, has_failed) {
            // Kernels of this process are the caller's to end.
            (false, _) => 0,
            (true, true) => u64::MAX,
            (true, false) => self.gone(),
        };
        (copiers | holders & distrusted) & !self.job.health.dead()
    }

    /// The ranks that have departed, or that this one has gone on without.
    pub(super) fn gone(&self) -> u64 {
        self.ranks_that(|rank| self.job.health.has_departed(rank)) | self.outcasts.load(Relaxed)
    }

    pub(super) fn ranks_that(&self, holds: impl Fn(usize) -> bool) -> u64 {
        self.registry.near.iter().enumerate().map(|(index, &rank)| u64::from(holds(rank)) << index).sum()
    }

    pub(super) fn still_writing(&self, writers: u64) -> Error {
        let near = self.registry.near.iter().enumerate();
        let ranks: Vec<_> = near.filter(|(index, _)| writers >> index & 1 != 0).map(|(_, &rank)| rank).collect();
        let (writers, own) = (Ranks(&ranks), self.rank);
        Error::system(format_args!(
            "a kernel or a proxy of {writers} is still writing to a window that rank {own} takes back"
        ))
    }
}
