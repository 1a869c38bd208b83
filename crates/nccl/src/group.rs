// SPDX-License-Identifier: Apache-2.0
//! Each thread's open group, and running what a group or a lone function asks for.

use std::cell::RefCell;
use std::mem::{ManuallyDrop, take};
use std::sync::Arc;

use quoit::tools::Refused;

use crate::IS_ON_CPU;
use crate::call::Call;
use crate::comm::{COMMS, Comm};
use crate::failure::{Failure, Result, misuse};
use crate::handles::Handle;
use crate::job::{self, Job};
use crate::one_sided::OneSided;
use crate::uneven::{self, Role};

pub(crate) enum Item {
    Job(Job),
    Call(Arc<Comm>, Call),
    OneSided(Arc<Comm>, OneSided),
    Nothing,
}

pub(crate) struct Group {
    depth: usize,
    /// The first of its functions' failures, after which it runs nothing.
    failure: Option<Failure>,
    jobs: Vec<Job>,
    calls: Vec<(Arc<Comm>, Call)>,
    /// Each with how many of the calls came before it.
    one_sided: Vec<(Arc<Comm>, OneSided, usize)>,
}

thread_local! {
    /// It has no destructor, so that a program's own destructors can still call in as it exits.
    static OPEN: ManuallyDrop<RefCell<Group>> = const { ManuallyDrop::new(RefCell::new(Group::EMPTY)) };
}

pub(crate) fn start() {
    OPEN.with(|group| group.borrow_mut().depth += 1);
}

/// Returns the group if this was its outermost end.
pub(crate) fn end() -> Result<Option<Group>> {
    OPEN.with(|group| {
        let mut group = group.borrow_mut();
        group.depth = group.depth.checked_sub(1).ok_or_else(|| misuse!("no group is open on this thread"))?;
        Ok((group.depth == 0).then(|| std::mem::replace(&mut *group, Group::EMPTY)))
    })
}

/// Adds what `prepare` makes to the open group, or else runs it.
#[inline]
pub(crate) fn submit(prepare: impl FnOnce() -> Result<Item>) -> Result<()> {
    let item = prepare();
    if OPEN.with(|group| group.borrow().depth > 0) {
        return OPEN.with(|group| group.borrow_mut().add(item));
    }
    match item {
        Ok(Item::Call(comm, call)) if halves(&comm, &call).is_none() => {
            call.announce()?;
            call.issue(comm.made()?)?;
            complete(&comm)
        }
        other => {
            let mut group = Group::EMPTY;
            group.add(other).and_then(|()| group.run())
        }
    }
}

/// The same for a call on a communicator, whose other ranks may wait for it if it is refused.
#[inline]
pub(crate) fn submit_on(comm: Handle, what: Refused, prepare: impl FnOnce() -> Result<Item>) -> Result<()> {
    let note = |failure: &Failure| {
        if let Ok(comm) = COMMS.get(comm) {
            comm.note_refusal(what, "call", failure);
        }
    };
    submit(|| prepare().inspect_err(note))
}

fn halves(comm: &Comm, call: &Call) -> Option<[Call; 2]> {
    comm.options.mixes_scalars.then(|| call.in_halves()).flatten()
}

fn complete(comm: &Comm) -> Result<()> {
    if IS_ON_CPU { Ok(comm.made()?.synchronize()?) } else { Ok(()) }
}

impl Group {
    const EMPTY: Group = Group { depth: 0, failure: None, jobs: Vec::new(), calls: Vec::new(), one_sided: Vec::new() };

    fn add(&mut self, item: Result<Item>) -> Result<()> {
        if let Err(failure) = &item {
            self.failure.get_or_insert_with(|| failure.clone());
        }
        match item? {
            Item::Job(job) => self.jobs.push(job),
            Item::Call(comm, call) => match halves(&comm, &call) {
                Some(halves) => self.calls.extend(halves.map(|half| (Arc::clone(&comm), half))),
                None => self.calls.push((comm, call)),
            },
            Item::OneSided(comm, operation) => self.one_sided.push((comm, operation, self.calls.len())),
            Item::Nothing => {}
        }
        Ok(())
    }

    /// Jobs come first, then calls, then puts and signals, and last the waits for those of others.
    pub(crate) fn run(mut self) -> Result<()> {
        if let Some(failure) = self.failure.take() {
            for (comm, _) in &self.calls {
                comm.note_refusal(Refused::Call, "group", &failure);
            }
            for job in &self.jobs {
                job.comm.note_refusal(Refused::SetUp, "group", &failure);
            }
            self.cancel(&failure);
            return Err(failure);
        }
        let goes_on = job::run(take(&mut self.jobs))?;
        let launched = self.launch();
        if let Err(failure) = &launched {
            self.calls.iter().for_each(|(comm, _)| comm.note_refusal(Refused::Call, "group", failure));
        }
        let comms = self.calls.iter().map(|(comm, _)| comm).chain(self.one_sided.iter().map(|(comm, ..)| comm));
        // Even after a failure, each must have let go of the caller's buffers.
        comms.map(|comm| complete(comm)).fold(launched, Result::and)?;
        if goes_on { Err(Failure::IN_PROGRESS) } else { Ok(()) }
    }

    /// Runs nothing, and guesses how many microseconds the calls would take.
    pub(crate) fn estimate(self) -> Result<f32> {
        const LAUNCH: f32 = 5.0;
        const BYTES_A_MICROSECOND: f32 = 100e3;
        let time =
            |(comm, call): &(Arc<Comm>, Call)| Ok(LAUNCH + call.traffic(comm.made()?.size()) / BYTES_A_MICROSECOND);
        let total = self.failure.clone().map_or_else(|| self.calls.iter().map(time).sum(), Err);
        self.cancel(&misuse!("its group was only simulated"));
        total
    }

    fn cancel(self, failure: &Failure) {
        self.jobs.into_iter().for_each(|job| job.cancel(failure));
    }

    fn launch<'a>(&'a self) -> Result<()> {
        let without_channels = self.one_sided.iter().filter(|(comm, ..)| !comm.has_channels());
        job::run_now(
            without_channels.map(|(comm, ..)| Job::new(Arc::clone(comm), |comm| comm.channels().map(drop))).collect(),
        )?;

        // Launches that share a stream must go out in one order on all ranks. quoit's own is that in which the communicators
        // began to be made, which can differ for those that were made side by side.
        let mut comms: Vec<_> = self.calls.iter().map(|(comm, _)| comm).collect();
        comms.sort_by_key(|comm| comm.serial);
        comms.dedup_by_key(|comm| comm.serial);
        let mut group = quoit::Group::new();
        let mut begun = comms.iter().map(|comm| comm.usable()).collect::<Result<Vec<_>>>()?;
        for made in &begun {
            group.on(made);
        }
        let roles = uneven::roles(&self.calls, &self.one_sided)?;
        let mut one_sided = self.one_sided.iter().peekable();
        for place in 0..=self.calls.len() {
            while let Some((comm, operation, _)) = one_sided.next_if(|(.., after)| *after == place) {
                operation.note_in(&group.on(comm.usable()?))?;
            }
            if let Some((comm, call)) = self.calls.get(place) {
                match roles.get(&place) {
                    None => call.add_to(&group.on(comm.made()?))?,
                    Some(Role::Leads(run)) => run.add_to(&group.on(comm.made()?))?,
                    Some(Role::Follows) => {}
                }
            }
        }
        self.calls.iter().try_for_each(|(_, call)| call.announce())?;
        group.end_in_order()?;

        let (waits, others): (Vec<_>, Vec<_>) =
            self.one_sided.iter().partition(|(_, operation, _)| operation.is_wait());
        let issue = |(comm, operation, _): &'a (Arc<Comm>, OneSided, usize)| {
            operation.issue(comm)?;
            begun.push(comm.made()?);
            Ok(())
        };
        let issued = others.into_iter().chain(waits).try_for_each(issue);
        if issued.is_err() {
            // What has begun could be waiting for what now never will.
            begun.iter().for_each(|made| made.revoke());
        }
        issued
    }
}
