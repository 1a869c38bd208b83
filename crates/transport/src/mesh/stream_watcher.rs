// SPDX-License-Identifier: Apache-2.0
//! Finds the streams that get nothing through to a rank that is alive and can be heard.
//!
//! A transport is done with a put once the kernel has it, and TCP then retries for a quarter of an hour. So the sender's
//! kernel is asked how each stream is doing, from a write until all is acknowledged. A stream is *stuck* while it cannot
//! be made, or has a backlog that does not shrink although the receiver has room. Its peer is then pinged. One that does
//! not answer is paused or cut off, which is for the membership to judge.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::sync::Weak;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::base::descriptors::SHORTAGE;
use crate::membership::Overlay;
use crate::socket::{Endpoint, HeartbeatTimeout, TcpInfo};
use crate::wire::StreamId;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// How long a stream may be stuck while its peer answers, or half the heartbeat timeout if that is longer.
const STUCK_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest that TCP waits before it sends again.
const LONGEST_BACK_OFF: Duration = Duration::from_secs(120);

/// A stream that a transport writes to.
pub(crate) struct WatchedStream {
    pub(crate) stream: TcpStream,
    /// Whether the next check is sure to see what has been written. SeqCst: either that check sees a write, or the
    /// writer sees that the flag is cleared.
    pub(super) is_watched: AtomicBool,
}

impl From<TcpStream> for WatchedStream {
    fn from(stream: TcpStream) -> WatchedStream {
        WatchedStream { stream, is_watched: AtomicBool::new(false) }
    }
}

#[derive(Default)]
struct Watch {
    /// None while it is being made.
    stream: Option<Weak<WatchedStream>>,
    acknowledged: u64,
    /// While it is stuck: for how long the peer has answered, and for how long it has not. After an outage TCP may wait
    /// as long again before it tries, so the one has to make up for the other.
    stuck: Option<(Duration, Duration)>,
}

enum State {
    /// There is nothing more to watch.
    Settled,
    Moving,
    /// With what to say if that lasts.
    Stuck(String),
    Broken(String),
}

#[derive(Default)]
pub(super) struct StreamWatcher {
    /// By stream and peer.
    watches: BTreeMap<(StreamId, usize), Watch>,
    pub(super) next_check: Option<Instant>,
}

impl StreamWatcher {
    /// For a `stream` that has been written to, or with none for one that is being made.
    pub(super) fn watch(&mut self, id: StreamId, peer: usize, stream: Option<Weak<WatchedStream>>, now: Instant) {
        let watch = self.watches.entry((id, peer)).or_default();
        if std::mem::replace(&mut watch.stream, stream).is_none() {
            watch.stuck = None;
        }
        self.next_check.get_or_insert(now + CHECK_INTERVAL);
    }

    /// Time is counted in checks, so none counts in which this process did not run.
    pub(super) fn check(&mut self, overlay: &mut Overlay, endpoint: &Endpoint, now: Instant) {
        if self.next_check.is_none_or(|due| now < due) {
            return;
        }
        let (rank, pongs) = (overlay.rank(), overlay.take_pongs());
        let heartbeat = endpoint.medium.heartbeat().map(|HeartbeatTimeout(timeout)| timeout);
        let timeout = STUCK_TIMEOUT.max(heartbeat.unwrap_or_default() / 2);
        // A longer outage would have cost a rank.
        let longest_outage = heartbeat.map_or(LONGEST_BACK_OFF, |heartbeat| LONGEST_BACK_OFF.min(2 * heartbeat));
        let queued = endpoint.queued_streams();
        self.watches.retain(|&(id, peer), watch| {
            let fail = |reason, is_peer_alive| {
                endpoint.streams.fail(id, peer, reason, is_peer_alive);
                false
            };
            let state = match &watch.stream {
                _ if overlay.has_parted_from(peer) => State::Settled,
                Some(stream) => stream.upgrade().map_or(State::Settled, |stream| watch.examine(&stream)),
                None if queued.contains(&(id, peer)) => State::Moving,
                None => endpoint.stream_dial_report(id, peer).map_or(State::Settled, |report| {
                    State::Stuck(match pongs.get(&peer) {
                        Some(true) => format!("cannot connect to it: rank {peer} {SHORTAGE}"),
                        _ => format!("cannot connect to it, although heartbeats get through ({report})"),
                    })
                }),
            };
            let problem = match state {
                State::Settled => return false,
                State::Broken(problem) => return fail(format!("rank {rank} {problem}"), false),
                State::Moving => {
                    watch.stuck = None;
                    return true;
                }
                State::Stuck(problem) => problem,
            };
            let (answered, unanswered) = match watch.stuck {
                None => Default::default(),
                Some((answered, unanswered)) if pongs.contains_key(&peer) => (answered + CHECK_INTERVAL, unanswered),
                Some((answered, unanswered)) => (answered, longest_outage.min(unanswered + CHECK_INTERVAL)),
            };
            if answered >= timeout + unanswered {
                return fail(format!("rank {rank} {problem}"), true);
            }
            watch.stuck = Some((answered, unanswered));
            overlay.ping(peer);
            true
        });
        self.next_check = (!self.watches.is_empty()).then(|| now + CHECK_INTERVAL);
    }
}

impl Watch {
    fn examine(&mut self, WatchedStream { stream, is_watched }: &WatchedStream) -> State {
        is_watched.store(false, SeqCst);
        // A reset empties the backlog, so the error is asked for last.
        let info = TcpInfo::of(stream);
        if let Ok(Some(error)) = stream.take_error() {
            return State::Broken(format!("cannot send to it: {error}"));
        }
        let Some(info) = info.filter(|info| info.has_backlog) else { return State::Settled };
        if std::mem::replace(&mut self.acknowledged, info.acknowledged) != info.acknowledged || info.is_receiver_full {
            return State::Moving;
        }
        let (Ok(from), Ok(to)) = (stream.local_addr(), stream.peer_addr()) else { return State::Moving };
        State::Stuck(format!(
            "cannot send to it: packets from {from} to {to} are being lost, although heartbeats get through; \
             a firewall may be dropping them, or they may be too large for the MTU of a link"
        ))
    }
}
