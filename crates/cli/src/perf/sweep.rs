// SPDX-License-Identifier: Apache-2.0
//! The order of a run: for each type and size, the baselines and then each of quoit's algorithms.

use std::time::Duration;

use anyhow::Result;
use quoit::Algorithm;

use super::collective::Shape;
use super::dataset::Dataset;
use super::element::Element;
use super::library::Library;
use super::measure::{Case, Measurement, Subject};
use super::nccl;
use super::operator::Operator;
use super::options::{DeviceKind, Options};
use super::report::{Baselines, Report};
use super::team::Team;

/// NCCL has no deadline of its own.
pub(super) const NCCL_LIMIT: Option<Duration> = Some(Duration::from_secs(120));

pub(super) struct Sweep<'a, Q> {
    pub(super) options: &'a Options,
    pub(super) sizes: &'a [usize],
    /// Each algorithm's ranks.
    pub(super) quoit: &'a [(Algorithm, Vec<Q>)],
    pub(super) nccl: Option<&'a [nccl::Comm<'a>]>,
}

impl<Q: Library> Sweep<'_, Q> {
    pub(super) fn run(&self, team: &mut Team, report: &mut Report) -> Result<()> {
        let Options { collective, ranks, in_place, offset, device, .. } = *self.options;
        let operator = Operator::of(self.options.op)?;
        let elements = self.options.data_types.iter().map(|&data_type| Element::of(data_type));
        let elements = elements.collect::<Result<Vec<_>>>()?;
        let largest = self.sizes.iter().copied().max().unwrap_or(0);
        team.progress.set_length(elements.iter().map(|&element| self.shapes(element).len() as u64).sum());

        for element in elements {
            let dataset = Dataset::new(collective, element, operator, ranks, largest);
            team.run(&format!("making {} data", element.data_type), None, |rank| {
                rank.workspace.buffers_mut().offset = offset * element.size();
                dataset.load(rank.index, rank.workspace)
            });
            for shape in self.shapes(element) {
                if !report.has_reader() {
                    return Ok(());
                }
                self.compare(
                    &Case { dataset: &dataset, shape, in_place, on_gpu: device == DeviceKind::Cuda },
                    team,
                    report,
                )?;
                team.progress.inc(1);
            }
        }
        Ok(())
    }

    fn shapes(&self, element: Element) -> Vec<Shape> {
        let mut shapes: Vec<_> =
            self.sizes.iter().map(|&bytes| self.options.collective.shape(bytes, element)).collect();
        // Small sizes can round down to the same count.
        shapes.dedup();
        shapes
    }

    fn compare(&self, case: &Case, team: &mut Team, report: &mut Report) -> Result<()> {
        let baselines = Baselines {
            copy: measure(team, case, "a copy", None, |_| Subject::Copy),
            peer: self
                .nccl
                .map(|comms| measure(team, case, "NCCL", NCCL_LIMIT, |rank| Subject::Collective(&comms[rank]))),
        };
        for (algorithm, comms) in self.quoit {
            let name = format!("quoit ({algorithm})");
            let quoit = measure(team, case, &name, None, |rank| Subject::Collective(&comms[rank]));
            report.add(case, *algorithm, quoit, &baselines)?;
        }
        Ok(())
    }
}

fn measure<'a>(
    team: &mut Team,
    case: &Case,
    name: &str,
    limit: Option<Duration>,
    subject: impl Fn(usize) -> Subject<'a> + Sync,
) -> Measurement {
    let doing = format!("timing {name} on {} bytes of {}", case.shape.bytes(), case.dataset.element.data_type);
    Measurement::of(&team.run(&doing, limit, |rank| case.observe(rank, subject(rank.index))))
}
