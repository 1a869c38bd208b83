// SPDX-License-Identifier: Apache-2.0
//! A checked call, with the buffers or the stream that it is to be ordered on.

use crate::base::call::Extent;
use crate::base::call::{Call, Verb};
use crate::device::Reach;
use crate::rank::Comm;
use crate::rank::loan::Loan;
use crate::rank::parts::Parts;
use crate::rank::routing::{Routing, Table};
use crate::rank::storage::Storage;
use crate::{Check, DataType, Element, Error, RawStream, Result, Slice, SliceMut};

/// It is sound to run: its memory is in `reads`, `writes` and `loans`, or is vouched for by a raw call.
pub(crate) struct Request<'a> {
    pub(crate) call: Call,
    pub(crate) table: Option<Table<'a>>,
    /// Those of a call that has a count for each rank.
    pub(crate) parts: Option<Parts>,
    /// The input and the routing, if they are in buffers.
    pub(crate) reads: [Option<&'a Storage>; 2],
    /// The output likewise, and whether all of its buffer is replaced.
    pub(crate) writes: Option<(&'a Storage, bool)>,
    /// The input, the output and the routing, if they are the caller's own and the call is safe.
    loans: [Option<Loan<'a>>; 3],
    /// The caller's stream, for a raw call or that of a loan.
    pub(crate) stream: Option<RawStream>,
    pub(crate) reach: Reach,
    /// The addresses of the input and of the output as they were given, even if the call ignores them.
    pub(crate) given: [u64; 2],
}

impl<'a> Request<'a> {
    pub(crate) fn new<T: Element>(
        comm: &Comm,
        verb: Verb,
        input: Slice<'a, T>,
        output: SliceMut<'a, T>,
    ) -> Result<Self> {
        Request::on_slices(comm, verb, input, output.0)
    }

    /// `values` is the longer of the two buffers. If there is a shorter, it is this rank's part of that.
    pub(crate) fn in_place<T: Element>(comm: &Comm, verb: Verb, values: SliceMut<'a, T>) -> Result<Self> {
        let (values, [inputs, outputs]) = (values.0, verb.parts(comm.rank(), comm.size())?);
        let count = count_of("buffer", values.len(), inputs.max(outputs))?;
        let own = comm.rank() * count..(comm.rank() + 1) * count;
        let view =
            |parts| if parts == 1 && inputs.max(outputs) > 1 { values.narrowed(own.clone()) } else { Ok(values) };
        Request::on_slices(comm, verb, view(inputs)?, view(outputs)?)
    }

    /// A call with a count for each rank, whose parts lie end to end.
    pub(crate) fn uneven<T: Element>(
        comm: &Comm,
        verb: Verb,
        input: Slice<'a, T>,
        output: SliceMut<'a, T>,
        counts: &[usize],
    ) -> Result<Self> {
        let (output, gathers) = (output.0, matches!(verb, Verb::AllGatherV));
        let ((name, all), (own_name, own)) =
            if gathers { (("output", output), ("input", input)) } else { (("input", input), ("output", output)) };
        let (ranges, rank) = (Parts::ranges(counts, comm.size(), name, all.len())?, comm.rank());
        if own.len() != counts[rank] {
            return Err(Error::invalid(format_args!(
                "the {own_name} has {} elements, and the count of rank {rank} is {}",
                own.len(),
                counts[rank]
            )));
        }
        let addresses =
            Vec::from_iter(ranges.iter().map(|range| all.address() + (range.start * size_of::<T>()) as u64));
        let (call, parts) = Parts::check(comm, verb, own.address(), &addresses, counts, T::DATA_TYPE)?;
        let given = [input.address(), output.address()];
        Request { parts: Some(parts), given, ..Request::bare(comm, call)? }.on(comm, Some(input), Some(output))
    }

    /// The same, where `values` has all the parts, and this rank's is the other buffer.
    pub(crate) fn uneven_in_place<T: Element>(
        comm: &Comm,
        verb: Verb,
        values: SliceMut<'a, T>,
        counts: &[usize],
    ) -> Result<Self> {
        let all = values.0;
        let own = all.narrowed(Parts::ranges(counts, comm.size(), "buffer", all.len())?.swap_remove(comm.rank()))?;
        let (input, output) = if matches!(verb, Verb::AllGatherV) { (own, all) } else { (all, own) };
        Request::uneven(comm, verb, input, SliceMut(output), counts)
    }

    pub(crate) fn barrier(comm: &Comm) -> Result<Self> {
        Request::bare(comm, Call::new(Verb::Barrier, comm.rank(), 0, DataType::U8, [(0, 0); 2])?)
    }

    /// A message of bytes between the rank and itself, which quoit makes for its own ends and so answers for.
    pub(crate) fn to_self(comm: &Comm, receives: bool, bytes: Extent, stream: Option<RawStream>) -> Self {
        let (peer, none) = (comm.rank(), Extent::default());
        let (verb, input, output) = if receives {
            (Verb::Recv { peer, has_timeout: true }, none, bytes)
        } else {
            (Verb::Send { peer }, bytes, none)
        };
        let (count, data_type) = (bytes.bytes, DataType::U8);
        let call = Call { verb, count, data_type, input, output, scalar: none, needs_snapshot: false };
        Request { stream, ..Request::of(call) }
    }

    pub(crate) fn send<T: Element>(comm: &Comm, input: Slice<'a, T>, peer: usize) -> Result<Self> {
        Request::on_slices(comm, Verb::Send { peer }, input, input)
    }

    /// `output` has been borrowed mutably, unless the call ignores it.
    fn on_slices<T: Element>(comm: &Comm, verb: Verb, input: Slice<'a, T>, output: Slice<'a, T>) -> Result<Self> {
        let [inputs, outputs] = verb.parts(comm.rank(), comm.size())?;
        let addresses = [input.address(), output.address()];
        let (input, output) = ((inputs > 0).then_some(input), (outputs > 0).then_some(output));
        let buffers = [input, output].map(|slice| slice.map_or((0, 0), |slice| (slice.address(), slice.len())));
        let [(_, given), (_, room)] = buffers;
        let count = match verb {
            Verb::AllToAllV => 0,
            _ if inputs > 0 => count_of("input", given, inputs)?,
            _ => count_of("output", room, outputs)?,
        };
        if !matches!(verb, Verb::AllToAllV) && count.checked_mul(outputs) != Some(room) {
            let needed = count.saturating_mul(outputs);
            return Err(Error::invalid(format_args!(
                "the input has {given} elements, and the output {room} where {needed} are needed"
            )));
        }
        let call = Call::new(verb, comm.rank(), count, T::DATA_TYPE, buffers)?;
        Request { given: addresses, ..Request::bare(comm, call)? }.on(comm, input, output)
    }

    /// Takes the slices that the call uses.
    fn on<T: Element>(
        mut self,
        comm: &Comm,
        input: Option<Slice<'a, T>>,
        output: Option<Slice<'a, T>>,
    ) -> Result<Self> {
        let is_routed = matches!(self.call.verb, Verb::AllToAllV);
        self.reads[0] = input.and_then(|input| input.storage());
        self.writes = output.and_then(|output| Some((output.storage()?, output.is_whole() && !is_routed)));
        self.stream = output.or(input).and_then(|slice| slice.loan()?.stream());
        for (place, slice) in [input, output].into_iter().enumerate() {
            if let Some(slice) = slice {
                self.loans[place] = self.admit(comm, slice, place == 1)?;
            }
        }
        Ok(self)
    }

    /// Refuses a slice that the rank cannot use on the call's stream, and returns its loan if it has one.
    fn admit<T: Element>(&mut self, comm: &Comm, slice: Slice<'a, T>, is_written: bool) -> Result<Option<Loan<'a>>> {
        let loan = slice.loan();
        let reach = match slice.storage() {
            Some(storage) => storage.check_usable_by(comm).map(|()| storage.reach)?,
            None => {
                loan.map_or(Ok(()), |loan| loan.check_usable_on(&**comm.backend()))?;
                inspect(comm, Extent::new("slice", slice.address(), slice.len(), T::DATA_TYPE)?, is_written)?
            }
        };
        self.reach = self.reach.min(reach);
        match (self.stream, loan.and_then(Loan::stream)) {
            (Some(own), Some(other)) if own != other => {
                Err(Error::invalid("a call's slices are on different streams; give them one with `on_stream`"))
            }
            (Some(_), None) | (None, Some(_)) => {
                Err(Error::invalid("a call cannot take both a slice of cudarc's and a Buffer or a Window"))
            }
            _ => Ok(loan),
        }
    }

    fn bare(comm: &Comm, call: Call) -> Result<Self> {
        inspect(comm, call.scalar, false)?;
        Ok(Request::of(call))
    }

    fn of(call: Call) -> Self {
        Request {
            call,
            table: None,
            parts: None,
            reads: [None; 2],
            writes: None,
            loans: [None; 3],
            stream: None,
            reach: Reach::Peers,
            given: [0; 2],
        }
    }

    /// # Safety
    /// As for [`all_reduce_raw`](crate::Communicator::all_reduce_raw).
    pub(crate) unsafe fn raw(
        comm: &Comm,
        verb: Verb,
        [input, output]: [u64; 2],
        count: usize,
        data_type: DataType,
        stream: RawStream,
    ) -> Result<Self> {
        let [given, room] = verb.parts(comm.rank(), comm.size())?.map(|parts| parts.saturating_mul(count));
        // SAFETY: passed on to the caller.
        unsafe { Request::raw_sized(comm, verb, [(input, given), (output, room)], count, data_type, stream) }
    }

    /// # Safety
    /// As for `raw`.
    pub(crate) unsafe fn raw_sized(
        comm: &Comm,
        verb: Verb,
        buffers: [(u64, usize); 2],
        count: usize,
        data_type: DataType,
        stream: RawStream,
    ) -> Result<Self> {
        check_stream(comm, stream)?;
        let call = Call::new(verb, comm.rank(), count, data_type, buffers)?;
        let reach = inspect(comm, call.input, false)?.min(inspect(comm, call.output, true)?);
        Ok(Request {
            stream: Some(stream),
            reach,
            given: buffers.map(|(address, _)| address),
            ..Request::bare(comm, call)?
        })
    }

    /// A call with a count and an address for each rank's part, and `own` as its other buffer.
    ///
    /// # Safety
    /// As for `raw`.
    pub(crate) unsafe fn raw_uneven(
        comm: &Comm,
        verb: Verb,
        (own, addresses): (u64, &[u64]),
        counts: &[usize],
        data_type: DataType,
        stream: RawStream,
    ) -> Result<Self> {
        check_stream(comm, stream)?;
        let (call, parts) = Parts::check(comm, verb, own, addresses, counts, data_type)?;
        let gathers = matches!(verb, Verb::AllGatherV);
        let mut reach = inspect(comm, parts.own, !gathers)?;
        // Even parts that lie end to end may be in different allocations.
        for &part in &parts.each {
            reach = reach.min(inspect(comm, part, gathers)?);
        }
        let given = if gathers { [own, call.output.address] } else { [call.input.address, own] };
        Ok(Request { parts: Some(parts), stream: Some(stream), reach, given, ..Request::bare(comm, call)? })
    }

    pub(crate) fn routed(mut self, comm: &Comm, Routing(table): &Routing<'a>) -> Result<Self> {
        for part in table.check(&self.call, comm.size())? {
            inspect(comm, part, false)?;
        }
        if let Table::Buffer(values, _) = table {
            let is_raw = self.stream.is_some() && self.loans().next().is_none();
            if is_raw && values.loan().and_then(Loan::stream).is_none() {
                return Err(Error::invalid("a raw call cannot be ordered after a Buffer; use Routing::from_raw"));
            }
            self.reads[1] = values.storage();
            self.loans[2] = self.admit(comm, *values, false)?;
        }
        Ok(Request { table: Some(table.clone()), ..self })
    }

    pub(super) fn loans(&self) -> impl Iterator<Item = Loan<'a>> {
        self.loans.iter().flatten().copied()
    }

    pub(crate) fn is_message(&self) -> bool {
        matches!(self.call.verb, Verb::Send { .. } | Verb::Recv { .. })
    }

    pub(crate) fn storages(&self) -> impl Iterator<Item = &'a Storage> {
        self.reads.into_iter().flatten().chain(self.writes.map(|(storage, _)| storage))
    }
}

fn check_stream(comm: &Comm, stream: RawStream) -> Result<()> {
    if !comm.device().is_cuda() && stream != RawStream::NULL {
        return Err(Error::invalid("the CPU device takes only the null stream"));
    }
    Ok(())
}

fn count_of(name: &str, len: usize, parts: usize) -> Result<usize> {
    let count = len.checked_div(parts).filter(|count| count * parts == len);
    count.ok_or_else(|| {
        Error::invalid(format_args!("the {name} has {len} elements, which {parts} ranks cannot share equally"))
    })
}

fn inspect(comm: &Comm, Extent { address, bytes }: Extent, is_written: bool) -> Result<Reach> {
    comm.refuse_if_inherited()?;
    if bytes == 0 {
        return Ok(Reach::Peers);
    }
    let inspected = comm.backend().inspect(address, bytes).and_then(|reach| {
        if comm.job.settings.check == Check::Debug {
            comm.registry.check_bounds(address, bytes)?;
            comm.backend().validate(address, bytes, is_written)?;
        }
        Ok(reach)
    });
    // A window has no memory while it is suspended.
    inspected.map_err(|error| comm.registry.resident().err().unwrap_or(error))
}
