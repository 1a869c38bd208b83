// SPDX-License-Identifier: Apache-2.0
//! The copying transport's copies to and from GPU memory. A thread of their own makes the driver's calls, as a proxy must not.

use std::collections::VecDeque;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{LazyLock, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use cust::sys;
use quoit_cuda_sys::codes::NOT_READY;
use quoit_cuda_sys::status;

use crate::cuda;
use crate::gpu::enter;

/// Waking the thread takes longer than a copy, so it polls for this long after one.
const EAGER: Duration = Duration::from_millis(1);
/// Copies in one stream run one after another, with gaps, so batches take several in turn.
const STREAMS: usize = 4;
/// Each call of the driver takes as long as a NIC would for 100 KB, so copies that wait share one event.
const BATCH: usize = 4;

/// The target, the source and the size of a copy.
type Copy = [u64; 3];

/// The way to the thread, and how many copies have been started.
static STARTED: LazyLock<Mutex<(Sender<Copy>, u64)>> = LazyLock::new(|| {
    let (sender, copies) = mpsc::channel();
    thread::spawn(move || serve(&copies));
    Mutex::new((sender, 0))
});
/// How many have ended, from the first on.
static ENDED: AtomicU64 = AtomicU64::new(0);

/// Returns the copy's number.
pub(super) fn start(to: u64, from: u64, bytes: u64) -> u64 {
    let (sender, count) = &mut *STARTED.lock().unwrap();
    sender.send([to, from, bytes]).unwrap();
    *count += 1;
    *count
}

pub(super) fn has_ended(number: u64) -> bool {
    // Acquire: pairs with the thread, which has seen the copy's event.
    ENDED.load(Acquire) >= number
}

pub(super) fn finish_all() {
    let last = STARTED.lock().unwrap().1;
    while !has_ended(last) {
        thread::yield_now();
    }
}

fn serve(copies: &Receiver<Copy>) {
    enter(0);
    // Another thread may be capturing a graph.
    let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    cuda!(cuThreadExchangeStreamCaptureMode(&raw mut mode));
    let streams = [(); STREAMS].map(|()| {
        let mut stream = null_mut();
        cuda!(cuStreamCreateWithPriority(
            &raw mut stream,
            sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32,
            i32::MIN
        ));
        stream
    });
    let (mut running, mut spare_events, mut started) = (VecDeque::new(), Vec::new(), 0);
    let mut busy_at = Instant::now();
    loop {
        let is_idle = running.is_empty() && busy_at.elapsed() > EAGER;
        let first = if is_idle { copies.recv().ok() } else { None };
        let (stream, mut count) = (streams[started % STREAMS], 0);
        for [to, from, bytes] in first.into_iter().chain(copies.try_iter()).take(BATCH) {
            cuda!(cuMemcpyAsync(to, from, bytes as usize, stream));
            count += 1;
        }
        if count > 0 {
            let event = spare_events.pop().unwrap_or_else(|| {
                let mut event = null_mut();
                cuda!(cuEventCreate(&raw mut event, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32));
                event
            });
            cuda!(cuEventRecord(event, stream));
            running.push_back((event, count));
            (started, busy_at) = (started + 1, Instant::now());
        }
        // SAFETY: the event is live. An error ends the copies too, and the test then fails by its results.
        let has_ended = |event| unsafe { status!(cuEventQuery(event)) } != NOT_READY;
        if let Some(&(event, count)) = running.front().filter(|&&(event, _)| has_ended(event)) {
            running.pop_front();
            spare_events.push(event);
            // Release: pairs with `has_ended`.
            ENDED.fetch_add(count, Release);
        }
    }
}
