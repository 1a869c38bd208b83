// SPDX-License-Identifier: Apache-2.0
//! Giving a window's allocation new pages, which concerns every communicator that has a window there.

use std::sync::{Arc, Weak};

use super::{Loan, RECLAIMERS, Reclaimer, Scope};
use crate::{Error, Result, lock};

impl Reclaimer {
    pub(super) fn replace_pages(&self, loan: &Loan) -> Result<()> {
        let (all, window) = (lock(&RECLAIMERS), loan.window.upgrade());
        let allocation = self.backend.allocation_id(loan.address);
        let is_there =
            if loan.is_registered { allocation.is_some() && allocation == loan.allocation } else { window.is_some() };
        if !is_there {
            // It has been freed, or has new pages already.
            return Ok(());
        }
        tracing::warn!(rank = self.rank, window = loan.key, "a window gets new pages, to keep out a late peer");
        let is_other =
            |other: &Arc<Reclaimer>| !std::ptr::eq(&**other, self) && Arc::ptr_eq(&other.backend, &self.backend);
        if let Some(allocation) = allocation {
            all.iter().filter_map(Weak::upgrade).filter(is_other).try_for_each(|other| other.fail_if_in(allocation))?;
        }
        // SAFETY: the range is in the allocation that was exported for it, or is the whole of a window that is held.
        unsafe { self.backend.replace_pages(loan.address, loan.bytes) }
    }

    /// The rank's peers keep the old pages, so its calls would miss what they write.
    fn fail_if_in(&self, allocation: u64) -> Result<()> {
        let mut loans = lock(&self.loans).clone();
        loans.retain(|loan| {
            loan.window.strong_count() > 0 && self.backend.allocation_id(loan.address) == Some(allocation)
        });
        if !loans.is_empty() {
            let reason = "the memory of a window got new pages, to keep out a late peer of another communicator";
            self.job.health.stop(self.rank, Error::system(reason));
        }
        self.shut_out(&loans, Scope::Replaced).map(drop)
    }
}
