// SPDX-License-Identifier: Apache-2.0
//! Environment variables, read with errors that name them.

use std::collections::HashMap;
use std::ffi::OsString;
use std::str::FromStr;

/// A process's place in its job.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub(super) rank: usize,
    pub(super) size: usize,
    pub(super) local_rank: usize,
}

pub(super) struct Variables(pub(super) HashMap<String, String>);

impl Variables {
    pub(super) fn of(environment: &[(OsString, OsString)]) -> Variables {
        let text = |text: &OsString| text.to_string_lossy().into_owned();
        Variables(environment.iter().map(|(name, value)| (text(name), text(value))).collect())
    }

    /// A blank variable counts as unset.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// The values in order, with an empty one for each variable that is unset.
    pub(super) fn values(&self, names: &[&str]) -> Vec<String> {
        names.iter().map(|name| self.get(name).unwrap_or_default().into()).collect()
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, String> {
        let parse = |text: &str| text.parse().map_err(|_| format!("{name}: {text:?} is not a whole number in range"));
        self.get(name).map(parse).transpose()
    }

    /// Reads a place from the variables of these names. The last is optional.
    pub(super) fn place(&self, rank_name: &str, size_name: &str, local_name: &str) -> Result<Place, String> {
        let required = |name| {
            self.number(name)?.ok_or_else(|| format!("{name} is not set; a job needs {rank_name} and {size_name}"))
        };
        let (rank, size): (usize, usize) = (required(rank_name)?, required(size_name)?);
        let local_rank = self.number(local_name)?.unwrap_or(rank);
        for (name, value) in [(rank_name, rank), (local_name, local_rank)] {
            if value >= size {
                return Err(format!("{name} is {value}, but must be below {size_name}, which is {size}"));
            }
        }
        Ok(Place { rank, size, local_rank })
    }

    /// Whether the whole job is on this machine, given the variable that counts the ranks here.
    pub(super) fn all_here(&self, local_size_name: &str, place: Place) -> Result<bool, String> {
        Ok(place.size == 1 || self.number(local_size_name)? == Some(place.size))
    }
}
