// SPDX-License-Identifier: Apache-2.0
//! The command line.

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use quoit::tools::parse_size;

use crate::sections::Section;

/// Runs the sweeps behind the page on performance, and makes its tables and plot.
#[derive(Parser)]
#[command(name = "report")]
pub(crate) struct Options {
    /// The folder that holds each section's JSON lines, and those of the PyTorch steps as steps.jsonl
    #[arg(required_unless_present_any = ["forecast", "simgrid"], default_value = ".", hide_default_value = true)]
    pub(crate) folder: PathBuf,

    /// Only print the times that the planner's model expects on 8 to 4,096 GPUs
    #[arg(long, exclusive = true)]
    pub(crate) forecast: bool,

    /// Only compare some of those forecasts with SimGrid's times, by this Python or else by Debian's
    #[arg(long, exclusive = true, value_name = "PYTHON", num_args = 0..=1, default_missing_value = "/usr/bin/python3")]
    pub(crate) simgrid: Option<PathBuf>,

    /// First measure these sections, or all, in place of what the folder has for them
    #[arg(long, value_name = "SECTIONS", num_args = 0..=1, value_delimiter = ',', ignore_case = true)]
    pub(crate) measure: Option<Vec<Section>>,

    /// NCCL's library, to time in the same runs
    #[arg(long, value_name = "PEER", requires = "measure")]
    pub(crate) against: Option<PathBuf>,

    /// Where the ranks run
    #[arg(long, ignore_case = true, default_value = if cfg!(feature = "cuda") { "cuda" } else { "cpu" })]
    pub(crate) device: DeviceKind,

    /// Leave out sizes above this
    #[arg(long, value_name = "SIZE", value_parser = parse_size, requires = "measure")]
    pub(crate) largest: Option<usize>,

    /// Fill the marked blocks of this Markdown page, and put the plot beside it, in place of printing them
    #[arg(long, value_name = "FILE")]
    pub(crate) page: Option<PathBuf>,
}

impl Options {
    pub(crate) fn file_of(&self, section: Section) -> PathBuf {
        self.folder.join(format!("{section}.jsonl"))
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum DeviceKind {
    Cpu,
    #[value(alias = "gpu")]
    Cuda,
}
