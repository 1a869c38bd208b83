// SPDX-License-Identifier: Apache-2.0
//! Which GPU each handle belongs to, and which are current on a thread.

use std::collections::BTreeMap;

use super::refusal::{INVALID_CONTEXT, INVALID_HANDLE, Verdict, fault};
use crate::machine::Gpu;

/// A thread's stack of contexts, in four bits each. It has no destructor, as exit handlers call the driver too.
#[derive(Clone, Copy)]
pub(crate) struct Contexts(u64);

impl Contexts {
    pub(crate) const NONE: Contexts = Contexts(0);

    pub(crate) fn top(self) -> Option<Gpu> {
        (self.0 as usize & 15).checked_sub(1).map(Gpu)
    }

    pub(crate) fn current(self) -> Verdict<Gpu> {
        self.top().map_or_else(|| fault(INVALID_CONTEXT, "no context is current"), Ok)
    }

    pub(crate) fn pushed(self, gpu: Gpu) -> Verdict<Contexts> {
        if self.0.leading_zeros() < 4 {
            return fault(INVALID_CONTEXT, "16 contexts have been pushed, and none popped");
        }
        Ok(Contexts(self.0 << 4 | (gpu.0 as u64 + 1)))
    }

    pub(crate) fn popped(self) -> Contexts {
        Contexts(self.0 >> 4)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Stream,
    Event,
    Module,
    Function,
}

/// `CU_STREAM_PER_THREAD`. It, and the two handles below it, stand for streams of the current context.
const LAST_DEFAULT_STREAM: u64 = 2;

#[derive(Default)]
pub(crate) struct Handles(BTreeMap<(Kind, u64), Gpu>);

impl Handles {
    pub(crate) fn add(&mut self, kind: Kind, handle: u64, owner: Gpu) {
        self.0.insert((kind, handle), owner);
    }

    pub(crate) fn remove(&mut self, kind: Kind, handle: u64) -> Verdict {
        self.owner(kind, handle).map(|_| _ = self.0.remove(&(kind, handle)))
    }

    pub(crate) fn owner(&self, kind: Kind, handle: u64) -> Verdict<Gpu> {
        match self.0.get(&(kind, handle)) {
            Some(&owner) => Ok(owner),
            None => fault(INVALID_HANDLE, format!("{kind:?} {handle:#x} has been destroyed, or was never made")),
        }
    }

    /// The GPU that does a stream's work.
    pub(crate) fn gpu_of(&self, stream: u64, contexts: Contexts) -> Verdict<Gpu> {
        if stream <= LAST_DEFAULT_STREAM { contexts.current() } else { self.owner(Kind::Stream, stream) }
    }

    /// An event is recorded only on a stream of its own context, though any stream may wait for it.
    pub(crate) fn record(&self, event: u64, stream: u64, contexts: Contexts) -> Verdict {
        match (self.owner(Kind::Event, event)?, self.gpu_of(stream, contexts)?) {
            (event, stream) if event == stream => Ok(()),
            (event, stream) => fault(INVALID_HANDLE, format!("the event is of {event}, and the stream of {stream}")),
        }
    }

    /// A kernel and its stream must both be of the current context, whose GPU this returns.
    pub(crate) fn launch(&self, function: u64, stream: u64, contexts: Contexts) -> Verdict<Gpu> {
        let current = contexts.current()?;
        match (self.owner(Kind::Function, function)?, self.gpu_of(stream, contexts)?) {
            owners if owners == (current, current) => Ok(current),
            (kernel, stream) => fault(
                INVALID_HANDLE,
                format!("the kernel is of {kernel}, the stream of {stream} and the current context of {current}"),
            ),
        }
    }
}
