// SPDX-License-Identifier: Apache-2.0
//! Timing and verifying one size.

use std::array;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::call::{Call, Routes};
use super::dataset::Dataset;
use super::layout::Layout;
use super::library::Library;
use super::team::Rank;

const SAMPLES: usize = 7;
/// Up to this size eager calls are bound by the host, and so vary from one machine to another.
const LARGEST_GRAPH_BYTES: usize = 1 << 20;
const CALLS_PER_GRAPH: usize = 100;
const REPLAYS_PER_SAMPLE: usize = 5;

/// One rank's time for a call in each sample, in microseconds.
type Samples = [f64; SAMPLES];

/// What is timed.
#[derive(Clone, Copy)]
pub(super) enum Subject<'a> {
    Collective(&'a dyn Library),
    /// The ceiling: the rank copies its buffer once.
    Copy,
}

pub(super) struct Case<'a> {
    pub(super) dataset: &'a Dataset,
    pub(super) layout: Layout,
    pub(super) on_gpu: bool,
    /// On the CPU: whether to spend longer on a sample, so that the waking of threads does not decide it.
    pub(super) long_samples: bool,
}

/// What one rank saw.
#[derive(Deserialize, Serialize)]
pub(super) struct Observation {
    eager: Samples,
    replayed: Option<Samples>,
    wrong: usize,
}

/// What all ranks saw.
#[derive(Clone, Copy)]
pub(super) struct Measurement {
    pub(super) time_us: f64,
    pub(super) eager_us: f64,
    pub(super) from_graph: bool,
    pub(super) wrong: usize,
}

impl Measurement {
    pub(super) fn of(ranks: &[Observation]) -> Measurement {
        let eager_us = median_of_slowest(&ranks.iter().map(|rank| rank.eager).collect::<Vec<_>>());
        let replayed: Option<Vec<_>> = ranks.iter().map(|rank| rank.replayed).collect();
        Measurement {
            time_us: replayed.as_deref().map_or(eager_us, median_of_slowest),
            eager_us,
            from_graph: replayed.is_some(),
            wrong: ranks.iter().map(|rank| rank.wrong).sum(),
        }
    }
}

fn median_of_slowest(ranks: &[Samples]) -> f64 {
    let mut slowest: Samples = array::from_fn(|sample| ranks.iter().map(|rank| rank[sample]).fold(0.0, f64::max));
    slowest.sort_by(f64::total_cmp);
    slowest[SAMPLES / 2]
}

impl Case<'_> {
    /// Every rank runs this at the same time.
    pub(super) fn observe(&self, rank: &mut Rank, subject: Subject) -> Result<Observation> {
        let routes = Routes::new(self, rank.index);
        let call = Call::new(self, rank.index, &routes, rank.workspace)?;
        let mut trial = Trial { case: self, rank, subject, call, wrong: 0 };
        let eager = trial.eager()?;
        let replayed = if self.layout.shape.bytes <= LARGEST_GRAPH_BYTES { trial.replayed()? } else { None };
        Ok(Observation { eager, replayed, wrong: trial.wrong })
    }

    /// Enough to hide the cost of starting and ending a sample, and no more.
    fn eager_calls(&self) -> usize {
        let (traffic, fewest, most) = match (self.on_gpu, self.long_samples) {
            (true, _) => (1 << 30, 8, 100),
            (false, true) => (64 << 20, 2, 1000),
            (false, false) => (16 << 20, 1, 100),
        };
        (traffic / self.layout.shape.bytes.max(1)).clamp(fewest, most)
    }
}

struct Trial<'a, 'r> {
    case: &'a Case<'a>,
    rank: &'a mut Rank<'r>,
    subject: Subject<'a>,
    call: Call<'a>,
    wrong: usize,
}

impl Trial<'_, '_> {
    fn eager(&mut self) -> Result<Samples> {
        // NCCL connects at its first call, which must not be in a capture.
        self.reset_output()?;
        self.run(&|| self.enqueue(1))?;
        self.verify()?;
        let calls = self.case.eager_calls();
        self.sample(calls, &|trial| trial.enqueue(calls))
    }

    fn replayed(&mut self) -> Result<Option<Samples>> {
        let samples = self.with_graph(CALLS_PER_GRAPH, |trial, launch| {
            trial.run(launch)?;
            let replay = |_: &Self| (0..REPLAYS_PER_SAMPLE).try_for_each(|_| launch());
            trial.sample(CALLS_PER_GRAPH * REPLAYS_PER_SAMPLE, &replay)
        })?;
        if self.case.layout.in_place {
            self.with_graph(1, |trial, launch| {
                trial.reset_output()?;
                trial.run(launch)?;
                trial.verify()
            })?;
        }
        Ok(samples)
    }

    /// Lends `work` a way to launch a graph of so many calls, if the device has graphs.
    fn with_graph<T>(
        &mut self,
        calls: usize,
        work: impl FnOnce(&mut Self, &dyn Fn() -> Result<()>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.rank.meet()?;
        let Some(graph) = self.rank.workspace.capture(&|| self.enqueue(calls))? else { return Ok(None) };
        let result = work(self, &|| graph.launch())?;
        self.rank.meet()?;
        graph.destroy()?;
        Ok(Some(result))
    }

    /// Times `enqueue`, which queues so many calls, and verifies what they leave.
    fn sample(&mut self, calls: usize, enqueue: &dyn Fn(&Self) -> Result<()>) -> Result<Samples> {
        self.reset_output()?;
        let mut samples = [0.0; SAMPLES];
        for sample in &mut samples {
            *sample = self.time(&|| enqueue(self))?.as_secs_f64() * 1e6 / calls as f64;
        }
        // In place each call feeds on the last, and the values soon overflow.
        if !self.case.layout.in_place {
            self.verify()?;
        }
        Ok(samples)
    }

    /// Starts together with the other ranks, and waits for the queued work.
    fn run(&self, enqueue: &dyn Fn() -> Result<()>) -> Result<()> {
        self.rank.meet()?;
        self.complete(enqueue).map(drop)
    }

    /// The same, and returns how long the work took.
    fn time(&self, enqueue: &dyn Fn() -> Result<()>) -> Result<Duration> {
        self.rank.meet()?;
        if self.rank.is_process() {
            // Processes leave their meeting far apart, but a call of the subject's own ends on all together.
            self.complete(&|| self.enqueue(1))?;
        }
        self.complete(enqueue)
    }

    fn complete(&self, enqueue: &dyn Fn() -> Result<()>) -> Result<Duration> {
        let began = Instant::now();
        enqueue()?;
        if self.case.on_gpu {
            // Polling would take the driver's lock from ranks that are still launching.
            self.rank.meet_awake();
        }
        self.rank.workspace.wait(self.library())?;
        Ok(began.elapsed())
    }

    fn enqueue(&self, calls: usize) -> Result<()> {
        let Some(library) = self.library() else {
            return (0..calls)
                .try_for_each(|_| self.rank.workspace.copy_input_to_output(self.case.layout.shape.bytes, 0));
        };
        // SAFETY: these are the workspace's buffers and stream. The calls run only within `complete`,
        // which waits for them or else fails, and a failure ends the process.
        (0..calls).try_for_each(|_| unsafe { library.enqueue(&self.call) })
    }

    /// Leaves nothing of an earlier result.
    fn reset_output(&self) -> Result<()> {
        let (layout, workspace) = (self.case.layout, &*self.rank.workspace);
        let size = self.case.dataset.element.size();
        workspace.poison_output(layout.extent() * size)?;
        if layout.in_place {
            workspace.copy_input_to_output(layout.shape.input_len * size, layout.starts(self.rank.index).0 * size)?;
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
            Subject::Copy => None,
        }
    }
}
