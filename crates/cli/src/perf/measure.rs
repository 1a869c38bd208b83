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
use super::method::{Blocking, Method};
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
    pub(super) method: Method,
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
    /// None if nothing was verified.
    pub(super) wrong: Option<usize>,
}

impl Measurement {
    pub(super) fn of(ranks: &[Observation], method: Method) -> Measurement {
        let eager_us = median(ranks, method, |rank| &rank.eager);
        let replayed_us = median(ranks, method, |rank| &rank.replayed);
        Measurement {
            time_us: replayed_us.or(eager_us).unwrap_or_default(),
            eager_us,
            issue_us: median(ranks, method, |rank| &rank.issue),
            from_graph: replayed_us.is_some(),
            wrong: method.verifies().then(|| ranks.iter().map(|rank| rank.wrong).sum()),
        }
    }
}

fn median(ranks: &[Observation], method: Method, samples: fn(&Observation) -> &Samples) -> Option<f64> {
    let count = ranks.iter().map(|rank| samples(rank).len()).min()?;
    let combined = |sample| method.combine(&Vec::from_iter(ranks.iter().map(|rank| samples(rank)[sample])));
    let mut times: Samples = (0..count).map(combined).collect();
    times.sort_by(f64::total_cmp);
    times.get(count / 2).copied()
}

impl Case<'_> {
    /// Every rank runs this at the same time.
    pub(super) fn observe(&self, rank: &mut Rank, subject: Subject) -> Result<Observation> {
        let routes = self.routes(rank.index, rank.workspace.buffers())?;
        let call = self.call(rank.index, &routes, rank.workspace)?;
        let group = self.group.map(|parts| call.cut(parts));
        let repeated = self.method.agg_iters.filter(|&calls| calls > 1).map(|calls| vec![call; calls]);
        let mut trial = Trial { case: self, rank, subject, call, group, repeated, wrong: 0 };
        let is_small = self.on_gpu && self.layout.shape.bytes <= LARGEST_GRAPH_BYTES;
        let replays = self.method.replays().unwrap_or(if is_small { REPLAYS_PER_SAMPLE } else { 0 });
        let mut seen = Observation::default();
        // NCCL connects at its first call, which must not be in a capture.
        (0..self.method.check.unwrap_or(1).max(1)).try_for_each(|_| trial.single_call())?;
        if let Some(iterations) = self.method.warmup_iters {
            trial.run(&|| trial.iterate(iterations).map(drop))?;
        }
        if !(replays > 0 && self.brief) {
            let iterations = self.iterations(self.eager_calls());
            (seen.eager, seen.issue) = trial.sample(iterations, &|trial| trial.iterate(iterations))?;
        }
        if replays > 0 {
            seen.replayed = trial.replayed(replays)?;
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
        (traffic / bytes).clamp(fewest, most)
    }

    /// How many a sample or a graph has, if it would have so many `calls`. Each is a call or a group.
    fn iterations(&self, calls: usize) -> usize {
        let in_group = self.group.or(self.method.agg_iters).unwrap_or(1);
        self.method.iters.unwrap_or((calls / in_group).max(calls.min(10)))
    }
}

struct Trial<'a, 'r> {
    case: &'a Case<'a>,
    rank: &'a mut Rank<'r>,
    subject: Subject<'a>,
    call: Call<'a>,
    /// The call, cut into parts.
    group: Option<Vec<Call<'a>>>,
    /// An iteration, if that is the call several times over.
    repeated: Option<Vec<Call<'a>>>,
    wrong: usize,
}

impl Trial<'_, '_> {
    fn single_call(&mut self) -> Result<()> {
        self.reset_output()?;
        self.run(&|| self.enqueue(self.group.as_deref()))?;
        let Case { brief, layout, method, .. } = *self.case;
        if brief && !layout.in_place && method.check.is_none() { Ok(()) } else { self.verify() }
    }

    fn replayed(&mut self, replays: usize) -> Result<Samples> {
        let is_small = self.case.layout.shape.bytes <= LARGEST_GRAPH_BYTES;
        let iterations = self.case.iterations(if is_small { CALLS_PER_GRAPH } else { self.case.eager_calls() });
        let samples = self.with_graph(&|trial| trial.iterate(iterations).map(drop), |trial, launch| {
            trial.run(launch)?;
            let replay = |_: &Self| (0..replays).try_for_each(|_| launch()).map(|()| Duration::ZERO);
            Ok(trial.sample(iterations * replays, &replay)?.0)
        })?;
        if self.case.layout.in_place {
            self.with_graph(&|trial| trial.enqueue(trial.group.as_deref()), |trial, launch| {
                trial.reset_output()?;
                trial.run(launch)?;
                trial.verify()
            })?;
        }
        Ok(samples.unwrap_or_default())
    }

    /// Lends `work` a way to launch a graph of what `enqueue` queues, if the device has graphs.
    fn with_graph<T>(
        &mut self,
        enqueue: &dyn Fn(&Self) -> Result<()>,
        work: impl FnOnce(&mut Self, &dyn Fn() -> Result<()>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.rank.barrier()?;
        let Some(graph) = self.rank.workspace.capture(&|| enqueue(self))? else { return Ok(None) };
        let result = work(self, &|| graph.launch())?;
        self.rank.barrier()?;
        graph.destroy()?;
        Ok(Some(result))
    }

    /// Times `enqueue`, which queues so many `iterations` and says how much of its time is not to count, and verifies what
    /// they leave. Returns the times to complete a call, and to queue one.
    fn sample(&mut self, iterations: usize, enqueue: &dyn Fn(&Self) -> Result<Duration>) -> Result<(Samples, Samples)> {
        self.reset_output()?;
        let Case { brief, method, .. } = *self.case;
        let calls = iterations as f64 * method.agg_iters.unwrap_or(1) as f64;
        let each = |time: Duration| time.as_secs_f64() * 1e6 / calls;
        let take = |_| self.time(&|| enqueue(self)).map(|(whole, issue)| (each(whole), each(issue)));
        let count = method.iters.map_or(if brief { 5 } else { 7 }, |_| 1);
        let samples = (0..count).map(take).collect::<Result<_>>()?;
        // In place each call feeds on the last, and the values soon overflow.
        if !self.case.layout.in_place {
            self.verify()?;
        }
        Ok(samples)
    }

    /// Starts together with the other ranks, and waits for the queued work.
    fn run(&self, enqueue: &dyn Fn() -> Result<()>) -> Result<()> {
        self.rank.barrier()?;
        enqueue().and_then(|()| self.wait())
    }

    /// The same, and returns how long the work took, and how long queuing it did.
    fn time(&self, enqueue: &dyn Fn() -> Result<Duration>) -> Result<(Duration, Duration)> {
        self.rank.barrier()?;
        // Processes leave their barrier far apart.
        if self.case.on_gpu {
            self.rank.gpu_barrier()?;
        } else if self.rank.is_process() {
            // A call of the subject's own ends on all together, and wakes no thread of another library.
            self.enqueue(self.group.as_deref()).and_then(|()| self.wait())?;
        }
        let began = Instant::now();
        let untimed = enqueue()?;
        let issue = began.elapsed();
        self.wait()?;
        Ok((began.elapsed() - untimed, issue - untimed))
    }

    fn wait(&self) -> Result<()> {
        if self.case.on_gpu {
            // Polling would take the driver's lock from ranks that are still launching.
            self.rank.spin_barrier();
        }
        self.rank.workspace.wait(self.library())
    }

    /// Queues so many iterations, and returns how much of that time is not to count.
    fn iterate(&self, iterations: usize) -> Result<Duration> {
        let mut untimed = Duration::ZERO;
        for _ in 0..iterations {
            match (self.library(), &self.repeated) {
                (None, Some(calls)) => calls.iter().try_for_each(|_| self.enqueue(None)),
                _ => self.enqueue(self.repeated.as_deref().or(self.group.as_deref())),
            }?;
            let Some(blocking) = self.case.method.blocking() else { continue };
            self.rank.workspace.wait(self.library())?;
            let waited_at = Instant::now();
            if blocking != Blocking::Wait {
                self.rank.barrier()?;
            }
            if blocking == Blocking::WaitAndUntimedBarrier {
                untimed += waited_at.elapsed();
            }
        }
        Ok(untimed)
    }

    /// Queues the subject once. A library makes the calls of `group`, if there is one, in place of the call.
    fn enqueue(&self, group: Option<&[Call]>) -> Result<()> {
        let workspace = &*self.rank.workspace;
        // SAFETY: these are the workspace's buffers and stream. The calls run only within `run` and `time`,
        // which wait for them or else fail, and a failure ends the process.
        unsafe {
            match (self.subject, group) {
                (Subject::Collective(library), None) => library.enqueue(&self.call),
                (Subject::Collective(library), Some(group)) => library.enqueue_group(group),
                (Subject::Copy, _) => workspace.copy_input_to_output(self.case.layout.shape.bytes, 0),
                (Subject::EmptyKernel, _) => workspace.launch_empty_kernel(),
            }
        }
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
        if self.library().is_some() && self.case.method.verifies() {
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
