// SPDX-License-Identifier: Apache-2.0
//! Finds the figures under which the model best matches what was measured.

use quoit_kernels::abi::Schedule;

use crate::base::tuning::{Figures, Links, Path};
use crate::plan::{Model, Shape};

/// The measured time of each schedule that could have been planned for one call.
pub(crate) struct Measurement {
    pub(crate) model: Model,
    pub(crate) shape: Shape,
    pub(crate) times: Vec<(Schedule, f64)>,
}

/// Means of logarithms of ratios.
pub(crate) struct Misfit {
    /// Of the model's times to the measured ones, squared.
    pub(crate) error: f64,
    /// Of the time of the schedule that it would choose, to the best.
    pub(crate) regret: f64,
}

const STEPS: u32 = 4000;

pub(crate) fn misfit(measurements: &[Measurement], links: &Links) -> Misfit {
    let (mut error, mut weights, mut regret) = (0.0, 0.0, 0.0);
    for Measurement { model, shape, times } in measurements {
        let best = times.iter().map(|&(_, time)| time).fold(f64::INFINITY, f64::min);
        let mut chosen = (f64::INFINITY, best);
        for &(schedule, measured) in times {
            let expected = model.time(links, schedule, *shape);
            // It matters little by how much a schedule loses.
            let weight = (best / measured).powi(2);
            (error, weights) = (error + weight * (expected / measured).ln().powi(2), weights + weight);
            chosen = if expected < chosen.0 { (expected, measured) } else { chosen };
        }
        regret += (chosen.1 / best).ln();
    }
    Misfit { error: error / weights, regret: regret / measurements.len() as f64 }
}

/// Varies the figures of `path` alone. The same times always give the same figures.
pub(crate) fn fit(measurements: &[Measurement], mut links: Links, path: Path) -> Figures {
    for field in path.fields() {
        // A figure of zero could not be scaled.
        *(field.place)(&mut links[path]) = field.of(links[path]).max(1e-3);
    }
    let start = links[path];
    // The choices matter more than the times. But they change in jumps, so the search first goes by the times alone.
    for weight_of_regret in [0.0, 10.0] {
        let loss = |links: &Links| {
            let Misfit { error, regret } = misfit(measurements, links);
            // What the times cannot tell stays where it was.
            let drift: f64 = path.fields().map(|field| (field.of(links[path]) / field.of(start)).ln().powi(2)).sum();
            error + weight_of_regret * regret + 1e-4 * drift
        };
        let mut least = loss(&links);
        for step in 0..STEPS {
            let tried = nudged(links, path, step);
            let lost = loss(&tried);
            if lost < least {
                (links, least) = (tried, lost);
            }
        }
    }
    links[path]
}

/// Scales the figures by amounts that spread evenly over the steps, as the multiples of square roots do.
fn nudged(mut links: Links, path: Path, step: u32) -> Links {
    let reach = [3.0, 0.6, 0.15, 0.04][step as usize % 4];
    for (field, prime) in path.fields().zip([2.0, 3.0, 5.0, 7.0, 11.0, 13.0, 17.0f64]) {
        // Cubed, so that most steps move few figures far.
        let amount = (2.0 * (f64::from(step) * prime.sqrt()).fract() - 1.0).powi(3);
        let value = three_digits(field.of(links[path]) * (reach * amount).exp());
        *(field.place)(&mut links[path]) = value.clamp(*field.range.start(), *field.range.end());
    }
    links
}

fn three_digits(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Config;
    use crate::base::topology::Link;
    use crate::base::topology::tests::{machines, on_a_switch};
    use crate::plan::Planner;

    const NVLINK: Path = Path::Within(Link::Nvlink);

    #[test]
    fn a_fit_finds_the_figures_that_made_the_times() {
        let mut truth = Links::default();
        let figures = Figures { launch_us: 9.0, latency_us: 4.0, fenced_latency_us: 30.0, ..truth[NVLINK] };
        truth[NVLINK] = Figures { per_peer_us: 1.0, bandwidth_gbs: 40.0, flagged_gbs: 3.0, ..figures };
        let mut measurements = Vec::new();
        for ranks in [2, 4, 8] {
            let settings = Config::default().resolve([]).unwrap();
            let model =
                Planner::agree(&machines(&[ranks], 1, on_a_switch), &settings, true, crate::device::Capacity::ANY)
                    .unwrap()
                    .model;
            for bytes in (6..28).step_by(2).map(|shift| 1 << shift) {
                let shape = Shape { collective: quoit_kernels::abi::Collective::AllReduce, bytes };
                let times = model.candidates(shape).map(|schedule| (schedule, model.time(&truth, schedule, shape)));
                measurements.push(Measurement { model, shape, times: times.collect() });
            }
        }
        let mut links = Links::default();
        assert!(misfit(&measurements, &links).regret > 0.01);
        links[NVLINK] = fit(&measurements, links, NVLINK);
        assert_eq!(misfit(&measurements, &links).regret, 0.0);
        for field in &crate::base::tuning::FIELDS {
            let ratio = field.of(links[NVLINK]) / field.of(truth[NVLINK]);
            assert!((0.8..1.25).contains(&ratio), "{}: {:?}", field.name, links[NVLINK]);
        }
    }
}
