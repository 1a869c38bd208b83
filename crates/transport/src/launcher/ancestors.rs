// SPDX-License-Identifier: Apache-2.0
//! The processes that this one descends from.

use std::os::unix::process::parent_id;
use std::{fs, iter};

/// The nearest first, as far as `/proc` tells.
pub(super) fn ancestors() -> impl Iterator<Item = u32> {
    iter::successors(Some(parent_id()), |&process| parent_of(process)).take_while(|&process| process > 0)
}

/// The one that set `variable` for this process. Those in between are wrappers, such as `timeout` or `cargo run`.
pub(super) fn setter_of(variable: &str) -> Option<u32> {
    let prefix = format!("{variable}=");
    // The first process of all adopts every orphan, and so says nothing of who started it.
    ancestors().filter(|&process| process != 1).find(|process| {
        let environment = fs::read(format!("/proc/{process}/environ")).unwrap_or_default();
        !environment.split(|&byte| byte == 0).any(|entry| entry.starts_with(prefix.as_bytes()))
    })
}

fn parent_of(process: u32) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}
