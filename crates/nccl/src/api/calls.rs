// SPDX-License-Identifier: Apache-2.0
//! Collectives, sends and receives.

use std::ffi::c_int;

use crate::abi::{Address, Stream};
use crate::arguments;
use crate::call::{Call, Operation};
use crate::comm::{COMMS, Comm};
use crate::export::export;
use crate::failure::Result;
use crate::group::{self, Item};
use crate::handles::Handle;

export!(
    fn ncclAllReduce(
        from: Address,
        to: Address,
        count: usize,
        code: c_int,
        op: c_int,
        comm: Handle,
        stream: Stream,
    ) -> Result<()> {
        submit([from, to], (count, code), comm, stream, |on| Ok(Operation::AllReduce(on.operator(op)?)))
    }

    fn ncclReduceScatter(
        from: Address,
        to: Address,
        count: usize,
        code: c_int,
        op: c_int,
        comm: Handle,
        stream: Stream,
    ) -> Result<()> {
        submit([from, to], (count, code), comm, stream, |on| Ok(Operation::ReduceScatter(on.operator(op)?)))
    }

    fn ncclReduce(
        from: Address,
        to: Address,
        count: usize,
        code: c_int,
        op: c_int,
        root: c_int,
        comm: Handle,
        stream: Stream,
    ) -> Result<()> {
        submit([from, to], (count, code), comm, stream, |on| {
            Ok(Operation::Reduce(on.operator(op)?, on.rank("root", root)?))
        })
    }

    fn ncclBroadcast(
        from: Address,
        to: Address,
        count: usize,
        code: c_int,
        root: c_int,
        comm: Handle,
        stream: Stream,
    ) -> Result<()> {
        submit([from, to], (count, code), comm, stream, |on| on.rank("root", root).map(Operation::Broadcast))
    }

    fn ncclBcast(buffer: Address, count: usize, code: c_int, root: c_int, comm: Handle, stream: Stream) -> Result<()> {
        submit([buffer, buffer], (count, code), comm, stream, |on| on.rank("root", root).map(Operation::Broadcast))
    }

    fn ncclGather(
        from: Address,
        to: Address,
        count: usize,
        code: c_int,
        root: c_int,
        comm: Handle,
        stream: Stream,
    ) -> Result<()> {
        submit([from, to], (count, code), comm, stream, |on| on.rank("root", root).map(Operation::Gather))
    }

    fn ncclScatter(
        from: Address,
        to: Address,
        count: usize,
        code: c_int,
        root: c_int,
        comm: Handle,
        stream: Stream,
    ) -> Result<()> {
        submit([from, to], (count, code), comm, stream, |on| on.rank("root", root).map(Operation::Scatter))
    }

    fn ncclAllGather(
        from: Address,
        to: Address,
        count: usize,
        code: c_int,
        comm: Handle,
        stream: Stream,
    ) -> Result<()> {
        submit([from, to], (count, code), comm, stream, |_| Ok(Operation::AllGather))
    }

    fn ncclAlltoAll(from: Address, to: Address, count: usize, code: c_int, comm: Handle, stream: Stream) -> Result<()> {
        submit([from, to], (count, code), comm, stream, |_| Ok(Operation::AllToAll))
    }

    fn ncclSend(from: Address, count: usize, code: c_int, peer: c_int, comm: Handle, stream: Stream) -> Result<()> {
        submit([from, 0], (count, code), comm, stream, |on| on.rank("peer", peer).map(Operation::Send))
    }

    fn ncclRecv(to: Address, count: usize, code: c_int, peer: c_int, comm: Handle, stream: Stream) -> Result<()> {
        submit([0, to], (count, code), comm, stream, |on| on.rank("peer", peer).map(Operation::Recv))
    }
);

impl Comm {
    pub(super) fn rank(&self, role: &str, rank: c_int) -> Result<usize> {
        arguments::rank(role, rank, self.made()?.size())
    }
}

#[inline]
fn submit(
    [input, output]: [Address; 2],
    (count, code): (usize, c_int),
    comm: Handle,
    stream: Stream,
    operation: impl FnOnce(&Comm) -> Result<Operation>,
) -> Result<()> {
    group::submit(|| {
        let comm = COMMS.get(comm)?;
        comm.usable()?;
        let call = Call {
            operation: operation(&comm)?,
            input,
            output,
            count,
            data_type: arguments::data_type(code)?,
            stream: stream.into(),
        };
        Ok(Item::Call(comm, call))
    })
}
