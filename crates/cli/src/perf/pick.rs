// SPDX-License-Identifier: Apache-2.0
//! A flag's value that may be `all`, as in nccl-tests.

use std::fmt::Display;
use std::str::FromStr;

#[derive(Clone, Copy)]
pub(super) enum Pick<T> {
    All,
    One(T),
}

impl<T: Copy> Pick<T> {
    pub(super) fn among(picks: &[Pick<T>], all: &[T]) -> Vec<T> {
        let expand = |pick: &Pick<T>| if let Pick::One(one) = *pick { vec![one] } else { all.to_vec() };
        picks.iter().flat_map(expand).collect()
    }
}

impl<T: FromStr<Err: Display>> FromStr for Pick<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Pick<T>, String> {
        if text.trim().eq_ignore_ascii_case("all") {
            return Ok(Pick::All);
        }
        text.trim().parse().map(Pick::One).map_err(|error| format!("{error}; or give all"))
    }
}
