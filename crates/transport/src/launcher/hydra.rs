// SPDX-License-Identifier: Apache-2.0
//! MPICH's `mpiexec`, which is called Hydra, and other launchers that set its `PMI_*` variables.

use std::fs;

use super::ancestors::ancestors;
use super::job::{Distinction, FirstHost, Launcher};
use super::variables::Variables;

/// Slurm's PMI plug-ins set `PMI_RANK` too, but only Hydra sets this.
const LOCAL_RANK: &str = "MPI_LOCALRANKID";

pub(super) fn detect(variables: &Variables) -> Result<Option<Launcher>, String> {
    match (variables.has(LOCAL_RANK), variables.has("PMI_RANK")) {
        (true, true) => read(variables, "MPICH").map(Some),
        (true, false) if variables.has("PMI_PORT") => {
            Err("mpiexec -pmi-port does not set PMI_RANK and PMI_SIZE: leave that option out".into())
        }
        _ => Ok(None),
    }
}

pub(super) fn detect_other_pmi(variables: &Variables) -> Result<Option<Launcher>, String> {
    variables.has("PMI_RANK").then(|| read(variables, "PMI")).transpose()
}

fn read(variables: &Variables, name: &'static str) -> Result<Launcher, String> {
    let place = variables.place("PMI_RANK", "PMI_SIZE", LOCAL_RANK)?;
    let first_host = match variables.number::<u16>("PMI_FD")? {
        _ if variables.all_here("MPI_LOCALNRANKS", place)? => FirstHost::here(),
        Some(socket) => FirstHost::Pmi { socket: socket.into() },
        None => FirstHost::Unknown { reason: "PMI_FD is not set" },
    };
    let mut job = variables.values(&["PMI_JOBID"]);
    job.extend(control_port());
    let distinction = Distinction::of(&job);
    Ok(Launcher { name, place, job, distinction, key: None, first_host })
}

/// No variable of Hydra's names the job. But every rank descends from a proxy whose command line
/// has the address at which this run of `mpiexec` listens.
fn control_port() -> Option<String> {
    ancestors().find_map(|process| {
        let command = fs::read_to_string(format!("/proc/{process}/cmdline")).ok()?;
        let mut words = command.split('\0');
        words.next().filter(|program| program.ends_with("pmi_proxy"))?;
        words.skip_while(|&word| word != "--control-port").nth(1).map(Into::into)
    })
}
