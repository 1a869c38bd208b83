// SPDX-License-Identifier: Apache-2.0
//! Work on the host that blocks until other ranks have done the same, such as making a communicator.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, OnceLock};
use std::thread;

use quoit::tools::Thread;

use crate::abi::Status;
use crate::comm::Comm;
use crate::export::contain;
use crate::failure::{Failure, Result};

type Work = Box<dyn FnOnce(&Comm) -> Result<()> + Send>;

pub(crate) struct Step {
    comm: Arc<Comm>,
    work: Work,
}

impl Step {
    pub(crate) fn new(comm: Arc<Comm>, work: impl FnOnce(&Comm) -> Result<()> + Send + 'static) -> Step {
        Step { comm, work: Box::new(work) }
    }

    /// A communicator that was to be made by this step never will be.
    pub(crate) fn cancel(self, failure: &Failure) {
        if !self.comm.is_made() {
            self.comm.failure.get_or_init(|| failure.clone());
        }
    }
}

/// One communicator's steps, in order.
struct Errand {
    comm: Arc<Comm>,
    works: Vec<Work>,
}

/// Takes `steps`, and returns whether those of non-blocking communicators go on in the background.
pub(crate) fn take(steps: Vec<Step>) -> Result<bool> {
    let (blocking, background): (Vec<_>, Vec<_>) = sort(steps).into_iter().partition(|it| it.comm.options.is_blocking);
    let goes_on = !background.is_empty();
    background.into_iter().for_each(Errand::detach);
    side_by_side(blocking).map(|()| goes_on)
}

/// Takes `steps` before it returns, whatever their communicators.
pub(crate) fn take_now(steps: Vec<Step>) -> Result<()> {
    side_by_side(sort(steps))
}

fn sort(steps: Vec<Step>) -> Vec<Errand> {
    let mut errands: Vec<Errand> = Vec::new();
    for Step { comm, work } in steps {
        match errands.iter_mut().find(|errand| Arc::ptr_eq(&errand.comm, &comm)) {
            Some(errand) => errand.works.push(work),
            None => errands.push(Errand { comm, works: vec![work] }),
        }
    }
    errands
}

/// The communicators may be ranks of one job, so each gets a thread.
fn side_by_side(mut errands: Vec<Errand>) -> Result<()> {
    let (comms, first) = (Vec::from_iter(errands.iter().map(|errand| Arc::clone(&errand.comm))), OnceLock::new());
    let fail = |failure| {
        first.get_or_init(|| failure);
        // They could be waiting for the one that failed.
        comms.iter().filter(|comm| !comm.is_made()).for_each(|comm| comm.abort());
    };
    let own = errands.pop();
    thread::scope(|scope| {
        for errand in errands {
            if let Err(error) = builder().spawn_scoped(scope, || errand.run().unwrap_or_else(fail)) {
                fail(no_thread(&error));
                comms.iter().for_each(|comm| comm.abort());
            }
        }
        own.map_or(Ok(()), Errand::run).unwrap_or_else(fail);
    });
    first.into_inner().map_or(Ok(()), Err)
}

impl Errand {
    fn run(self) -> Result<()> {
        contain(|| self.works.into_iter().try_for_each(|work| work(&self.comm)))
    }

    fn detach(self) {
        let (comm, same) = (Arc::clone(&self.comm), Arc::clone(&self.comm));
        let finish = |comm: &Comm, outcome: Result<()>| {
            if let Err(failure) = outcome {
                comm.failure.get_or_init(|| failure);
            }
            // Release: pairs with `Comm::is_busy`.
            comm.busy.fetch_sub(1, Release);
        };
        // Relaxed: it vouches for nothing yet.
        comm.busy.fetch_add(1, Relaxed);
        if let Err(error) = builder().spawn(move || finish(&same, self.run())) {
            finish(&comm, Err(no_thread(&error)));
        }
    }
}

fn builder() -> Thread {
    Thread::named("quoit-step")
}

fn no_thread(error: &std::io::Error) -> Failure {
    Failure::new(Status::SystemError, format!("cannot start a thread: {error}"))
}
