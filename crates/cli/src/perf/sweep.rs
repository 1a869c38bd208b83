// SPDX-License-Identifier: Apache-2.0
//! The order of a run: for each series and size, the baselines and then each of quoit's algorithms.

use std::time::Duration;

use anyhow::Result;
use quoit::Algorithm;

use super::dataset::Dataset;
use super::layout::Layout;
use super::library::Library;
use super::measure::{Case, Measurement, Subject};
use super::options::{DeviceKind, Options};
use super::peer::{self, Peer};
use super::report::{Baselines, Report};
use super::series::Series;
use super::team::Team;

pub(super) struct Sweep<'a, Q> {
    pub(super) options: &'a Options,
    pub(super) series: &'a [Series],
    pub(super) sizes: &'a [usize],
    /// Each algorithm's ranks in this process.
    pub(super) quoit: &'a [(Algorithm, Vec<Q>)],
    pub(super) peer: Option<&'a Peer<'a>>,
}

impl<Q: Library> Sweep<'_, Q> {
    pub(super) fn run(&self, team: &mut Team, report: &mut Report) -> Result<()> {
        let Options { root, in_place, offset, device, .. } = *self.options;
        let ranks = team.job.ranks;
        let long_samples = team.job.process.is_some() || self.peer.is_some();
        team.progress.set_length(self.series.iter().map(|series| series.shapes(self.sizes, ranks).len() as u64).sum());

        for &series in self.series {
            let Series { collective, element, operator } = series;
            let shapes = series.shapes(self.sizes, ranks);
            let largest = shapes.iter().map(|shape| shape.bytes).max().unwrap_or(0);
            let dataset = Dataset::new(element, operator, ranks, largest);
            team.run(&format!("loading the data for {series}"), None, |rank| {
                rank.workspace.buffers_mut().offset = offset * element.size();
                dataset.load(rank.index, rank.workspace)
            });
            for shape in shapes {
                if !team.hear_from(0, || Ok(report.has_reader()))? {
                    return Ok(());
                }
                let layout = Layout { collective, shape, ranks, root, in_place };
                let case = Case { dataset: &dataset, layout, on_gpu: device == DeviceKind::Cuda, long_samples };
                self.compare(series, &case, team, report)?;
                team.progress.inc(1);
            }
        }
        Ok(())
    }

    fn compare(&self, series: Series, case: &Case, team: &mut Team, report: &mut Report) -> Result<()> {
        let doing = |name: &str| format!("timing {name} on {} bytes of {series}", case.layout.shape.bytes);
        let baselines = Baselines {
            copy: measure(team, case, &doing("a copy"), None, |_| Subject::Copy)?,
            peer: self
                .peer
                .map(|peer| {
                    measure(team, case, &doing(&peer.title), peer::LIMIT, |slot| {
                        Subject::Collective(&*peer.ranks[slot])
                    })
                })
                .transpose()?,
        };
        for (algorithm, comms) in self.quoit {
            let doing = doing(&format!("quoit ({algorithm})"));
            let quoit = measure(team, case, &doing, None, |slot| Subject::Collective(&comms[slot]))?;
            report.add(series, case.layout.shape, *algorithm, quoit, &baselines)?;
        }
        Ok(())
    }
}

fn measure<'a>(
    team: &mut Team,
    case: &Case,
    doing: &str,
    limit: Option<Duration>,
    subject: impl Fn(usize) -> Subject<'a> + Sync,
) -> Result<Measurement> {
    let observations = team.run(doing, limit, |rank| case.observe(rank, subject(rank.slot)));
    Ok(Measurement::of(&team.gather(observations)?))
}
