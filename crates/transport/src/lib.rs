// SPDX-License-Identifier: Apache-2.0
//! The host memory through which quoit's ranks exchange data. It knows nothing of CUDA or of collectives.
//!
//! Programs use the `quoit` crate. All that this one exports serves that crate alone, and may
//! change in any release.

mod region;

#[doc(hidden)]
pub use region::Region;
