// SPDX-License-Identifier: Apache-2.0
//! The flags of `quoit perf`, and what follows from them.

use std::iter;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgAction, Args, ValueEnum};
use quoit::tools::parse_size;
use quoit::{Algorithm, Config, DataType, Device, PeerAccess};
use serde::Serialize;

use super::against::Against;
use super::choice::Choice;
use super::hosts::Hosts;
use super::knobs::Knob;
use super::method::{Method, from};
use super::operator::Operator;
use super::pick::Pick;
use crate::variable::variable;

pub(super) const MAX_THREADS: usize = 64;
const DEFAULT_BEGIN: usize = 1 << 10;
const DEFAULT_END: usize = 64 << 20;
const DEFAULT_STEP: usize = 1 << 20;
const MOST_SIZES: usize = 100_000;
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
    #[arg(long, value_name = "N", value_parser = from(1, MAX_THREADS))]
    pub(super) ranks: Option<usize>,

    /// As in nccl-tests: with -t, how many ranks a process has. Each gets a thread
    #[arg(short = 'g', long, value_name = "N", value_parser = from(1, MAX_THREADS), conflicts_with = "ranks")]
    pub(super) ngpus: Option<usize>,

    /// Multiplies -g
    #[arg(short = 't', long, value_name = "N", value_parser = from(1, MAX_THREADS), conflicts_with = "ranks")]
    pub(super) nthreads: Option<usize>,

    /// Start so many ranks on this machine, a process each; those that share a GPU need MPS to run at once
    #[arg(long, value_name = "N", value_parser = from(1, MAX_THREADS), conflicts_with = "ranks")]
    pub(super) processes: Option<usize>,

    /// This is one of those processes
    #[arg(long, hide = true, requires = "processes")]
    pub(super) child: bool,

    /// Make the ranks pose as so many hosts, or as hosts of these sizes, such as 3,1
    #[arg(long, value_name = "N|SIZES")]
    pub(super) hosts: Option<Hosts>,

    /// Go through host memory, as GPUs without peer access do; for NCCL too
    #[arg(long)]
    pub(super) no_peer_access: bool,

    /// The first size, such as 8, 4M or "4 MiB" [default: 1K]
    #[arg(short, long, visible_alias = "minbytes", value_name = "SIZE", value_parser = parse_size)]
    pub(super) begin: Option<usize>,

    /// The last size [default: 64M]
    #[arg(short, long, visible_alias = "maxbytes", value_name = "SIZE", value_parser = parse_size)]
    pub(super) end: Option<usize>,

    /// The factor from one size to the next; 1 adds -i instead [default: 2, unless -i is given]
    #[arg(short, long, visible_alias = "stepfactor", value_name = "N")]
    pub(super) factor: Option<usize>,

    /// What to add to one size for the next, if there is no factor [default: 1M]
    #[arg(short = 'i', long, value_name = "SIZE", value_parser = parse_size)]
    pub(super) stepbytes: Option<usize>,

    /// A list of sizes, such as 1K,32K,1M, in place of -b, -e, -f and -i
    #[arg(long, value_delimiter = ',', value_parser = parse_size)]
    #[arg(conflicts_with_all = ["begin", "end", "factor", "stepbytes"])]
    pub(super) sizes: Vec<usize>,

    /// The element types, such as f32,bf16: i8, u8, i32, u32, i64, u64, f16, bf16, f32, f64, f8e4m3, f8e5m2, or all
    #[arg(short = 'd', long = "datatype", value_name = "TYPES", value_delimiter = ',', default_value = "f32")]
    pub(super) data_types: Vec<Pick<DataType>>,

    /// The operators of the collectives that reduce, such as sum,max: sum, prod, min, max, avg, premul_sum, or all
    #[arg(short, long = "op", value_name = "OPS", value_delimiter = ',', default_value = "sum")]
    pub(super) operators: Vec<Pick<Operator>>,

    /// The root of broadcast, reduce, gather and scatter, or all
    #[arg(short, long, value_name = "RANK", default_value = "0")]
    pub(super) root: Pick<usize>,

    #[command(flatten)]
    pub(super) method: Method,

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
    #[arg(long, value_name = "N", value_parser = from(1, 128))]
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
    #[arg(long, value_name = "N", value_parser = from(1, 1000), conflicts_with = "agg_iters")]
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
        "in_place", "offset", "against", "group", "empty_kernel", "plot", "stepbytes", "ngpus", "nthreads", "Method",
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

impl Options {
    pub(super) fn sizes(&self) -> Result<Vec<usize>> {
        if !self.sizes.is_empty() {
            return Ok(self.sizes.clone());
        }
        let begin = self.begin.unwrap_or(DEFAULT_BEGIN.min(self.end.unwrap_or(usize::MAX)));
        let end = self.end.unwrap_or(DEFAULT_END.max(begin));
        ensure!(begin <= end, "the last size (-e, {end} bytes) is below the first (-b, {begin} bytes)");
        let factor = self.factor.unwrap_or(if self.stepbytes.is_some() { 1 } else { 2 });
        let step = self.stepbytes.unwrap_or(DEFAULT_STEP);
        ensure!(factor > 1 || step > 0 || begin == end, "the sizes would never grow: give -i above 0, or -f above 1");
        let next = |&size: &usize| match factor {
            0 | 1 => size.checked_add(step.max(1)),
            _ => Some(size.checked_mul(factor)?.max(1)),
        };
        let sizes = iter::successors(Some(begin), next).take_while(|&size| size <= end);
        let sizes = Vec::from_iter(sizes.take(MOST_SIZES + 1));
        ensure!(sizes.len() <= MOST_SIZES, "that is more than {MOST_SIZES} sizes: give a larger -i, or -f 2");
        Ok(sizes)
    }

    /// How many ranks nccl-tests' flags give a process, if any do.
    pub(super) fn ranks_in_process(&self) -> Option<usize> {
        self.ngpus.or(self.nthreads).map(|_| self.ngpus.unwrap_or(1) * self.nthreads.unwrap_or(1))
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
        if self.no_peer_access {
            config = config.peer_access(PeerAccess::Off);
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
