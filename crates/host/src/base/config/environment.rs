// SPDX-License-Identifier: Apache-2.0
//! A copy of the environment. `setenv` may free the real one under a reader, so that is read only during a caller's call.

use std::ffi::OsString;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Default)]
pub(crate) struct Environment(pub(crate) Arc<[(OsString, OsString)]>);

impl Environment {
    /// The absolute path in `variable`, if it has one.
    pub(crate) fn folder(&self, variable: &str) -> Option<&Path> {
        let (_, value) = self.0.iter().find(|(name, _)| name == variable)?;
        Some(Path::new(value)).filter(|path| path.is_absolute())
    }
}

/// It may hold secrets.
impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("..")
    }
}
