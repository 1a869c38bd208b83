// SPDX-License-Identifier: Apache-2.0
//! Finds a GPU context that has died. Its kernels can tell nobody, and an idle rank would never find out.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use quoit_transport::event_loop::{Context, Next};
use quoit_transport::fork::PerProcess;

use super::monitor_handle::MonitorHandle;
use crate::base::threads::DRIVER_THREAD;
use crate::device::Backend;
use crate::monitor::Event;
use crate::{Error, Result, lock};

const INTERVAL: Duration = Duration::from_millis(100);

type Watched = (Arc<dyn Backend>, Vec<Weak<MonitorHandle>>);

/// Each context that has a task, and the ranks there. One query serves them all.
static WATCHED: PerProcess<Mutex<Vec<Watched>>> = PerProcess::new();

/// Tells `monitor` if the context dies while its task runs.
pub(crate) fn watch_device(backend: &Arc<dyn Backend>, monitor: &Arc<MonitorHandle>) -> Result<()> {
    if backend.gpu().is_none() {
        return Ok(());
    }
    let mut watched = lock(&WATCHED);
    if let Some((_, monitors)) = watched.iter_mut().find(|(other, _)| Arc::ptr_eq(other, backend)) {
        monitors.push(Arc::downgrade(monitor));
        return Ok(());
    }
    let own = Arc::clone(backend);
    DRIVER_THREAD.spawn(move |_: &Context| check(&own)).map_err(|error| Error::no_thread(&error))?;
    watched.push((Arc::clone(backend), vec![Arc::downgrade(monitor)]));
    Ok(())
}

fn check(backend: &Arc<dyn Backend>) -> Next {
    // A program may reset the context once it has dropped its communicators.
    let is_in_use = |monitor: &Weak<MonitorHandle>| monitor.upgrade().is_some_and(|monitor| !monitor.is_retired());
    let is_needed = |(other, monitors): &Watched| Arc::ptr_eq(other, backend) && monitors.iter().any(is_in_use);
    let is_needed = lock(&WATCHED).iter().any(is_needed);
    let outcome = if is_needed { backend.check_alive() } else { Ok(()) };
    let mut watched = lock(&WATCHED);
    let Some(place) = watched.iter().position(|(other, _)| Arc::ptr_eq(other, backend)) else { return Next::Done };
    let monitors = &mut watched[place].1;
    monitors.retain(is_in_use);
    if outcome.is_ok() && !monitors.is_empty() {
        return Next::At(Instant::now() + INTERVAL);
    }
    let (_, monitors) = watched.swap_remove(place);
    drop(watched);
    if let Err(error) = outcome {
        for monitor in monitors.iter().filter_map(Weak::upgrade) {
            monitor.handle(Event::DeviceDied(error.clone()));
        }
    }
    Next::Done
}
