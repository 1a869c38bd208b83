// SPDX-License-Identifier: Apache-2.0
//! The safe calls, which a communicator and a member of a group both offer.

use crate::base::call::Verb;
use crate::rank::request::Request;
use crate::{Communicator, Element, Member, Op, Result, Routing, Slice, SliceMut};

/// A member of a group has one lifetime for all its buffers, and a communicator one for each call.
macro_rules! calls {
    ($($a:lifetime)?) => {
        /// Reduces every rank's `input`, element by element, into every rank's `output`.
        pub fn all_reduce<$($a,)? T: Element>(
            &self,
            input: impl Into<Slice<'a, T>>,
            output: impl Into<SliceMut<'a, T>>,
            op: Op,
        ) -> Result<()> {
            self.issue(Verb::AllReduce(op), |comm, verb| Request::new(comm, verb, input.into(), output.into()))
        }

        /// Does an [`all_reduce`](Self::all_reduce) whose result replaces its input.
        pub fn all_reduce_in_place<$($a,)? T: Element>(
            &self,
            values: impl Into<SliceMut<'a, T>>,
            op: Op,
        ) -> Result<()> {
            self.issue(Verb::AllReduce(op), |comm, verb| Request::in_place(comm, verb, values.into()))
        }

        /// Joins every rank's `input`, in rank order, in every rank's `output`.
        pub fn all_gather<$($a,)? T: Element>(
            &self,
            input: impl Into<Slice<'a, T>>,
            output: impl Into<SliceMut<'a, T>>,
        ) -> Result<()> {
            self.issue(Verb::AllGather, |comm, verb| Request::new(comm, verb, input.into(), output.into()))
        }

        /// Does an [`all_gather`](Self::all_gather) whose input is this rank's part of `values`.
        pub fn all_gather_in_place<$($a,)? T: Element>(&self, values: impl Into<SliceMut<'a, T>>) -> Result<()> {
            self.issue(Verb::AllGather, |comm, verb| Request::in_place(comm, verb, values.into()))
        }

        /// Does an [`all_gather`](Self::all_gather) to which rank *r* gives `counts[r]` elements. All ranks must have
        /// the same `counts`, any of which may be zero, and `output` holds their total.
        pub fn all_gather_v<$($a,)? T: Element>(
            &self,
            input: impl Into<Slice<'a, T>>,
            output: impl Into<SliceMut<'a, T>>,
            counts: &[usize],
        ) -> Result<()> {
            self.issue(Verb::AllGatherV, |comm, verb| Request::uneven(comm, verb, input.into(), output.into(), counts))
        }

        /// Does an [`all_gather_v`](Self::all_gather_v) whose input is this rank's part of `values`.
        pub fn all_gather_v_in_place<$($a,)? T: Element>(
            &self,
            values: impl Into<SliceMut<'a, T>>,
            counts: &[usize],
        ) -> Result<()> {
            self.issue(Verb::AllGatherV, |comm, verb| Request::uneven_in_place(comm, verb, values.into(), counts))
        }

        /// Reduces every rank's `input`, and gives part *r* of the result to rank *r*.
        pub fn reduce_scatter<$($a,)? T: Element>(
            &self,
            input: impl Into<Slice<'a, T>>,
            output: impl Into<SliceMut<'a, T>>,
            op: Op,
        ) -> Result<()> {
            self.issue(Verb::ReduceScatter(op), |comm, verb| Request::new(comm, verb, input.into(), output.into()))
        }

        /// Does a [`reduce_scatter`](Self::reduce_scatter) whose result replaces this rank's part of `values`.
        pub fn reduce_scatter_in_place<$($a,)? T: Element>(
            &self,
            values: impl Into<SliceMut<'a, T>>,
            op: Op,
        ) -> Result<()> {
            self.issue(Verb::ReduceScatter(op), |comm, verb| Request::in_place(comm, verb, values.into()))
        }

        /// Does a [`reduce_scatter`](Self::reduce_scatter) from which rank *r* gets `counts[r]` elements. All ranks must
        /// have the same `counts`, any of which may be zero, and `input` holds their total.
        pub fn reduce_scatter_v<$($a,)? T: Element>(
            &self,
            input: impl Into<Slice<'a, T>>,
            output: impl Into<SliceMut<'a, T>>,
            counts: &[usize],
            op: Op,
        ) -> Result<()> {
            self.issue(Verb::ReduceScatterV(op), |comm, verb| {
                Request::uneven(comm, verb, input.into(), output.into(), counts)
            })
        }

        /// Does a [`reduce_scatter_v`](Self::reduce_scatter_v) whose result replaces this rank's part of `values`.
        pub fn reduce_scatter_v_in_place<$($a,)? T: Element>(
            &self,
            values: impl Into<SliceMut<'a, T>>,
            counts: &[usize],
            op: Op,
        ) -> Result<()> {
            self.issue(Verb::ReduceScatterV(op), |comm, verb| {
                Request::uneven_in_place(comm, verb, values.into(), counts)
            })
        }

        /// Copies the root's `input` to every rank's `output`. Other ranks' inputs are ignored.
        pub fn broadcast<$($a,)? T: Element>(
            &self,
            input: impl Into<Slice<'a, T>>,
            output: impl Into<SliceMut<'a, T>>,
            root: usize,
        ) -> Result<()> {
            self.issue(Verb::Broadcast { root }, |comm, verb| Request::new(comm, verb, input.into(), output.into()))
        }

        /// Does a [`broadcast`](Self::broadcast) from the root's `values` to the other ranks'.
        pub fn broadcast_in_place<$($a,)? T: Element>(
            &self,
            values: impl Into<SliceMut<'a, T>>,
            root: usize,
        ) -> Result<()> {
            self.issue(Verb::Broadcast { root }, |comm, verb| Request::in_place(comm, verb, values.into()))
        }

        /// Reduces every rank's `input` into the root's `output`. Other ranks' outputs are ignored.
        pub fn reduce<$($a,)? T: Element>(
            &self,
            input: impl Into<Slice<'a, T>>,
            output: impl Into<SliceMut<'a, T>>,
            op: Op,
            root: usize,
        ) -> Result<()> {
            self.issue(Verb::Reduce { op, root }, |comm, verb| Request::new(comm, verb, input.into(), output.into()))
        }

        /// Does a [`reduce`](Self::reduce) whose result replaces the root's input.
        pub fn reduce_in_place<$($a,)? T: Element>(
            &self,
            values: impl Into<SliceMut<'a, T>>,
            op: Op,
            root: usize,
        ) -> Result<()> {
            self.issue(Verb::Reduce { op, root }, |comm, verb| Request::in_place(comm, verb, values.into()))
        }

        /// Joins every rank's `input`, in rank order, in the root's `output`. Other ranks' outputs are ignored.
        pub fn gather<$($a,)? T: Element>(
            &self,
            input: impl Into<Slice<'a, T>>,
            output: impl Into<SliceMut<'a, T>>,
            root: usize,
        ) -> Result<()> {
            self.issue(Verb::Gather { root }, |comm, verb| Request::new(comm, verb, input.into(), output.into()))
        }

        /// Does a [`gather`](Self::gather) in which the root gives all parts, with its own filled in,
        /// and other ranks give only theirs.
        pub fn gather_in_place<$($a,)? T: Element>(
            &self,
            values: impl Into<SliceMut<'a, T>>,
            root: usize,
        ) -> Result<()> {
            self.issue(Verb::Gather { root }, |comm, verb| Request::in_place(comm, verb, values.into()))
        }

        /// Gives part *r* of the root's `input` to rank *r*. Other ranks' inputs are ignored.
        pub fn scatter<$($a,)? T: Element>(
            &self,
            input: impl Into<Slice<'a, T>>,
            output: impl Into<SliceMut<'a, T>>,
            root: usize,
        ) -> Result<()> {
            self.issue(Verb::Scatter { root }, |comm, verb| Request::new(comm, verb, input.into(), output.into()))
        }

        /// Does a [`scatter`](Self::scatter) in which the root gives all parts, and keeps its own,
        /// and other ranks give room for theirs.
        pub fn scatter_in_place<$($a,)? T: Element>(
            &self,
            values: impl Into<SliceMut<'a, T>>,
            root: usize,
        ) -> Result<()> {
            self.issue(Verb::Scatter { root }, |comm, verb| Request::in_place(comm, verb, values.into()))
        }

        /// Sends part *r* of `input` to rank *r*, and puts what rank *r* sends in part *r* of `output`.
        pub fn all_to_all<$($a,)? T: Element>(
            &self,
            input: impl Into<Slice<'a, T>>,
            output: impl Into<SliceMut<'a, T>>,
        ) -> Result<()> {
            self.issue(Verb::AllToAll, |comm, verb| Request::new(comm, verb, input.into(), output.into()))
        }

        /// Does an [`all_to_all`](Self::all_to_all) whose result replaces its input. It first copies `values`, and so needs
        /// as much device memory again.
        pub fn all_to_all_in_place<$($a,)? T: Element>(&self, values: impl Into<SliceMut<'a, T>>) -> Result<()> {
            self.issue(Verb::AllToAll, |comm, verb| Request::in_place(comm, verb, values.into()))
        }

        /// Does an [`all_to_all`](Self::all_to_all) with a count and an offset for each rank. What one rank
        /// sends to another must be as long as what that one receives from it.
        pub fn all_to_all_v<$($a,)? T: Element>(
            &self,
            input: impl Into<Slice<'a, T>>,
            output: impl Into<SliceMut<'a, T>>,
            routing: &Routing<'a>,
        ) -> Result<()> {
            self.issue(Verb::AllToAllV, |comm, verb| {
                Request::new(comm, verb, input.into(), output.into())?.routed(comm, routing)
            })
        }

        /// Ends on no rank until every rank has begun it. Like all calls, it only queues.
        pub fn barrier(&self) -> Result<()> {
            self.issue(Verb::Barrier, |comm, _| Request::barrier(comm))
        }

        /// Sends `input` to `peer`. A pair's sends and receives are matched in order, and must have the
        /// same length and type.
        ///
        /// Up to 8 messages and 1 MiB are buffered for each pair, and such a send may end before its receive has begun.
        /// Any other waits for it. So ranks that exchange more than that, and a rank that sends to itself, need a
        /// [`Group`](crate::Group).
        pub fn send<$($a,)? T: Element>(&self, input: impl Into<Slice<'a, T>>, peer: usize) -> Result<()> {
            self.issue(Verb::Send { peer }, |comm, _| Request::send(comm, input.into(), peer))
        }

        /// Receives into `output` what `peer` [`send`](Self::send)s.
        pub fn recv<$($a,)? T: Element>(&self, output: impl Into<SliceMut<'a, T>>, peer: usize) -> Result<()> {
            let verb = Verb::Recv { peer, has_timeout: true };
            self.issue(verb, |comm, verb| Request::in_place(comm, verb, output.into()))
        }

        /// Does a [`recv`](Self::recv) that may wait for ever, as a worker does for its next request.
        ///
        /// It has no deadline and no stall warning, and waits on after `peer` has had a call refused. It still ends if `peer` dies or
        /// leaves, if this rank is aborted, if a call fails on any rank, or in a deadlock. In a group all this holds for the
        /// communicator's other sends and receives too, as they run as one.
        pub fn recv_without_timeout<$($a,)? T: Element>(
            &self,
            output: impl Into<SliceMut<'a, T>>,
            peer: usize,
        ) -> Result<()> {
            let verb = Verb::Recv { peer, has_timeout: false };
            self.issue(verb, |comm, verb| Request::in_place(comm, verb, output.into()))
        }
    };
}

/// Calls on buffers, and on anything else that makes a [`Slice`].
impl Communicator {
    calls!('a);
}

/// Calls on buffers, and on anything else that makes a [`Slice`].
impl<'a> Member<'_, 'a> {
    calls!();
}
