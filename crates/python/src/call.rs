// SPDX-License-Identifier: Apache-2.0
//! One call: checking its arrays against each other, and queueing it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use quoit::{DataType, Group, Member, Op, RawStream};

use crate::array::{self, Array, ElementType};
use crate::completion::Completion;
use crate::error::{OrRaise, invalid, is_interruption};
use crate::rank::{self, Rank, lock};

/// Adds a call to a group. It is sound while the call's arrays live.
pub(crate) type Issue = Box<dyn FnOnce(&Member) -> quoit::Result<()> + Send>;

pub(crate) struct Call {
    pub(crate) rank: Arc<Rank>,
    issue: Issue,
    arrays: Vec<Py<PyAny>>,
}

/// Queues `calls` as one group. Unless `wait` says otherwise, it waits for them if any is on the CPU, which has no stream
/// to keep the caller from reading a result too early.
pub(crate) fn queue(py: Python, calls: Vec<Call>, wait: Option<bool>) -> PyResult<Completion> {
    let (ranks, (issues, arrays)): (Vec<_>, (Vec<_>, Vec<_>)) =
        calls.into_iter().map(|Call { rank, issue, arrays }| (rank, (issue, arrays))).unzip();
    ranks.iter().for_each(|rank| rank.caller.store(rank::this_thread(), Relaxed));
    let outcome = py.detach(|| gather(ranks.iter().zip(issues))?.end_with_completion());
    // Some may have been queued in spite of an error.
    ranks.iter().zip(arrays).for_each(|(rank, arrays)| rank.keep(arrays));
    let completion = Completion::new(outcome.map_err(|error| rank::report(py, &ranks, &error))?, &ranks);
    if wait.unwrap_or_else(|| ranks.iter().any(|rank| !rank.comm.device().is_cuda())) {
        completion.wait_until(py, None)?;
    }
    Ok(completion)
}

/// The calls of a group, until it ends.
pub(crate) struct Pending(Mutex<Option<Vec<Call>>>);

const ENDED: &str = "the group has ended";

impl Pending {
    pub(crate) fn new() -> Pending {
        Pending(Mutex::new(Some(Vec::new())))
    }

    pub(crate) fn has_ended(&self) -> bool {
        lock(&self.0).is_none()
    }

    pub(crate) fn add(&self, py: Python, call: Call) -> PyResult<()> {
        let added = lock(&self.0).as_mut().map(|calls| calls.push(call));
        added.ok_or_else(|| invalid(py, ENDED))
    }

    pub(crate) fn end(&self, py: Python, wait: Option<bool>) -> PyResult<Completion> {
        let calls = lock(&self.0).take();
        queue(py, calls.ok_or_else(|| invalid(py, ENDED))?, wait)
    }

    /// Drops them as a group that was never ended, which quoit makes known to the caller and to the ranks that wait.
    pub(crate) fn abandon(&self) {
        let calls = lock(&self.0).take().unwrap_or_default();
        let (ranks, issues): (Vec<_>, Vec<_>) = calls.into_iter().map(|call| (call.rank, call.issue)).unzip();
        drop(gather(ranks.iter().zip(issues)));
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.abandon();
    }
}

fn gather<'a>(calls: impl Iterator<Item = (&'a Arc<Rank>, Issue)>) -> quoit::Result<Group<'a>> {
    let mut group = Group::new();
    for (rank, issue) in calls {
        issue(&group.on(&rank.comm))?;
    }
    Ok(group)
}

/// An array as the raw calls take it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Span {
    pub(crate) address: u64,
    /// Of the array's elements, each of which may be several of quoit's.
    pub(crate) len: usize,
}

/// The arguments of a call that have been taken so far.
pub(crate) struct Arguments<'a, 'py> {
    pub(crate) py: Python<'py>,
    rank: &'a Arc<Rank>,
    /// Until an array has told it, None.
    stream: Option<RawStream>,
    /// That of the first array, with its name.
    element: Option<(ElementType, &'static str)>,
    arrays: Vec<Py<PyAny>>,
}

/// How quoit sees a call's elements: each as `width` values of one of its own types.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub(crate) data_type: DataType,
    pub(crate) width: usize,
}

impl<'a, 'py> Arguments<'a, 'py> {
    pub(crate) fn new(py: Python<'py>, rank: &'a Arc<Rank>, stream: Option<&Bound<PyAny>>) -> PyResult<Self> {
        let stream = match (stream, rank.comm.device().is_cuda()) {
            (Some(_), false) => return Err(invalid(py, "a stream was given, and the communicator is on the CPU")),
            (None, false) => Some(RawStream::NULL),
            (stream, true) => stream.map(array::stream).transpose()?,
        };
        Ok(Arguments { py, rank, stream, element: None, arrays: Vec::new() })
    }

    pub(crate) fn size(&self) -> usize {
        self.rank.comm.size()
    }

    pub(crate) fn own_rank(&self) -> usize {
        self.rank.comm.rank()
    }

    pub(crate) fn stream(&self) -> Option<RawStream> {
        self.stream
    }

    pub(crate) fn input(&mut self, object: &Bound<PyAny>, name: &'static str) -> PyResult<Span> {
        let array = self.array(object, name)?;
        self.add(array, name)
    }

    pub(crate) fn output(&mut self, object: &Bound<PyAny>, name: &'static str) -> PyResult<Span> {
        let array = self.array(object, name)?;
        if array.is_read_only {
            return Err(invalid(self.py, format_args!("{name} is read-only")));
        }
        self.add(array, name)
    }

    /// An input and an output of one length. With no output the call is in place.
    pub(crate) fn both(&mut self, input: &Bound<PyAny>, output: Option<&Bound<PyAny>>) -> PyResult<(Span, Span)> {
        let Some(output) = output else { return self.output(input, "the array").map(|span| (span, span)) };
        let (input, output) = (self.input(input, "the input")?, self.output(output, "the output")?);
        self.expect_len("the output", output, input.len)?;
        Ok((input, output))
    }

    /// Counts and offsets in device memory, whose type is not that of the call's elements.
    pub(crate) fn table(&mut self, object: &Bound<PyAny>, name: &'static str) -> PyResult<Span> {
        let Array { address, len, element, owner, .. } = self.array(object, name)?;
        if !matches!(element.number(), Some(DataType::I64 | DataType::U64)) {
            return Err(invalid(self.py, format_args!("{name} is of {element}, and must be of int64 or uint64")));
        }
        self.arrays.push(owner);
        Ok(Span { address, len })
    }

    fn array(&mut self, object: &Bound<PyAny>, name: &str) -> PyResult<Array> {
        let device = self.rank.comm.device();
        if let (None, Some(ordinal)) = (self.stream, device.cuda_ordinal()) {
            self.stream = match array::current_stream(object, ordinal) {
                Err(error) if is_interruption(self.py, &error) => return Err(error),
                // If it cannot be asked, that is likely for a reason that the next step puts better.
                answer => answer.ok().flatten(),
            };
        }
        let array = Array::new(object, name, device, self.stream.unwrap_or(RawStream::NULL))?;
        let no_stream =
            || invalid(self.py, format_args!("{name} does not tell its stream, so the call needs `stream=`"));
        self.stream.map(|_| array).ok_or_else(no_stream)
    }

    fn add(&mut self, Array { address, len, element, owner, .. }: Array, name: &'static str) -> PyResult<Span> {
        let (first, first_name) = *self.element.get_or_insert((element, name));
        if element != first {
            return Err(invalid(self.py, format_args!("{name} is of {element}, and {first_name} of {first}")));
        }
        self.arrays.push(owner);
        Ok(Span { address, len })
    }

    pub(crate) fn expect_len(&self, name: &str, span: Span, len: usize) -> PyResult<()> {
        let wrong = || invalid(self.py, format_args!("{name} has {} elements, and must have {len}", span.len));
        (span.len == len).then_some(()).ok_or_else(wrong)
    }

    /// Checks that `whole` has `part` once for each rank.
    pub(crate) fn expect_parts(&self, name: &str, whole: Span, part: Span) -> PyResult<()> {
        self.expect_len(name, whole, part.len.saturating_mul(self.size()))
    }

    pub(crate) fn expect_one_each(&self, name: &str, len: usize) -> PyResult<()> {
        let wrong = || invalid(self.py, format_args!("there are {len} {name}, and {} ranks", self.size()));
        (len == self.size()).then_some(()).ok_or_else(wrong)
    }

    /// For a call that only moves its elements. Those of a type that quoit lacks go as bytes.
    pub(crate) fn moved(&self) -> PyResult<Format> {
        let Some((element, name)) = self.element else { return Ok(Format { data_type: DataType::U8, width: 1 }) };
        let in_bits = || invalid(self.py, format_args!("{name} is of {element}, which does not fill whole bytes"));
        let (bytes, data_type) = (element.bytes().ok_or_else(in_bits)?, element.number().unwrap_or(DataType::U8));
        Ok(Format { data_type, width: bytes / data_type.size() })
    }

    pub(crate) fn reduced(&self, op: &str) -> PyResult<(Format, Op)> {
        let op = op.parse().or_raise(self.py)?;
        let is_linear = matches!(op, Op::Sum | Op::Average);
        match self.element {
            Some((element, _)) if element.number().is_none() || element.is_complex() && !is_linear => {
                Err(invalid(self.py, format_args!("quoit has no {op} of {element}")))
            }
            _ => Ok((self.moved()?, op)),
        }
    }

    pub(crate) fn finish(self, issue: impl FnOnce(&Member, RawStream) -> quoit::Result<()> + Send + 'static) -> Call {
        let stream = self.stream.unwrap_or(RawStream::NULL);
        Call { rank: Arc::clone(self.rank), issue: Box::new(move |member| issue(member, stream)), arrays: self.arrays }
    }
}
