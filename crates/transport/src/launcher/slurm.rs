// SPDX-License-Identifier: Apache-2.0
//! Slurm's `srun`.

use std::ops::Range;

use super::job::{Distinction, FirstHost, Launcher};
use super::variables::Variables;

/// The steps that `srun` starts. Higher numbers stand for the likes of `salloc`'s shell, and a batch
/// script has none, though both have a `SLURM_PROCID`.
const ORDINARY_STEPS: Range<i64> = 0..0xffff_fff0;

pub(super) fn detect(variables: &Variables) -> Result<Option<Launcher>, String> {
    if !variables.number("SLURM_STEP_ID")?.is_some_and(|step| ORDINARY_STEPS.contains(&step)) {
        return Ok(None);
    }
    // `SLURM_NTASKS` and `SLURM_NODELIST` may describe the whole allocation.
    let place = variables.place("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")?;
    let first_host = match variables.get("SLURM_STEP_NODELIST") {
        _ if place.size == 1 || variables.number("SLURM_STEP_NUM_NODES")? == Some(1_usize) => FirstHost::here(),
        Some(list) => FirstHost::Named(
            first_node(list)
                .ok_or_else(|| format!("SLURM_STEP_NODELIST: {list:?} is not a list such as gpu[01-04,07]"))?,
        ),
        None => FirstHost::Unknown { reason: "SLURM_STEP_NODELIST is not set" },
    };
    let job = variables.values(&["SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_STEP_ID"]);
    Ok(Some(Launcher { name: "Slurm", place, distinction: Distinction::of(&job), job, key: None, first_host }))
}

/// The first name in a list such as `rack[2-3]-gpu[07,09-12],spare`.
pub(super) fn first_node(list: &str) -> Option<String> {
    let mut name = String::new();
    let mut rest = list;
    loop {
        let (text, tail) = rest.split_at(rest.find(['[', ',']).unwrap_or(rest.len()));
        name += text;
        let Some(tail) = tail.strip_prefix('[') else { break };
        let (ranges, tail) = tail.split_once(']')?;
        let number = ranges.split([',', '-']).next()?;
        number.parse::<u64>().ok()?;
        name += number;
        rest = tail;
    }
    (!name.is_empty() && !name.contains(']')).then_some(name)
}
