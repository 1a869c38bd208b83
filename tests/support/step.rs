// SPDX-License-Identifier: Apache-2.0
//! One rank's part in a call or a message, with its buffers made and its results known.

use quoit::{Communicator, Group, Op, Result, Scalar};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::call::{COLLECTIVES, Call, OPERATORS, Operator, REDUCTIONS};
use super::guarded::{Guarded, blank};
use super::number::Number;
use super::order::Order;
use super::values::{any_scalar, any_values, exact_scalar, exact_values, random_for};
use super::{Held, Job, Mapping, reference};

/// A call, and all that may differ between its ranks.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub call: Call,
    /// How far into its buffer each range begins: the same everywhere, or else at random.
    pub offset: Option<usize>,
    /// The same on every rank, or else at random.
    pub in_place: Option<bool>,
    pub seed: u64,
}

impl Case {
    pub fn aligned(call: Call) -> Case {
        Case { call, offset: Some(0), in_place: Some(false), seed: call.count as u64 }
    }

    pub fn ragged(call: Call) -> Case {
        Case { offset: None, in_place: None, ..Case::aligned(call) }
    }
}

/// Each reduction with each operator, and each collective that only moves data.
pub fn every_call_on(data_type: quoit::DataType, count: usize) -> Vec<Case> {
    let reductions = REDUCTIONS.into_iter().flat_map(|collective| OPERATORS.map(|operator| (collective, operator)));
    let moves = COLLECTIVES.into_iter().filter(|collective| !collective.reduces()).map(|moves| (moves, Operator::Sum));
    let case = |(index, (collective, operator))| {
        let call = Call { collective, data_type, operator, count: count + index, root: index % 3 };
        if index % 2 == 0 { Case::aligned(call) } else { Case::ragged(call) }
    };
    reductions.chain(moves).enumerate().map(case).collect()
}

/// Steps in the same lane are matched by their order. Others may be swapped within a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Collectives,
    To(usize),
    From(usize),
}

/// A step of any element type.
pub trait Step {
    fn lane(&self) -> Lane;
    fn issue(&mut self, comm: &Communicator) -> Result<()>;
    fn join<'a>(&'a mut self, group: &mut Group<'a>, comm: &'a Communicator) -> Result<()>;
    /// Waits for the step, and says what is wrong with its buffers, if anything is.
    fn verdict(&self) -> Result<(), String>;
    #[cfg(feature = "cuda")]
    fn contents(&self) -> Vec<u64>;
}

struct CallStep<T> {
    case: Case,
    op: Op,
    /// `None` if the call is in place.
    input: Option<Guarded<T>>,
    output: Guarded<T>,
    _scalar: Option<Mapping<T>>,
}

/// Each rank's step. If the `order` is unknown, the inputs are such that it cannot matter.
pub fn call_steps<T: Number>(comms: &Job, case: Case, order: &Order) -> Held<Box<dyn Step>> {
    let (Case { call, .. }, ranks, random) = (case, comms.size(), &mut SmallRng::seed_from_u64(case.seed));
    let rounds = T::FRACTION_BITS.is_some() && !matches!(call.operator, Operator::Min | Operator::Max);
    let exact = rounds && call.collective.reduces() && matches!(order, Order::Unknown);
    let draw = |rank: usize| match call.lengths(rank, ranks).0 {
        count if exact => (exact_values(random, count, call.operator, (rank, ranks)), exact_scalar::<T>(rank)),
        count => (any_values(random, count), any_scalar(random)),
    };
    let (inputs, scalars): (Vec<Vec<T>>, Vec<T>) = (0..ranks).map(draw).unzip();
    let results = reference::outputs_in(order, &call, &inputs, &scalars);

    let seed = random.random();
    let step = |comm: &Communicator| {
        let random = &mut random_for(comm.rank(), seed);
        let (values, result) = (&inputs[comm.rank()], &results[comm.rank()]);
        let [from, to] = [(); 2].map(|()| case.offset.unwrap_or_else(|| random.random_range(0..17)));
        let (input, mut output, at);
        if call.collective.works_in_place() && case.in_place.unwrap_or_else(|| random.random()) {
            let mut whole = blank(values.len().max(result.len()));
            let start = |len| if len == 0 || len == whole.len() { 0 } else { call.part(comm.rank()).start };
            let (values_at, result_at) = (start(values.len()), start(result.len()));
            whole[values_at..][..values.len()].copy_from_slice(values);
            (input, output, at) = (None, Guarded::new(comm, to, &whole), result_at);
        } else {
            // A buffer that is ignored may have any length.
            let ignored = blank(if random.random() && !call.collective.has_counts() { call.count * ranks } else { 0 });
            let given = if values.is_empty() { &ignored } else { values };
            let room = if result.is_empty() { &ignored } else { &blank(result.len()) };
            (input, output, at) = (Some(Guarded::new(comm, from, given)), Guarded::new(comm, to, room), 0);
        }
        if call.collective.reduces() {
            output.expect_reduced(at, result)
        } else {
            output.expect_moved(at, result)
        }

        let scalar = scalars[comm.rank()];
        let on_device = call.collective.reduces() && call.operator == Operator::PreMulSumOnDevice;
        let mapping = on_device.then(|| Mapping::new(comm, &[scalar]));
        let scalar = match &mapping {
            // SAFETY: the step keeps the mapping, and each test keeps its steps until they have ended.
            Some(mapping) => unsafe { Scalar::on_device(mapping.address(), T::DATA_TYPE) },
            None => Scalar::new(scalar),
        };
        Box::new(CallStep { case, op: call.operator.op(Some(scalar)), input, output, _scalar: mapping }) as _
    };
    comms.map(step)
}

impl<T: Number> Step for CallStep<T> {
    fn lane(&self) -> Lane {
        Lane::Collectives
    }

    fn issue(&mut self, comm: &Communicator) -> Result<()> {
        self.case.call.issue(comm, (self.input.as_ref().map(Guarded::slice), self.output.slice_mut()), self.op)
    }

    fn join<'a>(&'a mut self, group: &mut Group<'a>, comm: &'a Communicator) -> Result<()> {
        self.case.call.join(group, comm, (self.input.as_ref().map(Guarded::slice), self.output.slice_mut()), self.op)
    }

    fn verdict(&self) -> Result<(), String> {
        self.output.verdict().map_err(|wrong| format!("{:?}: output: {wrong}", self.case))?;
        self.input.iter().try_for_each(Guarded::verdict).map_err(|wrong| format!("{:?}: input: {wrong}", self.case))
    }

    #[cfg(feature = "cuda")]
    fn contents(&self) -> Vec<u64> {
        self.output.contents()
    }
}

struct MessageStep<T> {
    lane: Lane,
    buffer: Guarded<T>,
}

/// The sender's step and the receiver's, each with an alignment of its own, and with its rank, if that is held.
pub fn message_steps<T: Number>(
    comms: &Job,
    (from, to): (usize, usize),
    count: usize,
    random: &mut SmallRng,
) -> Vec<(usize, Box<dyn Step>)> {
    let values = any_values::<T>(random, count);
    let [first, second] = [(); 2].map(|()| if random.random() { 0 } else { random.random_range(0..17) });
    let ends = [(from, Lane::To(to), first, &values), (to, Lane::From(from), second, &blank(count))];
    let step = |(rank, lane, offset, before): (usize, Lane, usize, &Vec<T>)| {
        let mut buffer = Guarded::new(&comms[rank], offset, before);
        buffer.expect_moved(0, &values);
        (rank, Box::new(MessageStep { lane, buffer }) as _)
    };
    ends.into_iter().filter(|(rank, ..)| comms.holds(*rank)).map(step).collect()
}

impl<T: Number> Step for MessageStep<T> {
    fn lane(&self) -> Lane {
        self.lane
    }

    fn issue(&mut self, comm: &Communicator) -> Result<()> {
        match self.lane {
            Lane::To(peer) => comm.send(self.buffer.slice(), peer),
            Lane::From(peer) => comm.recv(self.buffer.slice_mut(), peer),
            Lane::Collectives => unreachable!(),
        }
    }

    fn join<'a>(&'a mut self, group: &mut Group<'a>, comm: &'a Communicator) -> Result<()> {
        match self.lane {
            Lane::To(peer) => group.on(comm).send(self.buffer.slice(), peer),
            Lane::From(peer) => group.on(comm).recv(self.buffer.slice_mut(), peer),
            Lane::Collectives => unreachable!(),
        }
    }

    fn verdict(&self) -> Result<(), String> {
        self.buffer.verdict().map_err(|wrong| format!("{:?}, {}: {wrong}", self.lane, T::DATA_TYPE))
    }

    #[cfg(feature = "cuda")]
    fn contents(&self) -> Vec<u64> {
        self.buffer.contents()
    }
}
