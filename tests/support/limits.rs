// SPDX-License-Identifier: Apache-2.0
//! Which device the tests are built for, and how long they may take on it.

use std::thread;
use std::time::{Duration, Instant};

pub const ON_GPU: bool = cfg!(feature = "cuda");

pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(if ON_GPU { 30 } else { 150 });

/// Waits for something that is bound to happen. The time limit catches it if it does not.
pub fn eventually(mut happened: impl FnMut() -> bool) {
    let began = Instant::now();
    while !happened() {
        assert!(began.elapsed() < TIME_LIMIT);
        thread::sleep(Duration::from_micros(200));
    }
}
