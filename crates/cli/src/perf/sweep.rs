// SPDX-License-Identifier: Apache-2.0
//! The order of a run: for each setting of the knobs, series and size, the baselines and then each of quoit's algorithms.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use quoit::{Algorithm, Communicator};

use super::against::PEER_TIMEOUT;
use super::dataset::Dataset;
use super::layout::Layout;
use super::library::Library;
use super::local_ranks::LocalRanks;
use super::measure::{Case, Measurement, Subject};
use super::options::{DeviceKind, Options};
use super::peer::Peer;
use super::report::{Baselines, Report, Variant};
use super::series::Series;

/// quoit under one setting of the knobs.
pub(super) struct Communicators<'a, Q> {
    pub(super) knobs: &'a str,
    pub(super) quoit: Vec<ForAlgorithm<Q>>,
}

pub(super) struct ForAlgorithm<Q> {
    pub(super) algorithm: Algorithm,
    /// Those in this process.
    pub(super) ranks: Vec<Q>,
    /// How long they took to make.
    pub(super) creation: Duration,
}

impl Communicators<'_, Communicator> {
    pub(super) fn comms(&self) -> impl Iterator<Item = &Communicator> {
        self.quoit.iter().flat_map(|each| &each.ranks)
    }
}

pub(super) struct Sweep<'a> {
    options: &'a Options,
    series: &'a [Series],
    sizes: &'a [usize],
    peer: Option<&'a Peer<'a>>,
    /// By the number of the series, and the size. Knobs change none of them, so each is measured once.
    baselines: HashMap<(usize, usize), Baselines>,
    /// The data that the inputs hold. The next series may do with the same.
    loaded: Option<Dataset>,
}

impl<'a> Sweep<'a> {
    pub(super) fn new(options: &'a Options, series: &'a [Series], sizes: &'a [usize], peer: Option<&'a Peer>) -> Self {
        Sweep { options, series, sizes, peer, baselines: HashMap::new(), loaded: None }
    }

    /// How far a run moves the progress bar.
    pub(super) fn steps(&self, ranks: usize) -> usize {
        self.series.iter().map(|series| series.shapes(self.sizes, ranks).len()).sum()
    }

    /// Returns whether the report wants more.
    pub(super) fn run(
        &mut self,
        communicators: &Communicators<impl Library>,
        local: &mut LocalRanks,
        report: &mut Report,
    ) -> Result<bool> {
        let Options { in_place, device, brief, group, method, .. } = *self.options;
        let ranks = local.job.ranks;
        let on_gpu = device == DeviceKind::Cuda;
        let long_samples = !brief && (local.job.process.is_some() || self.peer.is_some());
        for (number, &series) in self.series.iter().enumerate() {
            let largest = series.shapes(self.sizes, ranks).iter().map(|shape| shape.bytes).max().unwrap_or(0);
            let dataset = match self.loaded.take() {
                Some(dataset) if dataset.serves(series.element, series.operator, largest) => dataset,
                _ => self.load(series, largest, local),
            };
            for shape in series.shapes(self.sizes, ranks) {
                if !local.broadcast(0, || Ok(report.wants_more()))? {
                    return Ok(false);
                }
                let layout = Layout { collective: series.collective, shape, ranks, root: series.root, in_place };
                let case = Case { dataset: &dataset, layout, on_gpu, long_samples, brief, group, method };
                let doing = |name: &str| format!("timing {name} on {} bytes of {series}", shape.bytes);
                let baselines = match self.baselines.get(&(number, shape.bytes)) {
                    Some(&known) => known,
                    None => self.measure_baselines(&case, local, doing)?,
                };
                self.baselines.insert((number, shape.bytes), baselines);
                for &ForAlgorithm { algorithm, ranks: ref comms, creation } in &communicators.quoit {
                    let doing = doing(format!("quoit ({algorithm}) {}", communicators.knobs).trim_end());
                    let quoit = measure(local, &case, &doing, None, |slot| Subject::Collective(&comms[slot]))?;
                    report.add(
                        series,
                        shape,
                        Variant { algorithm, knobs: communicators.knobs, creation },
                        quoit,
                        &baselines,
                    )?;
                }
                local.progress.inc(1);
            }
            self.loaded = Some(dataset);
        }
        Ok(true)
    }

    fn load(&self, series: Series, largest: usize, local: &mut LocalRanks) -> Dataset {
        let offset = self.options.offset * series.element.size();
        let dataset = Dataset::new(series.element, series.operator, local.job.ranks, largest);
        local.run(&format!("loading the data for {series}"), None, |rank| {
            rank.workspace.buffers_mut().offset = offset;
            dataset.load(rank.index, rank.workspace)
        });
        dataset
    }

    fn measure_baselines(
        &self,
        case: &Case,
        local: &mut LocalRanks,
        doing: impl Fn(&str) -> String,
    ) -> Result<Baselines> {
        let mut own = |wanted: bool, name, subject| {
            wanted.then(|| measure(local, case, &doing(name), None, |_| subject)).transpose()
        };
        let copy = own(!case.brief, "a copy", Subject::Copy)?;
        let empty_kernel = own(self.options.empty_kernel, "an empty kernel", Subject::EmptyKernel)?;
        let peer = self.peer.map(|peer| {
            measure(local, case, &doing(&peer.title), PEER_TIMEOUT, |slot| Subject::Collective(&*peer.ranks[slot]))
        });
        Ok(Baselines { copy, empty_kernel, peer: peer.transpose()? })
    }
}

fn measure<'a>(
    local: &mut LocalRanks,
    case: &Case,
    doing: &str,
    limit: Option<Duration>,
    subject: impl Fn(usize) -> Subject<'a> + Sync,
) -> Result<Measurement> {
    let observations = local.run(doing, limit, |rank| case.observe(rank, subject(rank.slot)));
    Ok(Measurement::of(&local.gather(observations)?, case.method))
}
