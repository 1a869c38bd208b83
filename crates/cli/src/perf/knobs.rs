// SPDX-License-Identifier: Apache-2.0
//! `--knob`: the values that a run gives the planner's knobs, in every combination.

use std::str::FromStr;

use anyhow::{Result, ensure};

use crate::variable::variable;

const MAX_SETTINGS: usize = 10_000;

/// One knob's values, each as `name=value`.
#[derive(Clone)]
pub(super) struct Knob(Vec<String>);

impl FromStr for Knob {
    type Err = String;

    fn from_str(text: &str) -> Result<Knob, String> {
        let (name, values) = text.split_once('=').ok_or("it is not NAME=VALUES, such as threads=256,512")?;
        let values: Vec<_> = values.split(',').map(|value| format!("{}={}", name.trim(), value.trim())).collect();
        values.iter().try_for_each(|value| quoit::tools::check_knobs(value))?;
        Ok(Knob(values))
    }
}

/// Each combination as `Config::knobs` takes it, after what `QUOIT_KNOBS` sets. There is at least one.
pub(super) fn settings(knobs: &[Knob]) -> Result<Vec<String>> {
    let count = knobs.iter().map(|knob| knob.0.len()).fold(1, usize::saturating_mul);
    ensure!(count <= MAX_SETTINGS, "the knobs have {count} combinations, and a run takes at most {MAX_SETTINGS}");
    let join = |setting: &str, value: &str| format!("{setting},{value}").trim_start_matches(',').to_owned();
    Ok(knobs.iter().fold(vec![variable("QUOIT_KNOBS").unwrap_or_default()], |settings, knob| {
        settings.iter().flat_map(|setting| knob.0.iter().map(|value| join(setting, value))).collect()
    }))
}
