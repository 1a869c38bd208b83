// SPDX-License-Identifier: Apache-2.0
//! The thread that keeps time for a job's kernels, which have no clock of their own, and brings them news.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Select, Sender};
use quoit_kernels::abi::Commands;
use quoit_transport::Thread;

use super::inquiry::CANVASS;
use super::inspector::Inspector;
use super::{Courier, Evidence, Health, diagnosis};
use crate::base::config::Settings;
use crate::{Error, OnFault, Result};

/// How long a failed rank waits for a frozen peer to let go of its buffers.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);

/// A device that has died may have finished the call that is running here. That call gets this long.
const DEAD_DEVICE: Duration = Duration::from_millis(500);

/// A fault that no call's kernel found leaves no notice, yet a message's peer is refused from then on.
/// One that has waited this long gives up.
const LAST_MESSAGE: Duration = Duration::from_secs(1);

/// How often it looks once calls are doomed.
const ALERT_PERIOD: Duration = Duration::from_millis(1);

/// What the watchdog remembers about one rank.
#[derive(Clone, Copy)]
struct Watch {
    waiting: u64,
    waiting_since: Instant,
    canvassing_since: Option<Instant>,
    failed_at: Option<Instant>,
}

/// Stops the thread, and the inspector's, when dropped.
pub(crate) struct Watchdog {
    _leash: Sender<()>,
}

impl Watchdog {
    pub(crate) fn start(health: Arc<Health>, evidence: Evidence, settings: &Settings) -> Result<Watchdog> {
        let period = (settings.timeout / 16).clamp(Duration::from_millis(1), Duration::from_millis(10));
        let hold_timeout = if settings.on_fault == OnFault::Trap { Duration::ZERO } else { settings.hold_timeout };
        let (leash, dropped) = channel::bounded::<()>(0);
        let spawn = |name: &str, work: Box<dyn FnOnce() + Send>| {
            Thread::named(name).spawn(work).map_err(|error| Error::no_thread(&error))
        };
        let (inspector, inspector_dropped) = (Inspector { health: Arc::clone(&health), evidence }, dropped.clone());
        spawn("quoit-inspector", Box::new(move || inspector.serve(&inspector_dropped)))?;
        let patrol = move || {
            let mut watches =
                vec![
                    Watch { waiting: 0, waiting_since: Instant::now(), canvassing_since: None, failed_at: None };
                    health.ranks().len()
                ];
            let mut going_on = true;
            // One last round follows the drop, so that no fault goes unlogged.
            while going_on {
                let courier = health.courier.as_ref();
                let mut wakers = Select::new();
                wakers.recv(&dropped);
                courier.filter(|courier| !courier.is_closed()).map(|courier| wakers.recv(&courier.news));
                let is_alert = courier.is_some_and(Courier::is_alert);
                let _ = wakers.ready_timeout(if is_alert { period.min(ALERT_PERIOD) } else { period });
                going_on = dropped.try_recv().is_err_and(|nothing| nothing.is_empty());
                if let Some(courier) = courier {
                    courier.catch_up(&health);
                    if !going_on {
                        courier.close();
                    }
                    courier.advance(&health);
                }
                health.hear_kernels();
                health.inform_kernels();
                for (rank, watch) in health.ranks().zip(&mut watches) {
                    health.recorder(rank).look();
                    watch.keep_deadline(&health, rank);
                    watch.limit_canvass(&health, rank);
                    health.end_stalled_hold(rank);
                    watch.follow_fault(&health, rank, hold_timeout);
                    // The rank that the others waited for has no failed call, and its record matters most.
                    health.fault.get().inspect(|fault| health.record_fault(rank, fault));
                }
            }
        };
        spawn("quoit-watchdog", Box::new(patrol)).map(|_| Watchdog { _leash: leash })
    }
}

impl Watch {
    /// Names the call whose time is up. If that call has since ended, no kernel takes any notice.
    fn keep_deadline(&mut self, health: &Health, rank: usize) {
        let control = health.control(rank);
        // Relaxed: both words stand alone.
        let waiting = control.waiting().load(Relaxed);
        if waiting != self.waiting {
            (self.waiting, self.waiting_since) = (waiting, Instant::now());
            return;
        }
        let waited = self.waiting_since.elapsed();
        // A call that seems finished may still have blocks that wait, so only its kernel can tell whether it failed.
        let lacks_device = waited >= DEAD_DEVICE && diagnosis::dead_neighbour(health, rank).is_some();
        let follows_fault =
            waited >= LAST_MESSAGE && diagnosis::is_launch_of_messages(waiting) && health.fault.get().is_some();
        if waited >= health.timeout || lacks_device || follows_fault {
            control.expired().store(waiting, Relaxed);
        }
    }

    fn limit_canvass(&mut self, health: &Health, rank: usize) {
        // Relaxed: it carries no data.
        if health.control(rank).collecting_headers().load(Relaxed) != 0
            && self.canvassing_since.get_or_insert_with(Instant::now).elapsed() >= CANVASS
        {
            health.order(rank, Commands::END_HEADER_WAIT);
        }
    }

    fn follow_fault(&mut self, health: &Health, rank: usize, hold_timeout: Duration) {
        // A verdict that is still due needs this thread.
        if health.control(rank).report().is_none() || health.courier.is_some() && health.fault.get().is_none() {
            return;
        }
        let error = health.verdict();
        let failed_at = self.failed_at.get_or_insert_with(|| {
            tracing::error!(rank, communicator = health.short_name(), %error, "a call failed");
            if health.record(rank).unwatched.load(Relaxed) {
                Health::warn_on_stderr(rank, error);
            }
            Instant::now()
        });
        for (limit, order) in [(hold_timeout, Commands::END_HOLD), (DRAIN_TIMEOUT, Commands::END_DRAIN)] {
            if failed_at.elapsed() >= limit {
                health.order(rank, order);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Communicator, Config, Device, Op, UniqueId};

    #[test]
    fn a_dead_device_ends_a_call_even_if_its_first_block_has_finished() {
        for finished in [0, 1 << 16 | 1] {
            let config = Config::default().timeout(Duration::from_secs(30));
            let comms = Communicator::local(&[Device::cpu(); 2], &config).unwrap();
            let health = &comms[0].job.health;
            health.bury(1, Error::unavailable("it has melted"));
            // As if its header had come, so that the kernel does not give up by itself.
            health.control(0).departed().store(0, Relaxed);
            health.control(0).finished().store(finished, Relaxed);
            let began = Instant::now();
            comms[0].all_reduce_in_place(&mut comms[0].buffer::<f32>(4).unwrap(), Op::Sum).unwrap();
            let error = comms[0].synchronize().unwrap_err();
            assert_eq!(error.to_string(), "call 1: rank 1 is gone: device unavailable: it has melted");
            assert!(began.elapsed() < Duration::from_secs(30), "it waited for the deadline");
        }
    }

    #[test]
    fn the_dead_device_of_an_idle_rank_is_named_on_its_host_and_on_another() {
        let config = Config::default().interface("lo").timeout(Duration::from_secs(30));
        let id = UniqueId::new(&config).unwrap();
        let join = |rank, host| Communicator::join(&id, rank, 3, Device::cpu(), &config.clone().host_id(host)).unwrap();
        let comms = std::thread::scope(|scope| {
            let joining = [(0, "a"), (1, "a"), (2, "b")].map(|(rank, host)| scope.spawn(move || join(rank, host)));
            joining.map(|thread| thread.join().unwrap())
        });
        let (survivors, began) = ([&comms[0], &comms[2]], Instant::now());
        for comm in survivors {
            comm.all_reduce_in_place(&mut comm.buffer::<f32>(4).unwrap(), Op::Sum).unwrap();
        }
        comms[1].job.health.bury(1, Error::unavailable("it has melted"));
        for comm in survivors {
            let error = comm.synchronize().unwrap_err();
            assert_eq!(error.to_string(), "call 1: rank 1 is gone: device unavailable: it has melted");
        }
        assert!(began.elapsed() < Duration::from_secs(30), "they waited for the deadline");
    }
}
