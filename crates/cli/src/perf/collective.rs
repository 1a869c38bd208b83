// SPDX-License-Identifier: Apache-2.0
//! All that differs from one collective to another.

use std::str::FromStr;

use anyhow::Result;
use quoit::{Communicator, RawStream};

use super::dataset::Inputs;
use super::element::Element;
use super::nccl;
use super::operator::Operator;

#[derive(Clone, Copy)]
pub(super) enum Collective {
    AllReduce,
}

/// One rank's buffers for a call.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Shape {
    /// The count that the call is given.
    pub(super) count: usize,
    pub(super) input_bytes: usize,
    pub(super) output_bytes: usize,
}

impl Shape {
    /// The size as nccl-tests has it: that of the larger buffer.
    pub(super) fn bytes(self) -> usize {
        self.input_bytes.max(self.output_bytes)
    }
}

/// One rank's arguments.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub(super) collective: Collective,
    pub(super) input: u64,
    pub(super) output: u64,
    pub(super) count: usize,
    pub(super) element: Element,
    pub(super) operator: Operator,
    pub(super) stream: RawStream,
}

impl Collective {
    const ALL: [Collective; 1] = [Collective::AllReduce];

    pub(super) fn name(self) -> &'static str {
        match self {
            Collective::AllReduce => "all_reduce",
        }
    }

    /// The largest call of no more than `bytes`.
    pub(super) fn shape(self, bytes: usize, element: Element) -> Shape {
        let count = bytes / element.size();
        match self {
            Collective::AllReduce => {
                Shape { count, input_bytes: count * element.size(), output_bytes: count * element.size() }
            }
        }
    }

    /// Bus bandwidth over algorithm bandwidth.
    pub(super) fn bus_factor(self, ranks: usize) -> f64 {
        match self {
            Collective::AllReduce => 2.0 * (ranks - 1) as f64 / ranks as f64,
        }
    }

    /// What the output must hold at `index`, on every rank and at every size.
    pub(super) fn expected(self, inputs: Inputs, operator: Operator, index: usize) -> f64 {
        match self {
            Collective::AllReduce => operator.reduce(inputs.of_all_ranks(index)),
        }
    }
}

impl Call {
    /// # Safety
    /// As for `Library::enqueue`.
    pub(super) unsafe fn on_quoit(&self, comm: &Communicator) -> Result<()> {
        let Call { input, output, count, stream, .. } = *self;
        let (data_type, op) = (self.element.data_type, self.operator.op);
        // SAFETY: passed on to the caller.
        unsafe {
            Ok(match self.collective {
                Collective::AllReduce => comm.all_reduce_raw(input, output, count, data_type, op, stream),
            }?)
        }
    }

    /// # Safety
    /// As for `Library::enqueue`, and `comm` is live.
    pub(super) unsafe fn on_nccl(&self, api: &nccl::Api, comm: nccl::Handle) -> Result<()> {
        let (input, output, stream) = (self.input as _, self.output as _, self.stream.handle());
        let (count, data_type, op) = (self.count, self.element.nccl_code, self.operator.nccl_code);
        // SAFETY: passed on to the caller.
        unsafe {
            match self.collective {
                Collective::AllReduce => {
                    api.check("ncclAllReduce", (api.all_reduce)(input, output, count, data_type, op, comm, stream))
                }
            }
        }
    }
}

impl FromStr for Collective {
    type Err = String;

    fn from_str(text: &str) -> Result<Collective, String> {
        let plain = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
        let found = Collective::ALL.into_iter().find(|collective| plain(collective.name()) == plain(text));
        found.ok_or_else(|| format!("it is not one of {}", Collective::ALL.map(Collective::name).join(", ")))
    }
}
