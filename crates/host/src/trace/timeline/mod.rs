// SPDX-License-Identifier: Apache-2.0
//! The timeline that `QUOIT_TRACE` asks for. Threads put events on a tape and kernels in a trace ring, and a scribe's
//! thread takes both to the file.

mod buffer;
mod clock;
mod device_clock;
mod event;
mod file;
mod format;
mod phases;
mod tracer;
mod writer;

use std::path::Path;
use std::sync::{Arc, Mutex, Once};
use std::thread::JoinHandle;
use std::time::Duration;

pub(crate) use buffer::TraceBuffer;
pub(crate) use clock::{Clock, now};
use crossbeam::channel::{self, Sender};
pub(crate) use event::Activity;
pub(super) use event::EventQueue;
use file::TraceFile;
use format::Format;
use quoit_transport::Thread;
use quoit_transport::fork::PerProcess;
use tracer::Tracer;
use writer::{Order, Writer};

use super::Recorder;
use crate::base::config;
use crate::{Error, Result, atexit, lock};

/// How long anything waits for a scribe, whose file system may have hung.
const PATIENCE: Duration = Duration::from_secs(5);

/// The scribes that may have something left to write as the process exits.
static SCRIBES: PerProcess<Mutex<Vec<Started>>> = PerProcess::new();

type Started = (Leash, JoinHandle<()>);

/// That of a job's ranks in this process. Dropping it never waits.
pub(crate) struct Timeline(Leash);

#[derive(Clone)]
struct Leash {
    orders: Sender<Order>,
}

impl Timeline {
    /// `communicator` is the job's name and size.
    pub(crate) fn start<'a>(
        path: &Path,
        communicator: (u32, usize),
        ranks: impl Iterator<Item = (&'a Arc<Recorder>, &'a TraceBuffer)>,
        clock: Clock,
        measures_cpu: bool,
    ) -> Result<Timeline> {
        static HANDLER: Once = Once::new();
        let file = TraceFile::open(path).map_err(|reason| config::invalid("QUOIT_TRACE", reason))?;
        let subjects = ranks.map(|(recorder, notebook)| Tracer::new(Arc::clone(recorder), notebook.reader())).collect();
        let scribe = Writer::new(file, Format::new(communicator, clock), subjects, measures_cpu);
        let (orders, inbox) = channel::unbounded();
        let thread = Thread::named("quoit-scribe").spawn(move || scribe.serve(&inbox));
        let (leash, thread) = (Leash { orders }, thread.map_err(|error| Error::no_thread(&error))?);
        HANDLER.call_once(|| _ = atexit(close_all));
        let mut scribes = lock(&SCRIBES);
        scribes.retain(|(_, thread)| !thread.is_finished());
        scribes.push((leash.clone(), thread));
        Ok(Timeline(leash))
    }

    /// Returns once all that has happened so far is in the file.
    pub(crate) fn flush(&self) {
        self.0.order(false, PATIENCE);
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        self.0.order(true, Duration::ZERO);
    }
}

impl Leash {
    fn order(&self, is_last: bool, patience: Duration) {
        let (_receipt, obeyed) = channel::bounded(0);
        if self.orders.send(Order { is_last, _receipt }).is_ok() {
            // It ends as the order is dropped. A scribe that is late has nothing to tell.
            let _ = obeyed.recv_timeout(patience);
        }
    }
}

extern "C" fn close_all() {
    lock(&SCRIBES).iter().for_each(|(leash, _)| leash.order(true, PATIENCE));
}
