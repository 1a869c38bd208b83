// SPDX-License-Identifier: Apache-2.0
//! The collectives, sends and receives, which a communicator queues at once, and its place in a group at the group's end.
// The arguments are those of the raw calls.
#![allow(clippy::too_many_arguments)]

use std::sync::Arc;

use pyo3::prelude::*;
use quoit::Routing;
use quoit::tools::Refused;

use crate::call::{self, Arguments, Call, Format, Pending, Span};
use crate::completion::Completion;
use crate::error::invalid;
use crate::handle::Handle;
use crate::settings::natural;

type Object<'a, 'py> = &'a Bound<'py, PyAny>;

/// None for a call in a group.
type Queued = PyResult<Option<Completion>>;

#[pyclass(frozen, subclass, generic, module = "quoit")]
pub(crate) struct Calls {
    pub(crate) handle: Arc<Handle>,
    pub(crate) group: Option<Arc<Pending>>,
}

impl Calls {
    fn call<'py>(
        &self,
        py: Python<'py>,
        name: &str,
        (stream, wait): (Option<Object>, Option<bool>),
        make: impl FnOnce(Arguments<'_, 'py>) -> PyResult<Call>,
    ) -> Queued {
        let rank = self.handle.get(py)?;
        let made = match (&self.group, wait) {
            (Some(_), Some(_)) => Err(invalid(py, "a call in a group cannot wait; give `wait` to the group's `end`")),
            _ => Arguments::new(py, &rank, stream).and_then(make),
        };
        let call = made.map_err(|error| rank.refuse(py, Refused::Call, name, error))?;
        match &self.group {
            Some(group) => group.add(py, call).map(|()| None),
            None => call::queue(py, vec![call], wait).map(Some),
        }
    }
}

/// Finishes a call with a raw one, which is given its stream last.
macro_rules! finish {
    ($arguments:ident, $method:ident($($argument:expr),*)) => {
        // SAFETY: `Arguments` has checked each array's device, length and layout, and whether it may be written. On the CPU
        // the rank keeps the arrays alive until the call has ended. On a GPU the stream is the caller's, who answers for
        // the memory there as for that of any kernel.
        Ok($arguments.finish(move |member, stream| unsafe { member.$method($($argument,)* stream) }))
    };
}

/// The addresses of parts that may lie anywhere, and their counts in quoit's elements.
fn scattered(parts: &[Span], width: usize) -> (Vec<u64>, Vec<usize>) {
    parts.iter().map(|part| (part.address, part.len * width)).unzip()
}

#[pymethods]
impl Calls {
    #[pyo3(signature = (input, output=None, *, op="sum", stream=None, wait=None))]
    fn all_reduce(
        &self,
        input: Object,
        output: Option<Object>,
        op: &str,
        stream: Option<Object>,
        wait: Option<bool>,
    ) -> Queued {
        self.call(input.py(), "all_reduce", (stream, wait), |mut arguments| {
            let (input, output) = arguments.both(input, output)?;
            let (Format { data_type, width }, op) = arguments.reduced(op)?;
            finish!(arguments, all_reduce_raw(input.address, output.address, input.len * width, data_type, op))
        })
    }

    #[pyo3(signature = (input, output=None, *, root, op="sum", stream=None, wait=None))]
    fn reduce(
        &self,
        input: Object,
        output: Option<Object>,
        root: i64,
        op: &str,
        stream: Option<Object>,
        wait: Option<bool>,
    ) -> Queued {
        self.call(input.py(), "reduce", (stream, wait), |mut arguments| {
            let root = natural(arguments.py, "the root", root)?;
            let (input, output) = match root == arguments.own_rank() {
                true => arguments.both(input, output)?,
                false => (arguments.input(input, "the input")?, Span::default()),
            };
            let (Format { data_type, width }, op) = arguments.reduced(op)?;
            finish!(arguments, reduce_raw(input.address, output.address, input.len * width, data_type, op, root))
        })
    }

    #[pyo3(signature = (input, output=None, *, root, stream=None, wait=None))]
    fn broadcast(
        &self,
        input: Object,
        output: Option<Object>,
        root: i64,
        stream: Option<Object>,
        wait: Option<bool>,
    ) -> Queued {
        self.call(input.py(), "broadcast", (stream, wait), |mut arguments| {
            let root = natural(arguments.py, "the root", root)?;
            let (input, output) = arguments.both(input, output)?;
            let Format { data_type, width } = arguments.moved()?;
            finish!(arguments, broadcast_raw(input.address, output.address, input.len * width, data_type, root))
        })
    }

    #[pyo3(signature = (input, output, *, stream=None, wait=None))]
    fn all_gather(&self, input: Object, output: Object, stream: Option<Object>, wait: Option<bool>) -> Queued {
        self.call(input.py(), "all_gather", (stream, wait), |mut arguments| {
            let (input, output) = (arguments.input(input, "the input")?, arguments.output(output, "the output")?);
            arguments.expect_parts("the output", output, input)?;
            let Format { data_type, width } = arguments.moved()?;
            finish!(arguments, all_gather_raw(input.address, output.address, input.len * width, data_type))
        })
    }

    #[pyo3(signature = (input, outputs, *, stream=None, wait=None))]
    fn all_gather_v(
        &self,
        input: Object,
        outputs: Vec<Bound<PyAny>>,
        stream: Option<Object>,
        wait: Option<bool>,
    ) -> Queued {
        self.call(input.py(), "all_gather_v", (stream, wait), |mut arguments| {
            arguments.expect_one_each("outputs", outputs.len())?;
            let input = arguments.input(input, "the input")?;
            let parts = outputs.iter().map(|part| arguments.output(part, "an output")).collect::<PyResult<Vec<_>>>()?;
            arguments.expect_len("this rank's output", parts[arguments.own_rank()], input.len)?;
            let Format { data_type, width } = arguments.moved()?;
            let (addresses, counts) = scattered(&parts, width);
            finish!(arguments, all_gather_v_raw(input.address, &addresses, &counts, data_type))
        })
    }

    #[pyo3(signature = (input, output, *, op="sum", stream=None, wait=None))]
    fn reduce_scatter(
        &self,
        input: Object,
        output: Object,
        op: &str,
        stream: Option<Object>,
        wait: Option<bool>,
    ) -> Queued {
        self.call(input.py(), "reduce_scatter", (stream, wait), |mut arguments| {
            let (input, output) = (arguments.input(input, "the input")?, arguments.output(output, "the output")?);
            arguments.expect_parts("the input", input, output)?;
            let (Format { data_type, width }, op) = arguments.reduced(op)?;
            finish!(arguments, reduce_scatter_raw(input.address, output.address, output.len * width, data_type, op))
        })
    }

    #[pyo3(signature = (inputs, output, *, op="sum", stream=None, wait=None))]
    fn reduce_scatter_v(
        &self,
        inputs: Vec<Bound<PyAny>>,
        output: Object,
        op: &str,
        stream: Option<Object>,
        wait: Option<bool>,
    ) -> Queued {
        self.call(output.py(), "reduce_scatter_v", (stream, wait), |mut arguments| {
            arguments.expect_one_each("inputs", inputs.len())?;
            let output = arguments.output(output, "the output")?;
            let parts = inputs.iter().map(|part| arguments.input(part, "an input")).collect::<PyResult<Vec<_>>>()?;
            arguments.expect_len("this rank's input", parts[arguments.own_rank()], output.len)?;
            let (Format { data_type, width }, op) = arguments.reduced(op)?;
            let (addresses, counts) = scattered(&parts, width);
            finish!(arguments, reduce_scatter_v_raw(&addresses, output.address, &counts, data_type, op))
        })
    }

    #[pyo3(signature = (input, output=None, *, root, stream=None, wait=None))]
    fn gather(
        &self,
        input: Object,
        output: Option<Object>,
        root: i64,
        stream: Option<Object>,
        wait: Option<bool>,
    ) -> Queued {
        self.call(input.py(), "gather", (stream, wait), |mut arguments| {
            let (root, input) = (natural(arguments.py, "the root", root)?, arguments.input(input, "the input")?);
            let mut whole = Span::default();
            if root == arguments.own_rank() {
                let output = output.ok_or_else(|| invalid(arguments.py, "the root needs an output"))?;
                whole = arguments.output(output, "the output")?;
                arguments.expect_parts("the output", whole, input)?;
            }
            let Format { data_type, width } = arguments.moved()?;
            finish!(arguments, gather_raw(input.address, whole.address, input.len * width, data_type, root))
        })
    }

    #[pyo3(signature = (input, output, *, root, stream=None, wait=None))]
    fn scatter(
        &self,
        input: Option<Object>,
        output: Object,
        root: i64,
        stream: Option<Object>,
        wait: Option<bool>,
    ) -> Queued {
        self.call(output.py(), "scatter", (stream, wait), |mut arguments| {
            let (root, output) = (natural(arguments.py, "the root", root)?, arguments.output(output, "the output")?);
            let mut whole = Span::default();
            if root == arguments.own_rank() {
                let input = input.ok_or_else(|| invalid(arguments.py, "the root needs an input"))?;
                whole = arguments.input(input, "the input")?;
                arguments.expect_parts("the input", whole, output)?;
            }
            let Format { data_type, width } = arguments.moved()?;
            finish!(arguments, scatter_raw(whole.address, output.address, output.len * width, data_type, root))
        })
    }

    #[pyo3(signature = (input, output=None, *, stream=None, wait=None))]
    fn all_to_all(&self, input: Object, output: Option<Object>, stream: Option<Object>, wait: Option<bool>) -> Queued {
        self.call(input.py(), "all_to_all", (stream, wait), |mut arguments| {
            let ((input, output), size) = (arguments.both(input, output)?, arguments.size());
            if input.len % size != 0 {
                return Err(invalid(arguments.py, format_args!("{} elements make no {size} equal parts", input.len)));
            }
            let Format { data_type, width } = arguments.moved()?;
            finish!(arguments, all_to_all_raw(input.address, output.address, input.len / size * width, data_type))
        })
    }

    #[pyo3(signature = (input, output, *, sends=None, receives=None, routing=None, stream=None, wait=None))]
    fn all_to_all_v(
        &self,
        input: Object,
        output: Object,
        sends: Option<Vec<i64>>,
        receives: Option<Vec<i64>>,
        routing: Option<Object>,
        stream: Option<Object>,
        wait: Option<bool>,
    ) -> Queued {
        self.call(input.py(), "all_to_all_v", (stream, wait), |mut arguments| {
            let (input, output) = (arguments.input(input, "the input")?, arguments.output(output, "the output")?);
            let (py, Format { data_type, width }) = (arguments.py, arguments.moved()?);
            let in_values = |counts: Vec<i64>| -> PyResult<Vec<usize>> {
                counts.into_iter().map(|count| Ok(natural(py, "a count", count)?.saturating_mul(width))).collect()
            };
            let routing = match (sends, receives, routing) {
                (Some(sends), Some(receives), None) => Routing::from_counts(&in_values(sends)?, &in_values(receives)?),
                (None, None, Some(_)) if width > 1 => {
                    return Err(invalid(
                        py,
                        "a routing on the device needs real numbers of a type that quoit can reduce",
                    ));
                }
                (None, None, Some(table)) => {
                    let (table, size) = (arguments.table(table, "the routing")?, arguments.size());
                    arguments.expect_len("the routing", table, 4 * size)?;
                    let row = |index: usize| table.address + (index * size * size_of::<u64>()) as u64;
                    // SAFETY: each row has a value for each rank, and the table is one of the call's arrays.
                    unsafe { Routing::from_raw(row(0), row(1), row(2), row(3)) }
                }
                _ => return Err(invalid(py, "give both `sends` and `receives`, or else `routing`")),
            };
            let (input_len, output_len) = (input.len * width, output.len * width);
            finish!(
                arguments,
                all_to_all_v_raw(input.address, input_len, output.address, output_len, &routing, data_type)
            )
        })
    }

    #[pyo3(signature = (*, stream=None, wait=None))]
    fn barrier(&self, py: Python, stream: Option<Object>, wait: Option<bool>) -> Queued {
        // With no stream to hold back, it is of use only by holding back the caller.
        let wait = wait.or((stream.is_none() && self.group.is_none()).then_some(true));
        self.call(py, "barrier", (stream, wait), |arguments| match arguments.stream() {
            Some(_) => finish!(arguments, barrier_raw()),
            None => Ok(arguments.finish(|member, _| member.barrier())),
        })
    }

    #[pyo3(signature = (input, peer, *, stream=None, wait=None))]
    fn send(&self, input: Object, peer: i64, stream: Option<Object>, wait: Option<bool>) -> Queued {
        self.call(input.py(), "send", (stream, wait), |mut arguments| {
            let (peer, input) = (natural(arguments.py, "the peer", peer)?, arguments.input(input, "the input")?);
            let Format { data_type, width } = arguments.moved()?;
            finish!(arguments, send_raw(input.address, input.len * width, data_type, peer))
        })
    }

    #[pyo3(signature = (output, peer, *, without_timeout=false, stream=None, wait=None))]
    fn recv(
        &self,
        output: Object,
        peer: i64,
        without_timeout: bool,
        stream: Option<Object>,
        wait: Option<bool>,
    ) -> Queued {
        self.call(output.py(), "recv", (stream, wait), |mut arguments| {
            let (peer, output) = (natural(arguments.py, "the peer", peer)?, arguments.output(output, "the output")?);
            let Format { data_type, width } = arguments.moved()?;
            match without_timeout {
                true => {
                    finish!(arguments, recv_without_timeout_raw(output.address, output.len * width, data_type, peer))
                }
                false => finish!(arguments, recv_raw(output.address, output.len * width, data_type, peer)),
            }
        })
    }
}
