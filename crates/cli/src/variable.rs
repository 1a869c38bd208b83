// SPDX-License-Identifier: Apache-2.0
//! Reading an environment variable.

use std::env;

/// A variable's value. As in the library, an empty one counts as unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    let text = env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!text.is_empty()).then_some(text)
}
