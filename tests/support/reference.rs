// SPDX-License-Identifier: Apache-2.0
//! What a collective should give, worked out one element at a time with none of quoit's code.

use super::call::{Call, Collective, Operator};
use super::number::{Number, Wide};
use super::ramp;

/// In rank order, in the wide type, rounded once. Only a pre-multiplied sum reads `scalars`.
pub fn reduce<T: Number>(operator: Operator, inputs: &[Vec<T>], scalars: &[T]) -> Vec<T> {
    let combine = |so_far: T::Wide, next: T::Wide| match operator {
        Operator::Product => so_far.times(next),
        Operator::Min | Operator::Max if so_far.is_nan() => so_far,
        Operator::Min if next.is_nan() || next.is_below(so_far) => next,
        Operator::Max if next.is_nan() || so_far.is_below(next) => next,
        Operator::Min | Operator::Max => so_far,
        _ => so_far.plus(next),
    };
    let column = |index: usize| {
        let term = |rank: usize| match inputs[rank][index].widen() {
            value if operator.takes_a_scalar() => value.times(scalars[rank].widen()),
            value => value,
        };
        let total = (1..inputs.len()).map(term).fold(term(0), combine);
        T::narrow(match (operator, T::FRACTION_BITS) {
            (Operator::Average, None) => T::narrow(total).widen().over(inputs.len()),
            (Operator::Average, Some(_)) if !total.is_finite() => {
                let shrunk = |rank| term(rank).over(1 << 16);
                let total = (1..inputs.len()).map(shrunk).fold(shrunk(0), combine);
                total.over(inputs.len()).times(Wide::near(65536.0))
            }
            (Operator::Average, Some(_)) => total.over(inputs.len()),
            _ => total,
        })
    };
    (0..inputs[0].len()).map(column).collect()
}

/// Each rank's output, which is empty where the call ignores it.
pub fn outputs<T: Number>(call: &Call, inputs: &[Vec<T>], scalars: &[T]) -> Vec<Vec<T>> {
    use Collective::*;
    let reduced = if call.collective.reduces() { reduce(call.operator, inputs, scalars) } else { Vec::new() };
    let output = |rank: usize| match call.collective {
        Reduce | Gather if rank != call.root => Vec::new(),
        AllReduce | Reduce => reduced.clone(),
        ReduceScatter | ReduceScatterV => reduced[call.part(rank)].to_vec(),
        AllGather | AllGatherV | Gather => inputs.concat(),
        Broadcast => inputs[call.root].clone(),
        Scatter => inputs[call.root][call.part(rank)].to_vec(),
        AllToAll | AllToAllV => inputs.iter().flat_map(|input| &input[call.part(rank)]).copied().collect(),
        Barrier => Vec::new(),
    };
    (0..inputs.len()).map(output).collect()
}

impl Call {
    /// Each rank's output, if each rank's input is the ramp of the rank that is `shift` above it.
    pub fn ramp_outputs(&self, ranks: usize, shift: usize) -> Vec<Vec<f32>> {
        let inputs: Vec<_> = (0..ranks).map(|rank| ramp(rank + shift, self.lengths(rank, ranks).0)).collect();
        outputs(self, &inputs, &[])
    }
}
