// SPDX-License-Identifier: Apache-2.0
//! Puts, signals, and waits for them.

use std::ffi::{c_int, c_uint};

use crate::abi::{Address, SignalWait, Stream};
use crate::arguments;
use crate::comm::{COMMS, Comm};
use crate::export::export;
use crate::failure::{Result, invalid};
use crate::group::{self, Item};
use crate::handles::Handle;
use crate::one_sided::{Action, OneSided, Put};
use crate::pointers::In;
use crate::window::{Position, Window};

export!(
    fn ncclPutSignal(
        source: Address,
        count: usize,
        code: c_int,
        peer: c_int,
        window: Handle,
        offset: usize,
        signal: c_int,
        context: c_int,
        flags: c_uint,
        comm: Handle,
        stream: Stream,
    ) -> Result<()> {
        submit(comm, stream, |comm| {
            let peer = other_end(comm, peer, [signal, context], flags)?;
            let bytes = count.saturating_mul(arguments::data_type(code)?.size());
            let target = Window::named(comm, window)?;
            target.check_range(peer, offset, bytes)?;
            if bytes == 0 {
                return Ok(Action::Signal { peer, after: None });
            } else if peer == comm.made()?.rank()
                && source.abs_diff(target.made()?.address() + offset as u64) < bytes as u64
            {
                return Err(invalid!("a put of rank {peer} to itself overlaps its source"));
            }
            let from = Window::around(comm, source, bytes);
            let from = from.ok_or_else(|| invalid!("the {bytes} bytes to put, at {source:#x}, are not in a window"))?;
            Ok(Action::Signal {
                peer,
                after: Some(Put { from, to: Position { window: target, offset }, bytes, is_queued: false }),
            })
        })
    }

    fn ncclSignal(
        peer: c_int,
        signal: c_int,
        context: c_int,
        flags: c_uint,
        comm: Handle,
        stream: Stream,
    ) -> Result<()> {
        submit(comm, stream, |comm| {
            Ok(Action::Signal { peer: other_end(comm, peer, [signal, context], flags)?, after: None })
        })
    }

    fn ncclWaitSignal(count: c_int, waits: In<SignalWait>, comm: Handle, stream: Stream) -> Result<()> {
        submit(comm, stream, |comm| {
            let check = |SignalWait { count, peer, signal, context }| {
                Ok((
                    other_end(comm, peer, [signal, context], 0)?,
                    arguments::positive("signals to wait for", count)? as u64,
                ))
            };
            let waits = waits.list("signalDescs", arguments::positive("descriptors", count)?)?;
            waits.into_iter().map(check).collect::<Result<_>>().map(Action::Wait)
        })
    }
);

fn other_end(comm: &Comm, peer: c_int, [signal, context]: [c_int; 2], flags: c_uint) -> Result<usize> {
    if (signal, context, flags) != (0, 0, 0) {
        return Err(invalid!("sigIdx, ctx and flags must be 0, and are {signal}, {context} and {flags}"));
    }
    comm.rank("peer", peer)
}

fn submit(comm: Handle, stream: Stream, action: impl FnOnce(&Comm) -> Result<Action>) -> Result<()> {
    group::submit(|| {
        let comm = COMMS.get(comm)?;
        let action = comm.usable().and_then(|_| action(&comm))?;
        Ok(Item::OneSided(comm, OneSided { action, stream: stream.into() }))
    })
}
