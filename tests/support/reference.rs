// SPDX-License-Identifier: Apache-2.0
//! What a collective should give, worked out one element at a time with none of quoit's code.

use super::call::{Call, Collective, Operator};
use super::number::{Number, Wide};
use super::order::Order;
use super::ramp;

/// In rank order, in the wide type, rounded once. Only a pre-multiplied sum reads `scalars`.
pub fn reduce<T: Number>(operator: Operator, inputs: &[Vec<T>], scalars: &[T]) -> Vec<T> {
    reduce_across(&[(0..inputs.len()).collect()], operator, inputs, scalars)
}

/// The same on each of the `hosts`. Then the first of those pair up, until a power of two are left, and then all do, again
/// and again. Each pair's result is rounded too.
pub fn reduce_across<T: Number>(hosts: &[Vec<usize>], operator: Operator, inputs: &[Vec<T>], scalars: &[T]) -> Vec<T> {
    let column = |index: usize| {
        let term = |&rank: &usize| match inputs[rank][index].widen() {
            value if operator.takes_a_scalar() => (value.times(scalars[rank].widen()), 1),
            value => (value, 1),
        };
        let mut nodes =
            Vec::from_iter(hosts.iter().map(|ranks| node::<T>(operator, ranks.iter().map(term), inputs.len())));
        while nodes.len() > 1 {
            let (count, pairs) = (nodes.len(), nodes.len() - nodes.len().next_power_of_two() / 2);
            for pair in 0..pairs {
                let terms = [2 * pair, 2 * pair + 1].map(|at| (nodes[at].0.widen(), nodes[at].1));
                nodes[pair] = node(operator, terms.into_iter(), inputs.len());
            }
            nodes.drain(pairs..count.min(2 * pairs));
        }
        nodes[0].0
    };
    (0..inputs[0].len()).map(column).collect()
}

/// Reduces `terms`, each of which comes with how many of the job's `ranks` are in it, as does the result. Until all are, a
/// float's average is their sum over the next power of two.
fn node<T: Number>(
    operator: Operator,
    terms: impl Iterator<Item = (T::Wide, usize)> + Clone,
    ranks: usize,
) -> (T, usize) {
    let combine = |so_far: T::Wide, next: T::Wide| match operator {
        Operator::Product => so_far.times(next),
        Operator::Min | Operator::Max if so_far.is_nan() => so_far,
        Operator::Min if next.is_nan() || next.is_below(so_far) => next,
        Operator::Max if next.is_nan() || so_far.is_below(next) => next,
        Operator::Min | Operator::Max => so_far,
        _ => so_far.plus(next),
    };
    let count: usize = terms.clone().map(|(_, count)| count).sum();
    if operator != Operator::Average || T::FRACTION_BITS.is_none() {
        let total = T::narrow(terms.map(|(term, _)| term).reduce(combine).unwrap());
        let divides = operator == Operator::Average && count == ranks;
        return (if divides { T::narrow(total.widen().over(ranks)) } else { total }, count);
    }
    let sum_over = |shrinking: f64| {
        let term =
            |(term, count): (T::Wide, usize)| term.times(Wide::near(count.next_power_of_two() as f64 / shrinking));
        terms.clone().map(term).reduce(combine).unwrap()
    };
    let shrinking = if sum_over(1.0).is_finite() { 1.0 } else { 65536.0 };
    let (total, divisor) = (sum_over(shrinking), if count == ranks { ranks } else { count.next_power_of_two() });
    let average = T::narrow(total.over(divisor).times(Wide::near(shrinking)));
    // Partial results that were rounded up must not take it past the largest finite value, which comes just before infinity.
    (T::with_bits(average.bits() - u64::from(total.is_finite() && !average.widen().is_finite())), count)
}

/// Each rank's output, which is empty where the call ignores it.
pub fn outputs<T: Number>(call: &Call, inputs: &[Vec<T>], scalars: &[T]) -> Vec<Vec<T>> {
    outputs_in(&Order::Unknown, call, inputs, scalars)
}

/// The same, with reductions in that `order`, or in rank order if it is unknown.
pub fn outputs_in<T: Number>(order: &Order, call: &Call, inputs: &[Vec<T>], scalars: &[T]) -> Vec<Vec<T>> {
    use Collective::*;
    let reduced = match order {
        _ if !call.collective.reduces() => Vec::new(),
        Order::Tree(hosts) => reduce_across(hosts, call.operator, inputs, scalars),
        Order::Unknown => reduce(call.operator, inputs, scalars),
    };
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
