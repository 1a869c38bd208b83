// SPDX-License-Identifier: Apache-2.0
//! Random values, one for each rank, whose reduction is the same in any order.

use fastrand::Rng;

use super::element::{Element, Kind};
use super::operator::{Operator, scalar_of};
use super::workspace::POISON;

/// Fills `inputs` with each rank's bits, and returns those of their reduction, or 0 without an
/// operator. No output looks like poison, so an element that was never written always shows.
pub(super) fn draw(rng: &mut Rng, element: Element, operator: Option<Operator>, inputs: &mut [u64]) -> u64 {
    let spare_bits = 64 - 8 * element.size() as u32;
    let is_poison = |bits: u64| (bits ^ u64::from_le_bytes([POISON; 8])) << spare_bits == 0;
    let unpoisoned = |draw: &mut dyn FnMut() -> u64| loop {
        let bits = draw();
        if !is_poison(bits) {
            break bits;
        }
    };
    match (operator, element.kind) {
        (None, _) => {
            inputs.fill_with(|| unpoisoned(&mut || rng.u64(..)));
            0
        }
        (Some(operator), Kind::Integer { signed }) => {
            unpoisoned(&mut || integers(rng, operator, signed, spare_bits, inputs))
        }
        (Some(operator), Kind::Float { exact_up_to, encode }) => {
            encode(floats(rng, operator, exact_up_to, inputs.len(), |rank, value| inputs[rank] = encode(value)))
        }
    }
}

/// Integers wrap, so any bits will do.
fn integers(rng: &mut Rng, operator: Operator, signed: bool, spare_bits: u32, inputs: &mut [u64]) -> u64 {
    // Even factors would soon make every product zero.
    inputs.fill_with(|| rng.u64(..) | u64::from(operator == Operator::Prod));
    let number = |bits: u64| match signed {
        true => i128::from((bits << spare_bits) as i64 >> spare_bits),
        false => i128::from(bits << spare_bits >> spare_bits),
    };
    let all = inputs.iter().copied();
    match operator {
        Operator::Sum => all.fold(0, u64::wrapping_add),
        Operator::Prod => all.fold(1, u64::wrapping_mul),
        Operator::Min => all.map(number).fold(i128::MAX, i128::min) as u64,
        Operator::Max => all.map(number).fold(i128::MIN, i128::max) as u64,
        Operator::Avg => (number(all.fold(0, u64::wrapping_add)) / inputs.len() as i128) as u64,
        Operator::PremulSum => {
            all.enumerate().map(|(rank, bits)| bits.wrapping_mul(scalar_of(rank).into())).fold(0, u64::wrapping_add)
        }
    }
}

/// Every partial result is a whole number of magnitude up to `limit`, so none is rounded.
fn floats(rng: &mut Rng, operator: Operator, limit: i64, ranks: usize, mut give: impl FnMut(usize, f64)) -> f64 {
    // Ranks take their parts in turn from a random one, so each matters to some elements.
    let first = rng.usize(..ranks);
    let turns = (first..ranks).chain(0..first).zip(0..);
    match operator {
        Operator::Sum | Operator::Avg | Operator::PremulSum => {
            // An 8-bit type can have fewer whole numbers than there are ranks; the rest give zero.
            let terms = limit.min(ranks as i64);
            let mut sum = 0;
            for (rank, turn) in turns {
                let term = if turn < terms { rng.i64(-limit / terms..=limit / terms) } else { 0 };
                let scalar = if operator == Operator::PremulSum { scalar_of(rank) } else { 1 };
                give(rank, term as f64 / f64::from(scalar));
                sum += term;
            }
            sum as f64 / if operator == Operator::Avg { ranks as f64 } else { 1.0 }
        }
        Operator::Prod => {
            let mut product = 1;
            for (rank, turn) in turns {
                let factor = if turn == 0 { rng.i64(1..=limit) } else { 1 } * if rng.bool() { 1 } else { -1 };
                give(rank, factor as f64);
                product *= factor;
            }
            product as f64
        }
        Operator::Min | Operator::Max => {
            // The winner is drawn first, or among many ranks it would nearly always be the limit.
            let winner = rng.i64(1 - limit..=limit);
            let sign = if operator == Operator::Max { 1 } else { -1 };
            for (rank, turn) in turns {
                give(rank, (sign * if turn == 0 { winner } else { rng.i64(-limit..winner) }) as f64);
            }
            (sign * winner) as f64
        }
    }
}
