// SPDX-License-Identifier: Apache-2.0
//! The operators, as the flag, quoit and NCCL name them.

use std::ffi::c_int;
use std::fmt;
use std::str::FromStr;

use clap::ValueEnum;
use quoit::Op;

use super::element::Element;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Operator {
    Sum,
    #[value(alias = "product")]
    Prod,
    Min,
    Max,
    #[value(alias = "average")]
    Avg,
    #[value(name = "premul_sum", aliases = ["premul-sum", "premulsum", "mulsum"])]
    PremulSum,
}

/// A rank's scalar for `premul_sum`. Powers of two keep products exact, and two of them show
/// whether each rank's own is used.
pub(super) fn scalar_of(rank: usize) -> u8 {
    2 << (rank % 2)
}

impl Operator {
    pub(super) fn for_quoit(self, element: Element, rank: usize) -> Op {
        match self {
            Operator::Sum => Op::Sum,
            Operator::Prod => Op::Product,
            Operator::Min => Op::Min,
            Operator::Max => Op::Max,
            Operator::Avg => Op::Average,
            Operator::PremulSum => Op::PreMulSum((element.scalar)(scalar_of(rank))),
        }
    }

    /// The `ncclRedOp_t`, if it is built in.
    pub(super) fn nccl_code(self) -> Option<c_int> {
        match self {
            Operator::Sum => Some(0),
            Operator::Prod => Some(1),
            Operator::Max => Some(2),
            Operator::Min => Some(3),
            Operator::Avg => Some(4),
            Operator::PremulSum => None,
        }
    }
}

impl FromStr for Operator {
    type Err = String;

    fn from_str(text: &str) -> Result<Operator, String> {
        let names = || Vec::from_iter(Operator::value_variants().iter().map(Operator::to_string)).join(", ");
        ValueEnum::from_str(text, true).map_err(|_| format!("{text:?} is not one of {}", names()))
    }
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.pad(value.get_name()))
    }
}
