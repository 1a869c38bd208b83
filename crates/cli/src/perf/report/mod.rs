// SPDX-License-Identifier: Apache-2.0
//! The results, as a table or as JSON.

mod row;
mod table;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use quoit::Algorithm;

use self::row::{Comparison, Row, wrong_elements};
use super::against::Against;
use super::collective::Shape;
use super::job::{Job, Location};
use super::measure::Measurement;
use super::options::Options;
use super::peer::Peer;
use super::series::Series;
use crate::record::Record;

/// The type or the operator of a collective that takes none.
const NONE: &str = "none";

/// One of a run's communicators.
pub(super) struct Variant<'a> {
    pub(super) algorithm: Algorithm,
    pub(super) knobs: &'a str,
    pub(super) creation: Duration,
}

/// What quoit is compared with at one size and type.
#[derive(Clone, Copy)]
pub(super) struct Baselines {
    pub(super) copy: Option<Measurement>,
    pub(super) empty_kernel: Option<Measurement>,
    pub(super) peer: Option<Measurement>,
}

pub(super) struct Report<'a> {
    options: &'a Options,
    job: &'a Job,
    /// Every rank's, once the run has begun.
    locations: Vec<Location>,
    /// Only rank 0's process has one, and it is gone once the reader is.
    out: Option<File>,
    progress: ProgressBar,
    rows: Vec<Row>,
    /// No size is begun after it, except the first.
    pub(super) deadline: Option<Instant>,
}

/// Stdout, if this process has rank 0. It is claimed once.
pub(super) fn claim_stdout(options: &Options, job: &Job) -> Result<Option<File>> {
    let out = io::stdout().as_fd().try_clone_to_owned().context("cannot write to stdout")?;
    if options.json {
        // NCCL logs to stdout, which must hold only JSON.
        // SAFETY: both descriptors stay open.
        unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) };
    }
    Ok(job.here().contains(&0).then(|| out.into()))
}

impl<'a> Report<'a> {
    pub(super) fn new(options: &'a Options, job: &'a Job, out: Option<File>, progress: ProgressBar) -> Report<'a> {
        Report { options, job, locations: Vec::new(), out, progress, rows: Vec::new(), deadline: None }
    }

    /// Whether rank 0 has any use for more rows.
    pub(super) fn wants_more(&self) -> bool {
        let Options { tune, plot, .. } = self.options;
        let has_reader = self.out.is_some() || tune.is_some() || plot.is_some();
        has_reader && (self.rows.is_empty() || self.deadline.is_none_or(|deadline| Instant::now() < deadline))
    }

    pub(super) fn begin(&mut self, locations: Vec<Location>, peer: Option<&Peer>) -> Result<()> {
        self.locations = locations;
        if self.options.json { Ok(()) } else { self.print(&table::head(self.options, self.job, &self.locations, peer)) }
    }

    pub(super) fn add(
        &mut self,
        series: Series,
        shape: Shape,
        variant: Variant,
        quoit: Measurement,
        baselines: &Baselines,
    ) -> Result<()> {
        let Options { buffers, in_place, offset, max_blocks, group, method, json, ref against, .. } = *self.options;
        let ranks = self.job.ranks;
        let Series { collective, element, operator, root, .. } = series;
        let algbw_gbs = shape.bytes as f64 / quoit.time_us / 1e3;
        let row = Row {
            series,
            collective: collective.name(),
            ranks,
            launcher: self.job.launcher().map(Into::into),
            devices: self.locations.iter().map(|location| location.device.clone()).collect(),
            hosts: self.locations.iter().map(|location| location.host.clone()).collect(),
            bytes: shape.bytes,
            count: shape.count,
            r#type: if collective.has_data() { element.data_type.to_string() } else { NONE.into() },
            op: operator.map_or(NONE.into(), |operator| operator.to_string()),
            root: collective.has_root().then_some(root),
            algorithm: variant.algorithm.to_string(),
            knobs: variant.knobs.into(),
            max_blocks,
            group,
            method,
            buffers: buffers.unwrap_or_default(),
            in_place,
            offset,
            timing: if quoit.from_graph { "graph" } else { "eager" },
            time_us: quoit.time_us,
            eager_us: quoit.eager_us,
            issue_us: quoit.issue_us,
            copy_us: baselines.copy.map(|copy| copy.time_us),
            empty_us: baselines.empty_kernel.map(|empty| empty.time_us),
            empty_issue_us: baselines.empty_kernel.and_then(|empty| empty.issue_us),
            create_ms: variant.creation.as_secs_f64() * 1e3,
            algbw_gbs,
            busbw_gbs: algbw_gbs * collective.bus_factor(ranks),
            wrong: quoit.wrong,
            peer: baselines.peer.zip(against.as_ref()).map(|(peer, against)| Comparison {
                peer: against.label(),
                peer_time_us: peer.time_us,
                peer_eager_us: peer.eager_us,
                peer_issue_us: peer.issue_us,
                peer_wrong: peer.wrong,
                ratio: peer.time_us / quoit.time_us,
            }),
        };
        if !json && self.rows.last().is_none_or(|last| table::section(last) != table::section(&row)) {
            self.print(&table::section(&row))?;
        }
        let line = if json { serde_json::to_string(&row)? } else { table::line(&row) };
        self.rows.push(row);
        self.print(&line)
    }

    /// Fails if any element was wrong.
    pub(super) fn finish(mut self) -> Result<Vec<Record>> {
        self.progress.finish_and_clear();
        let peer_name = self.options.against.as_ref().map_or("", Against::name);
        if !self.options.json {
            self.print(&table::foot(&self.rows, peer_name))?;
        }
        let (quoit, peer) = wrong_elements(&self.rows);
        ensure!(quoit == 0, "quoit gave {quoit} wrong elements");
        ensure!(peer == 0, "{peer_name} gave {peer} wrong elements");
        Ok(serde_json::from_value(serde_json::to_value(&self.rows)?)?)
    }

    fn print(&mut self, text: &str) -> Result<()> {
        let Some(out) = &mut self.out else { return Ok(()) };
        match self.progress.suspend(|| out.write_all(format!("{text}\n").as_bytes())) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.out = None,
            written => written.context("cannot write to stdout")?,
        }
        Ok(())
    }
}
