// SPDX-License-Identifier: Apache-2.0
//! Memory that safe code lends to a call. Unlike a buffer, it cannot be kept alive, so the lender must be kept from using it too soon.

#[cfg(feature = "cudarc")]
use super::cudarc_loan::CudarcLoan;
use crate::device::Backend;
use crate::{Error, RawStream, Result};

#[derive(Clone, Copy)]
pub(crate) enum Loan<'a> {
    /// A slice of host memory. Its borrow ends when the call returns, so that waits until the kernel has ended.
    Host(std::marker::PhantomData<&'a ()>),
    /// One of cudarc's, whose later uses and whose drop are ordered after the call on the GPU.
    #[cfg(feature = "cudarc")]
    Cudarc(CudarcLoan<'a>),
}

impl Loan<'_> {
    /// The stream on which a call must run.
    pub(crate) fn stream(self) -> Option<RawStream> {
        match self {
            Loan::Host(_) => None,
            #[cfg(feature = "cudarc")]
            Loan::Cudarc(loan) => Some(loan.stream()),
        }
    }

    pub(crate) fn check_usable_on(self, backend: &dyn Backend) -> Result<()> {
        match self {
            Loan::Host(_) if backend.gpu().is_some() => {
                Err(Error::invalid("a slice of host memory can be given only to a rank on the CPU device"))
            }
            Loan::Host(_) => Ok(()),
            #[cfg(feature = "cudarc")]
            Loan::Cudarc(loan) => loan.check_usable_on(backend),
        }
    }

    /// Follows the launch of a call that uses it.
    pub(crate) fn note_queued(self) {
        match self {
            Loan::Host(_) => {}
            #[cfg(feature = "cudarc")]
            Loan::Cudarc(loan) => loan.note_queued(),
        }
    }
}
