// SPDX-License-Identifier: Apache-2.0
//! Whether a rank's state can lie apart from its scratch, which is a matter of the build.
//!
//! A second address costs a short kernel registers and instructions. So a GPU has one build that never has it, and one,
//! with the feature `through-host`, that always does. The CPU device looks at each launch.

use super::Address;

/// Where the words are that only their own rank touches.
#[derive(Clone, Copy)]
pub(crate) struct StateAddress(#[cfg(any(feature = "through-host", not(target_os = "cuda")))] Address);

#[cfg(any(feature = "through-host", not(target_os = "cuda")))]
impl StateAddress {
    pub(crate) const CAN_BE_APART: bool = true;

    #[inline(always)]
    pub(crate) const fn new(address: Address) -> StateAddress {
        StateAddress(address)
    }

    #[inline(always)]
    pub(crate) fn get(self, _scratch: Address) -> Address {
        self.0
    }

    #[inline(always)]
    pub(crate) fn is_apart_from(self, scratch: Address) -> bool {
        cfg!(target_os = "cuda") || self.0 != scratch
    }
}

#[cfg(not(any(feature = "through-host", not(target_os = "cuda"))))]
impl StateAddress {
    pub(crate) const CAN_BE_APART: bool = false;

    #[inline(always)]
    pub(crate) const fn new(_: Address) -> StateAddress {
        StateAddress()
    }

    #[inline(always)]
    pub(crate) fn get(self, scratch: Address) -> Address {
        scratch
    }

    #[inline(always)]
    pub(crate) fn is_apart_from(self, _scratch: Address) -> bool {
        false
    }
}
