// SPDX-License-Identifier: Apache-2.0
//! Settings. One table yields the fields, their variables and their documentation.

mod choices;
mod parse;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::time::Duration;

pub use choices::{Algorithm, OnFault};
pub(crate) use parse::parse_choice;
use quoit_kernels::abi::MAX_BLOCKS;

use crate::{Error, Result};

macro_rules! settings {
    ($(
        $(#[doc = $doc:literal])+
        $field:ident: $type:ty = $default:expr, $variable:literal, $shown:literal, $parse:path;
    )*) => {
        /// How to make a communicator. A setting that is not made here comes from its variable,
        /// read at each creation, or else has its default.
        #[derive(Clone, Debug, Default)]
        pub struct Config {
            $($field: Option<$type>,)*
            rig: Rig,
        }

        impl Config {
            $(
                $(#[doc = $doc])+
                #[doc = concat!("\n\nVariable: `", $variable, "`. Default: ", $shown, ".")]
                #[must_use]
                pub fn $field(mut self, value: $type) -> Config {
                    self.$field = Some(value);
                    self
                }
            )*

            fn with_variable(mut self, name: &str, text: &str) -> Result<Config> {
                match name {
                    $($variable => {
                        let value = $parse(text).map_err(|reason| invalid($variable, reason))?;
                        self.$field.get_or_insert(value);
                    })*
                    _ => tracing::warn!("{name} is not one of quoit's settings"),
                }
                Ok(self)
            }

            fn or_defaults(self) -> Settings {
                Settings { $($field: self.$field.map_or($default, Into::into),)* rig: self.rig }
            }
        }

        #[cfg(test)]
        const TABLE: &[[&str; 4]] = &[$([stringify!($field), $variable, $shown, concat!($($doc),+)],)*];
    };
}

settings! {
    /// How long a call may wait before it fails. `off` in the variable, or `Duration::MAX`, means for ever.
    timeout: Duration = Duration::from_secs(600), "QUOIT_TIMEOUT", "10 min", parse::duration;

    /// What a failed call does to a caller's own stream: `hold`, `continue` or `trap`.
    on_fault: OnFault = OnFault::Hold, "QUOIT_ON_FAULT", "`hold`", OnFault::parse;

    /// How long a stream is held before the kernel traps.
    hold_timeout: Duration = Duration::from_secs(60), "QUOIT_HOLD_TIMEOUT", "60 s", parse::duration;

    /// The schedule for every call: `auto`, `one-shot`, `two-shot`, `direct`, `staged`, `ring` or `ring-ll`.
    algorithm: Algorithm = Algorithm::Auto, "QUOIT_ALGORITHM", "`auto`", Algorithm::parse;

    /// Whether every reduction must be in rank order, which rules out rings.
    rank_order: bool = false, "QUOIT_RANK_ORDER", "off", parse::switch;

    /// Whether peers may address a rank's buffers. If not, large calls are staged.
    direct: bool = true, "QUOIT_DIRECT", "on", parse::switch;

    /// The most blocks that a rank's kernel takes, from 1 to 128. It is lowered until all the ranks on a GPU fit.
    max_blocks: usize = None, "QUOIT_MAX_BLOCKS", "32 on a GPU, 1 on the CPU", parse::number;

    /// The most scratch memory that a rank holds, in bytes, up to 1 GiB.
    scratch: usize = 32 << 20, "QUOIT_SCRATCH", "32 MiB", parse::size;
}

/// Conditions that only tests set up.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rig {
    pub(crate) counters_start: u64,
    pub(crate) cpu_threads: Option<u32>,
    pub(crate) unreachable_rank: Option<usize>,
}

#[cfg(feature = "testing")]
#[doc(hidden)]
impl Config {
    /// Starts every counter on the device at `value`.
    pub fn testing_counters_start(mut self, value: u64) -> Config {
        self.rig.counters_start = value;
        self
    }

    /// Gives each of the CPU device's blocks this many threads.
    pub fn testing_cpu_threads(mut self, threads: u32) -> Config {
        self.rig.cpu_threads = Some(threads);
        self
    }

    /// Has one rank report its buffers as out of its peers' reach.
    pub fn testing_unreachable_rank(mut self, rank: usize) -> Config {
        self.rig.unreachable_rank = Some(rank);
        self
    }
}

/// A [`Config`] with its gaps filled and its values checked.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) timeout: Duration,
    pub(crate) on_fault: OnFault,
    pub(crate) hold_timeout: Duration,
    pub(crate) algorithm: Algorithm,
    pub(crate) rank_order: bool,
    pub(crate) direct: bool,
    pub(crate) max_blocks: Option<usize>,
    pub(crate) scratch: usize,
    pub(crate) rig: Rig,
}

pub(crate) fn invalid(variable: &'static str, reason: impl Into<String>) -> Error {
    Error::InvalidSetting { variable, reason: reason.into() }
}

impl Config {
    pub(crate) fn resolve(&self, environment: impl IntoIterator<Item = (OsString, OsString)>) -> Result<Settings> {
        let mut config = self.clone();
        for (name, text) in environment {
            let (name, text) = (name.to_string_lossy(), text.to_string_lossy());
            // Launch scripts often export a variable with nothing in it.
            if name.starts_with("QUOIT_") && !text.trim().is_empty() {
                config = config.with_variable(&name, &text)?;
            }
        }
        config.or_defaults().checked()
    }
}

impl Settings {
    fn checked(self) -> Result<Settings> {
        if self.timeout.is_zero() {
            return Err(invalid("QUOIT_TIMEOUT", "it must be more than zero; `off` means no deadline"));
        }
        if let Some(blocks) = self.max_blocks.filter(|blocks| !(1..=MAX_BLOCKS as usize).contains(blocks)) {
            return Err(invalid("QUOIT_MAX_BLOCKS", format!("{blocks} is not from 1 to {MAX_BLOCKS}")));
        }
        if self.scratch > 1 << 30 {
            return Err(invalid("QUOIT_SCRATCH", format!("{} bytes is more than 1 GiB", self.scratch)));
        }
        if self.rank_order && matches!(self.algorithm, Algorithm::Ring | Algorithm::RingLl) {
            return Err(invalid("QUOIT_ALGORITHM", "a ring cannot reduce in rank order, as QUOIT_RANK_ORDER asks"));
        }
        Ok(self)
    }
}
