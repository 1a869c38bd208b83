// SPDX-License-Identifier: Apache-2.0
//! Tells the ranks that wait to join that this one cannot, unless its caller tries again.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use quoit_transport::Thread;
use quoit_transport::control::{Abort, Joining, MeshOptions};
use quoit_transport::fork::PerProcess;

use crate::base::error::COULD_NOT_JOIN;
use crate::monitor::CORRECTION;
use crate::{Error, lock};

/// For how long the others are looked for. A later job at the same address must not hear of this.
const TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// What cancels the latest notice of each rank in this process.
static PENDING: PerProcess<Mutex<BTreeMap<usize, Abort>>> = PerProcess::new();

pub(super) fn later(joining: Joining, error: &Error) {
    let (abort, reason) = (Abort::default(), format!("{COULD_NOT_JOIN}{error}"));
    // That of another job could no longer be cancelled.
    cancel(joining.rank);
    lock(&PENDING).insert(joining.rank, abort.clone());
    let options = MeshOptions { abort: abort.clone(), timeout: TIMEOUT, stall_warning: None, ..joining.options };
    let (joining, began) = (Joining { options, ..joining }, Instant::now());
    // If no thread can be had, the others' deadline names this rank.
    let _ = Thread::named("quoit-decline").spawn(move || {
        while !abort.is_raised() && began.elapsed() < CORRECTION {
            thread::sleep(POLL_INTERVAL);
        }
        if !abort.is_raised() {
            // It always ends in an error, which is the one that it has told or has been told.
            let _ = joining.decline(&reason);
        }
    });
}

/// For a caller that tries to join as `rank`.
pub(super) fn cancel(rank: usize) {
    if let Some(abort) = lock(&PENDING).remove(&rank) {
        abort.raise();
    }
}
