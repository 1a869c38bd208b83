// SPDX-License-Identifier: Apache-2.0
//! The variables that say how the tests are run.

use std::env;

/// The value of one of the suite's variables. An empty one counts as unset.
pub(super) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|text| text.trim().to_lowercase()).filter(|text| !text.is_empty())
}
