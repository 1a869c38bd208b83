// SPDX-License-Identifier: Apache-2.0
//! PyTorch's `torchrun`, and its variables set by hand.

use super::job::{Distinction, FirstHost, Launcher};
use super::variables::Variables;

const RUN_ID: &str = "TORCHELASTIC_RUN_ID";

pub(super) fn detect(variables: &Variables) -> Result<Option<Launcher>, String> {
    variables.has(RUN_ID).then(|| read(variables, "torchrun")).transpose()
}

/// Either variable alone is too common to mean a job.
pub(super) fn detect_by_hand(variables: &Variables) -> Result<Option<Launcher>, String> {
    (variables.has("RANK") && variables.has("WORLD_SIZE")).then(|| read(variables, "RANK and WORLD_SIZE")).transpose()
}

fn read(variables: &Variables, name: &'static str) -> Result<Launcher, String> {
    let place = variables.place("RANK", "WORLD_SIZE", "LOCAL_RANK")?;
    let all_here = variables.all_here("LOCAL_WORLD_SIZE", place)?;
    let first_host = match variables.get("MASTER_ADDR") {
        _ if all_here => FirstHost::here(),
        Some(host) => FirstHost::Named(host.trim_matches(['[', ']']).into()),
        None => FirstHost::Unknown { reason: "MASTER_ADDR is not set" },
    };

    // Not the address, which each machine may spell in its own way.
    let mut job = variables.values(&[RUN_ID, "MASTER_PORT"]);
    let run_id = variables.get(RUN_ID).unwrap_or("none");
    // Each agent counts only the restarts that its own workers caused, so the agents of an elastic
    // job disagree. They need no count: they meet again only after stopping their old workers.
    let elastic = run_id != "none" && variables.number::<usize>("GROUP_WORLD_SIZE")? > Some(1);
    if !elastic {
        job.extend(variables.values(&["TORCHELASTIC_RESTART_COUNT"]));
    }
    // `torchrun` holds its port, which no other job then has. By hand it is only a number.
    let distinction = match (variables.has(RUN_ID), variables.has("MASTER_PORT")) {
        (true, _) => Distinction::Unique,
        (false, true) => Distinction::Partial,
        (false, false) => Distinction::Starter,
    };
    // Even a random id is no key: it may stand on `torchrun`'s command line, where every user can read it.
    Ok(Launcher { name, place, job, distinction, key: None, first_host })
}
