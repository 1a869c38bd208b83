// SPDX-License-Identifier: Apache-2.0
//! The runs of `quoit perf` that each section of the report needs. Starting NCCL takes seconds, so runs are few.

use std::fmt;

use clap::ValueEnum;

pub(crate) const GRID: [u64; 5] = [1 << 10, 32 << 10, 1 << 20, 16 << 20, 256 << 20];
pub(crate) const COLD: &str = "cold";
pub(crate) const WARM: &str = "warm";
const RANKS: [usize; 3] = [2, 4, 8];
/// Calls that take the same data stand together, so that it is loaded once.
const CALLS_OF_JOBS: &str = "all_reduce,reduce,reduce_scatter_v,reduce_scatter:bf16:avg,all_gather,all_gather_v,\
    broadcast,all_to_all,all_to_all_v,sendrecv";
const CALLS_OF_THREADS: &str =
    "all_reduce,reduce,reduce_scatter,all_gather,broadcast,gather,scatter,all_to_all,all_to_all_v,sendrecv";
const SIX_COLLECTIVES: &str = "all_reduce,all_gather,reduce_scatter,broadcast,reduce,all_to_all";
const TYPES: &str = "bf16,f16,f32,f64,f8e4m3,f8e5m2,i8,u8,i32,u32,i64,u64";
const OPERATORS: &str = "sum,avg,premul_sum,prod,min,max";
/// A size between the grid's, near which a message changes its protocol.
const MIDDLE_MESSAGE: u64 = 128 << 10;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Section {
    /// The grid with a process a rank
    Processes,
    /// Its two largest sizes, with both libraries held to 24 blocks
    Blocks,
    /// All-reduce of every type by every operator, on 4 processes
    Types,
    /// The grid with a thread a rank
    Threads,
    /// The same on windows
    Windows,
    /// The grid but for its largest size, through host memory
    NoPeerAccess,
    /// The same over TCP, with a host for each of 4 and 8 processes
    Hosts,
    /// The host's time to issue a call, and to make a communicator
    Overheads,
}

#[derive(PartialEq)]
pub(crate) struct Run {
    /// As they would be typed, with single spaces.
    pub(crate) flags: String,
    pub(crate) sizes: Vec<u64>,
    pub(crate) has_peer: bool,
    /// What it is called, if its rows would not tell it from others.
    pub(crate) name: Option<&'static str>,
    pub(crate) variable: Option<(&'static str, &'static str)>,
}

impl Section {
    /// With no size above `largest`.
    pub(crate) fn runs(self, largest: u64) -> Vec<Run> {
        let run = |flags: String, sizes: &[u64]| {
            let sizes = sizes.iter().copied().filter(|&bytes| bytes <= largest).collect();
            Run { flags, sizes, has_peer: true, name: None, variable: None }
        };
        let for_ranks = |flags: &str, ranks: &[usize], sizes| {
            ranks.iter().map(|ranks| run(format!("{flags} {ranks} --brief"), sizes)).collect()
        };
        match self {
            Section::Processes => {
                let middle = (MIDDLE_MESSAGE <= largest).then(|| format!(",sendrecv:{MIDDLE_MESSAGE}"));
                for_ranks(&format!("{CALLS_OF_JOBS}{} --processes", middle.unwrap_or_default()), &RANKS, &GRID[..])
            }
            // Eight processes on a GPU have fewer blocks each in any case.
            Section::Blocks => {
                for_ranks(&format!("{CALLS_OF_JOBS} --max-blocks 24 --processes"), &RANKS[..2], &GRID[3..])
            }
            Section::Types => {
                let flags = format!("all_reduce -d {TYPES} -o {OPERATORS} --processes 4 --brief");
                vec![Run { name: Some("types"), ..run(flags, &[GRID[0], GRID[2], GRID[4]]) }]
            }
            Section::Threads => for_ranks(&format!("{CALLS_OF_THREADS} --ranks"), &RANKS, &GRID[..]),
            Section::Windows => {
                for_ranks("all_reduce,reduce_scatter,all_gather --buffers window --ranks", &RANKS, &GRID[..])
            }
            Section::NoPeerAccess => {
                for_ranks(&format!("{SIX_COLLECTIVES} --no-peer-access --ranks"), &RANKS, &GRID[..4])
            }
            Section::Hosts => {
                let flags = |ranks| format!("{SIX_COLLECTIVES} --hosts {ranks} --processes {ranks} --brief");
                RANKS[1..].iter().map(|ranks| run(flags(ranks), &GRID[..4])).collect()
            }
            Section::Overheads => {
                let start_up = |name, variable| Run {
                    has_peer: false,
                    name: Some(name),
                    variable,
                    ..run("all_reduce --ranks 8 --brief".into(), &GRID[..1])
                };
                // The first run leaves the driver's cache warm.
                vec![
                    Run { name: Some("issue"), ..run("all_reduce --processes 2 --empty-kernel".into(), &GRID[..1]) },
                    start_up(WARM, None),
                    start_up(COLD, Some(("CUDA_CACHE_DISABLE", "1"))),
                ]
            }
        }
    }
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}
