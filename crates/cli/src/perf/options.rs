// SPDX-License-Identifier: Apache-2.0
//! The flags of `quoit perf`, and what follows from them.

use std::iter;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{ArgAction, Args, ValueEnum};
use quoit::tools::parse_size;
use quoit::{Algorithm, Config, DataType, Device};
use serde::Serialize;

use super::against::Against;
use super::choice::Choice;
use super::hosts::Hosts;
use super::knobs::Knob;
use super::operator::Operator;
use crate::variable::variable;

pub(super) const MAX_THREADS: usize = 64;
const DEFAULT_BEGIN: usize = 1 << 10;
const DEFAULT_END: usize = 64 << 20;
/// No rank of a benchmark is late for a good reason, so the library's ten minutes are too long.
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args, Clone)]
pub(crate) struct Options {
    /// What to time, or a list such as all_gather,reduce: all_reduce, all_gather, reduce_scatter, broadcast, reduce,
    /// all_to_all, all_to_all_v, all_gather_v, reduce_scatter_v, gather, scatter, barrier, sendrecv. Each may have a
    /// type, an operator or a size of its own, as in reduce_scatter:bf16:avg
    #[arg(value_name = "COLLECTIVE", value_delimiter = ',', num_args = 1, action = ArgAction::Set)]
    #[arg(required_unless_present = "tune")]
    pub(super) collectives: Vec<Choice>,

    /// Where the ranks run
    #[arg(long, ignore_case = true, default_value = if cfg!(feature = "cuda") { "cuda" } else { "cpu" })]
    pub(super) device: DeviceKind,

    /// How many ranks to run as threads, spread over all visible GPUs [default: the launcher's processes, or 2]
    #[arg(long, value_name = "N", value_parser = from_one_to(MAX_THREADS as u64))]
    pub(super) ranks: Option<usize>,

    /// Start so many ranks on this machine, a process each; those that share a GPU need MPS to run at once
    #[arg(long, value_name = "N", value_parser = from_one_to(MAX_THREADS as u64), conflicts_with = "ranks")]
    pub(super) processes: Option<usize>,

    /// This is one of those processes
    #[arg(long, hide = true, requires = "processes")]
    pub(super) child: bool,

    /// Make the ranks pose as so many hosts, or as hosts of these sizes, such as 3,1
    #[arg(long, value_name = "N|SIZES")]
    pub(super) hosts: Option<Hosts>,

    /// The first size, such as 8, 4M or "4 MiB" [default: 1K]
    #[arg(short, long, value_name = "SIZE", value_parser = parse_size)]
    pub(super) begin: Option<usize>,

    /// The last size [default: 64M]
    #[arg(short, long, value_name = "SIZE", value_parser = parse_size)]
    pub(super) end: Option<usize>,

    /// The factor from one size to the next
    #[arg(short, long, value_name = "N", default_value_t = 2)]
    pub(super) factor: usize,

    /// A list of sizes, such as 1K,32K,1M, in place of -b, -e and -f
    #[arg(long, value_delimiter = ',', value_parser = parse_size, conflicts_with_all = ["begin", "end", "factor"])]
    pub(super) sizes: Vec<usize>,

    /// The element types, such as f32,bf16: i8, u8, i32, u32, i64, u64, f16, bf16, f32, f64, f8e4m3, f8e5m2
    #[arg(short = 'd', long = "datatype", value_name = "TYPES", value_delimiter = ',', default_value = "f32")]
    pub(super) data_types: Vec<DataType>,

    /// The operators of the collectives that reduce, such as sum,max
    #[arg(short, long = "op", value_name = "OPS", value_delimiter = ',', ignore_case = true, default_value = "sum")]
    pub(super) operators: Vec<Operator>,

    /// The root of broadcast, reduce, gather and scatter
    #[arg(short, long, value_name = "RANK", default_value_t = 0)]
    pub(super) root: usize,

    /// quoit's schedules, such as auto,ring,hierarchical [default: QUOIT_ALGORITHM, or auto]
    #[arg(long = "algorithm", value_name = "ALGORITHMS", value_delimiter = ',')]
    pub(super) algorithms: Vec<Algorithm>,

    /// Try these values of one of the planner's knobs, such as threads=256,512; repeat it to try every combination
    #[arg(long = "knob", value_name = "NAME=VALUES")]
    pub(super) knobs: Vec<Knob>,

    /// What the buffers are, and whether peers may address them [default: QUOIT_DIRECT, or plain]
    #[arg(long, ignore_case = true)]
    pub(super) buffers: Option<Buffers>,

    /// The most blocks that a rank's kernel takes, for NCCL too
    #[arg(long, value_name = "N", value_parser = from_one_to(128))]
    pub(super) max_blocks: Option<usize>,

    /// Use one buffer for the input and the output, by NCCL's rules
    #[arg(long)]
    pub(super) in_place: bool,

    /// Start the buffers this many elements past an aligned address
    #[arg(long, value_name = "ELEMENTS", default_value_t = 0)]
    pub(super) offset: usize,

    /// Time a peer in the same run: NCCL's library, Open MPI's (libmpi.so.40, under mpirun), or "socket"
    #[arg(long, value_name = "PEER")]
    pub(super) against: Option<Against>,

    /// Make each call a group of so many, which share its buffers equally; for all_reduce, broadcast and reduce
    #[arg(long, value_name = "N", value_parser = from_one_to(1000))]
    pub(super) group: Option<usize>,

    /// Take 5 samples and not 7, verify once, and leave out the copy and the eager times of small calls on a GPU
    #[arg(long)]
    pub(super) brief: bool,

    /// Also time an empty kernel, on a GPU
    #[arg(long)]
    pub(super) empty_kernel: bool,

    /// Print one JSON object a line, in place of the table
    #[arg(long)]
    pub(super) json: bool,

    /// Also draw the times and bandwidths
    #[arg(long, value_name = "FILE.svg")]
    pub(super) plot: Option<PathBuf>,

    /// Measure the links between the ranks, in a minute at most, and write their figures to a file for QUOIT_TUNING
    #[arg(long, value_name = "FILE", conflicts_with_all = [
        "collectives", "begin", "end", "factor", "sizes", "data_types", "operators", "root", "algorithms", "knobs",
        "in_place", "offset", "against", "group", "empty_kernel", "plot",
    ])]
    pub(super) tune: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum DeviceKind {
    Cpu,
    #[value(alias = "gpu")]
    Cuda,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(super) enum Buffers {
    /// Ordinary allocations
    #[default]
    Plain,
    /// The same with no direct access, as between processes
    Staged,
    /// Windows; for NCCL, symmetric ones on ncclMemAlloc
    #[value(alias = "windows")]
    Window,
}

fn from_one_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

impl Options {
    pub(super) fn sizes(&self) -> Result<Vec<usize>> {
        if !self.sizes.is_empty() {
            return Ok(self.sizes.clone());
        }
        let begin = self.begin.unwrap_or(DEFAULT_BEGIN.min(self.end.unwrap_or(usize::MAX)));
        let end = self.end.unwrap_or(DEFAULT_END.max(begin));
        ensure!(self.factor >= 2, "the factor (-f) must be at least 2");
        ensure!(begin <= end, "the last size (-e, {end} bytes) is below the first (-b, {begin} bytes)");
        let sizes = iter::successors(Some(begin), |size| Some(size.checked_mul(self.factor)?.max(1)));
        Ok(sizes.take_while(|&size| size <= end).collect())
    }

    /// Every device that ranks are dealt to, in turn.
    pub(super) fn devices(&self) -> Result<Vec<Device>> {
        Ok(match self.device {
            DeviceKind::Cpu => vec![Device::cpu()],
            DeviceKind::Cuda => Device::all_cuda()?,
        })
    }

    /// The settings for each algorithm. A field overrides its variable, so only flags set one.
    pub(super) fn configs(&self, knobs: &str) -> Vec<(Algorithm, Config)> {
        let mut config = Config::default().knobs(knobs);
        if variable("QUOIT_TIMEOUT").is_none() {
            config = config.timeout(TIMEOUT);
        }
        if self.tune.is_some() {
            // It would rule out schedules that other jobs may use.
            config = config.rank_order(false);
        }
        if let Some(buffers) = self.buffers {
            config = config.direct(buffers != Buffers::Staged);
        }
        if let Some(blocks) = self.max_blocks {
            config = config.max_blocks(blocks);
        }
        if self.algorithms.is_empty() {
            // Only a label: the library reads the variable itself, and rejects a bad one.
            let algorithm = variable("QUOIT_ALGORITHM").and_then(|text| text.parse().ok());
            return vec![(algorithm.unwrap_or(Algorithm::Auto), config)];
        }
        self.algorithms.iter().map(|&algorithm| (algorithm, config.clone().algorithm(algorithm))).collect()
    }
}
