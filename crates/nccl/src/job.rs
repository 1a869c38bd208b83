// SPDX-License-Identifier: Apache-2.0
//! Work on the host that blocks until other ranks have done the same, such as making a communicator. NCCL calls it an async job.

use std::sync::{Arc, OnceLock};
use std::thread;

use quoit::tools::Thread;

use crate::abi::Status;
use crate::comm::Comm;
use crate::export::contain;
use crate::failure::{Failure, Result};

type Work = Box<dyn FnOnce(&Comm) -> Result<()> + Send>;

pub(crate) struct Job {
    pub(crate) comm: Arc<Comm>,
    work: Work,
}

impl Job {
    pub(crate) fn new(comm: Arc<Comm>, work: impl FnOnce(&Comm) -> Result<()> + Send + 'static) -> Job {
        Job { comm, work: Box::new(work) }
    }

    /// A communicator that was to be made by this job never will be.
    pub(crate) fn cancel(self, failure: &Failure) {
        if !self.comm.is_made() {
            self.comm.note_failure(failure.clone());
        }
    }
}

/// One communicator's jobs, in order.
struct Queue {
    comm: Arc<Comm>,
    works: Vec<Work>,
}

/// Runs `jobs`, and returns whether those of non-blocking communicators go on in the background.
pub(crate) fn run(jobs: Vec<Job>) -> Result<bool> {
    let (blocking, background): (Vec<_>, Vec<_>) = sort(jobs).into_iter().partition(|it| it.comm.options.is_blocking);
    let goes_on = !background.is_empty();
    background.into_iter().for_each(Queue::detach);
    side_by_side(blocking).map(|()| goes_on)
}

/// Runs `jobs` before it returns, whatever their communicators.
pub(crate) fn run_now(jobs: Vec<Job>) -> Result<()> {
    side_by_side(sort(jobs))
}

fn sort(jobs: Vec<Job>) -> Vec<Queue> {
    let mut queues: Vec<Queue> = Vec::new();
    for Job { comm, work } in jobs {
        match queues.iter_mut().find(|queue| Arc::ptr_eq(&queue.comm, &comm)) {
            Some(queue) => queue.works.push(work),
            None => queues.push(Queue { comm, works: vec![work] }),
        }
    }
    queues
}

/// The communicators may be ranks that wait for each other, so each gets a thread.
fn side_by_side(mut queues: Vec<Queue>) -> Result<()> {
    let comms = Vec::from_iter(queues.iter().map(|queue| Arc::clone(&queue.comm)));
    let first = OnceLock::new();
    let fail = |failure| {
        first.get_or_init(|| failure);
        // They could be waiting for the one that failed.
        comms.iter().filter(|comm| !comm.is_made()).for_each(|comm| comm.abort());
    };
    let own = queues.pop();
    thread::scope(|scope| {
        for queue in queues {
            if let Err(error) = builder().spawn_scoped(scope, || queue.run().unwrap_or_else(fail)) {
                fail(no_thread(&error));
                comms.iter().for_each(|comm| comm.abort());
            }
        }
        own.map_or(Ok(()), Queue::run).unwrap_or_else(fail);
    });
    first.into_inner().map_or(Ok(()), Err)
}

impl Queue {
    fn run(self) -> Result<()> {
        contain(|| self.works.into_iter().try_for_each(|work| work(&self.comm)))
    }

    fn detach(self) {
        let (comm, same, busy) = (Arc::clone(&self.comm), Arc::clone(&self.comm), self.comm.occupy());
        let work = move || {
            self.run().unwrap_or_else(|failure| same.note_failure(failure));
            drop(busy);
        };
        if let Err(error) = builder().spawn(work) {
            comm.note_failure(no_thread(&error));
        }
    }
}

fn builder() -> Thread {
    Thread::named("quoit-nccl-job")
}

fn no_thread(error: &std::io::Error) -> Failure {
    Failure::new(Status::SystemError, format!("cannot start a thread: {error}"))
}
