// SPDX-License-Identifier: Apache-2.0
//! Tests of whole jobs in virtual time. None sleeps.

mod faults;
mod lateness;
mod rounds;
