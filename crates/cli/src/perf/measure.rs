// SPDX-License-Identifier: Apache-2.0
//! Timing and verifying one size.

use std::time::{Duration, Instant};

use anyhow::Result;
use quoit::Routing;
use serde::{Deserialize, Serialize};

use super::call::{Call, Routes};
use super::collective::Collective;
use super::dataset::Dataset;
use super::layout::Layout;
use super::library::Library;
use super::local_ranks::Rank;
use super::operator::Operator;
use super::workspace::{Buffers, Workspace};

/// Up to this size eager calls are bound by the host, and so vary from one machine to another.
const LARGEST_GRAPH_BYTES: usize = 1 << 20;
const CALLS_PER_GRAPH: usize = 100;
const REPLAYS_PER_SAMPLE: usize = 5;

/// One rank's time for a call in each sample, in microseconds.
type Samples = Vec<f64>;

/// What is timed.
#[derive(Clone, Copy)]
pub(super) enum Subject<'a> {
    Collective(&'a dyn Library),
    /// The ceiling: the rank copies its buffer once.
    Copy,
    /// The floor: a kernel that does nothing.
    EmptyKernel,
}

pub(super) struct Case<'a> {
    pub(super) dataset: &'a Dataset,
    pub(super) layout: Layout,
    pub(super) on_gpu: bool,
    /// On the CPU: whether to spend longer on a sample, so that the waking of threads does not decide it.
    pub(super) long_samples: bool,
    pub(super) brief: bool,
    /// How many calls each one is cut into.
    pub(super) group: Option<usize>,
}

/// What one rank saw. Samples that were not taken are empty.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Observation {
    eager: Samples,
    /// The part of `eager` that went on queuing the calls.
    issue: Samples,
    replayed: Samples,
    wrong: usize,
}

/// What all ranks saw.
#[derive(Clone, Copy)]
pub(super) struct Measurement {
    pub(super) time_us: f64,
    pub(super) eager_us: Option<f64>,
    pub(super) issue_us: Option<f64>,
    pub(super) from_graph: bool,
    pub(super) wrong: usize,
}

impl Measurement {
    pub(super) fn of(ranks: &[Observation]) -> Measurement {
        let eager_us = median_of_slowest(ranks, |rank| &rank.eager);
        let replayed_us = median_of_slowest(ranks, |rank| &rank.replayed);
        Measurement {
            time_us: replayed_us.or(eager_us).unwrap_or_default(),
            eager_us,
            issue_us: median_of_slowest(ranks, |rank| &rank.issue),
            from_graph: replayed_us.is_some(),
            wrong: ranks.iter().map(|rank| rank.wrong).sum(),
        }
    }
}

fn median_of_slowest(ranks: &[Observation], samples: fn(&Observation) -> &Samples) -> Option<f64> {
    let count = ranks.iter().map(|rank| samples(rank).len()).min()?;
    let slowest = |sample| ranks.iter().map(|rank| samples(rank)[sample]).fold(0.0, f64::max);
    let mut slowest: Samples = (0..count).map(slowest).collect();
    slowest.sort_by(f64::total_cmp);
    slowest.get(count / 2).copied()
}

impl Case<'_> {
    /// Every rank runs this at the same time.
    pub(super) fn observe(&self, rank: &mut Rank, subject: Subject) -> Result<Observation> {
        let routes = self.routes(rank.index, rank.workspace.buffers())?;
        let call = self.call(rank.index, &routes, rank.workspace)?;
        let group = self.group.map(|parts| call.cut(parts));
        let mut trial = Trial { case: self, rank, subject, call, group, wrong: 0 };
        let has_graph = self.on_gpu && self.layout.shape.bytes <= LARGEST_GRAPH_BYTES;
        let mut seen = Observation::default();
        // NCCL connects at its first call, which must not be in a capture.
        trial.first_call()?;
        if !(has_graph && self.brief) {
            let calls = self.eager_calls();
            (seen.eager, seen.issue) = trial.sample(calls, &|trial| trial.enqueue(calls))?;
        }
        if has_graph {
            seen.replayed = trial.replayed()?;
        }
        Ok(Observation { wrong: trial.wrong, ..seen })
    }

    fn routes(&self, rank: usize, buffers: &Buffers) -> Result<Routes> {
        let Case { dataset, layout, .. } = self;
        let sends: Vec<_> = (0..layout.ranks).map(|peer| layout.route(rank, peer).send).collect();
        let receives: Vec<_> = (0..layout.ranks).map(|peer| layout.route(peer, rank).receive).collect();
        let (mut parts, mut counts) = (Vec::new(), Vec::new());
        if matches!(layout.collective, Collective::AllGatherV | Collective::ReduceScatterV) {
            let is_in_output = layout.collective == Collective::AllGatherV || layout.in_place;
            for part in (0..layout.ranks).map(|peer| layout.uneven_part(peer)) {
                counts.push(part.len());
                let bytes = dataset.element.bytes(part);
                parts.push(if is_in_output { buffers.output(bytes)? } else { buffers.input(bytes)? });
            }
        }
        Ok(Routes { routing: Routing::new(&sends, &receives), sends, receives, parts, counts })
    }

    fn call<'a>(&self, rank: usize, routes: &'a Routes, workspace: &dyn Workspace) -> Result<Call<'a>> {
        let Case { dataset: &Dataset { element, operator, .. }, layout, .. } = *self;
        let operator = operator.unwrap_or(Operator::Sum);
        let (input_start, output_start) = layout.starts(rank);
        let (input_len, output_len) = layout.lens(rank);
        let input = element.bytes(input_start..input_start + input_len);
        let buffers = workspace.buffers();
        Ok(Call {
            collective: layout.collective,
            rank,
            ranks: layout.ranks,
            root: layout.root,
            input: if layout.in_place { buffers.output(input)? } else { buffers.input(input)? },
            output: buffers.output(element.bytes(output_start..output_start + output_len))?,
            count: layout.shape.count,
            element,
            operator,
            op: operator.for_quoit(element, rank),
            routes,
            stream: workspace.stream(),
        })
    }

    /// Enough to hide the cost of starting and ending a sample, and no more.
    fn eager_calls(&self) -> usize {
        let bytes = self.layout.shape.bytes.max(1);
        let (traffic, fewest, most) = match (self.on_gpu, self.long_samples) {
            (true, _) if self.brief => (1 << 30, ((2 << 30) / bytes).clamp(2, 8), 100),
            (true, _) => (1 << 30, 8, 100),
            (false, true) => (64 << 20, 2, 1000),
            (false, false) => (16 << 20, 1, 100),
        };
        self.or_fewer_groups((traffic / bytes).clamp(fewest, most))
    }

    fn or_fewer_groups(&self, calls: usize) -> usize {
        (calls / self.group.unwrap_or(1)).max(calls.min(10))
    }
}

struct Trial<'a, 'r> {
    case: &'a Case<'a>,
    rank: &'a mut Rank<'r>,
    subject: Subject<'a>,
    call: Call<'a>,
    group: Option<Vec<Call<'a>>>,
    wrong: usize,
}

impl Trial<'_, '_> {
    fn first_call(&mut self) -> Result<()> {
        self.reset_output()?;
        self.run(&|| self.enqueue(1))?;
        if self.case.brief && !self.case.layout.in_place { Ok(()) } else { self.verify() }
    }

    fn replayed(&mut self) -> Result<Samples> {
        let calls = self.case.or_fewer_groups(CALLS_PER_GRAPH);
        let samples = self.with_graph(calls, |trial, launch| {
            trial.run(launch)?;
            let replay = |_: &Self| (0..REPLAYS_PER_SAMPLE).try_for_each(|_| launch());
            Ok(trial.sample(calls * REPLAYS_PER_SAMPLE, &replay)?.0)
        })?;
        if self.case.layout.in_place {
            self.with_graph(1, |trial, launch| {
                trial.reset_output()?;
                trial.run(launch)?;
                trial.verify()
            })?;
        }
        Ok(samples.unwrap_or_default())
    }

    /// Lends `work` a way to launch a graph of so many calls, if the device has graphs.
    fn with_graph<T>(
        &mut self,
        calls: usize,
        work: impl FnOnce(&mut Self, &dyn Fn() -> Result<()>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.rank.barrier()?;
        let Some(graph) = self.rank.workspace.capture(&|| self.enqueue(calls))? else { return Ok(None) };
        let result = work(self, &|| graph.launch())?;
        self.rank.barrier()?;
        graph.destroy()?;
        Ok(Some(result))
    }

    /// Times `enqueue`, which queues so many calls, and verifies what they leave. Returns the times to
    /// complete a call, and to queue one.
    fn sample(&mut self, calls: usize, enqueue: &dyn Fn(&Self) -> Result<()>) -> Result<(Samples, Samples)> {
        self.reset_output()?;
        let each = |time: Duration| time.as_secs_f64() * 1e6 / calls as f64;
        let take = |_| self.time(&|| enqueue(self)).map(|(whole, issue)| (each(whole), each(issue)));
        let samples = (0..if self.case.brief { 5 } else { 7 }).map(take).collect::<Result<_>>()?;
        // In place each call feeds on the last, and the values soon overflow.
        if !self.case.layout.in_place {
            self.verify()?;
        }
        Ok(samples)
    }

    /// Starts together with the other ranks, and waits for the queued work.
    fn run(&self, enqueue: &dyn Fn() -> Result<()>) -> Result<()> {
        self.rank.barrier()?;
        self.complete(enqueue).map(drop)
    }

    /// The same, and returns how long the work took, and how long queuing it did.
    fn time(&self, enqueue: &dyn Fn() -> Result<()>) -> Result<(Duration, Duration)> {
        self.rank.barrier()?;
        // Processes leave their barrier far apart.
        if self.case.on_gpu {
            self.rank.gpu_barrier()?;
        } else if self.rank.is_process() {
            // A call of the subject's own ends on all together, and wakes no thread of another library.
            self.complete(&|| self.enqueue(1))?;
        }
        self.complete(enqueue)
    }

    fn complete(&self, enqueue: &dyn Fn() -> Result<()>) -> Result<(Duration, Duration)> {
        let began = Instant::now();
        enqueue()?;
        let issue = began.elapsed();
        if self.case.on_gpu {
            // Polling would take the driver's lock from ranks that are still launching.
            self.rank.spin_barrier();
        }
        self.rank.workspace.wait(self.library())?;
        Ok((began.elapsed(), issue))
    }

    fn enqueue(&self, calls: usize) -> Result<()> {
        let workspace = &*self.rank.workspace;
        // SAFETY: these are the workspace's buffers and stream. The calls run only within `complete`,
        // which waits for them or else fails, and a failure ends the process.
        (0..calls).try_for_each(|_| unsafe {
            match (self.subject, &self.group) {
                (Subject::Collective(library), None) => library.enqueue(&self.call),
                (Subject::Collective(library), Some(group)) => library.enqueue_group(group),
                (Subject::Copy, _) => workspace.copy_input_to_output(self.case.layout.shape.bytes, 0),
                (Subject::EmptyKernel, _) => workspace.launch_empty_kernel(),
            }
        })
    }

    /// Leaves nothing of an earlier result.
    fn reset_output(&self) -> Result<()> {
        let layout = self.case.layout;
        let workspace = &*self.rank.workspace;
        let size = self.case.dataset.element.size();
        workspace.poison_output(layout.extent() * size)?;
        if layout.in_place {
            let rank = self.rank.index;
            workspace.copy_input_to_output(layout.lens(rank).0 * size, layout.starts(rank).0 * size)?;
        }
        workspace.wait(None)
    }

    fn verify(&mut self) -> Result<()> {
        if self.library().is_some() {
            let expected = self.case.layout.expected(self.rank.index);
            let wrong = self.case.dataset.count_wrong(self.rank.workspace, &expected)?;
            self.wrong = self.wrong.max(wrong);
        }
        Ok(())
    }

    fn library(&self) -> Option<&dyn Library> {
        match self.subject {
            Subject::Collective(library) => Some(library),
            Subject::Copy | Subject::EmptyKernel => None,
        }
    }
}
