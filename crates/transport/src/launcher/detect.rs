// SPDX-License-Identifier: Apache-2.0
//! Which launcher started this process.

use std::ffi::OsString;

use super::job::{Distinction, Launcher};
use super::variables::Variables;
use super::{hydra, open_mpi, slurm, torchrun};

impl Launcher {
    /// The launcher that `environment` speaks of, if any. It never blocks.
    pub fn detect(environment: &[(OsString, OsString)]) -> Result<Option<Launcher>, String> {
        Launcher::among(&Variables::of(environment))
    }

    /// Variables are inherited, so those of several launchers may be set. They are tried from the
    /// one that is usually innermost: `srun` starts MPI's daemons, and either starts `torchrun`.
    pub(super) fn among(variables: &Variables) -> Result<Option<Launcher>, String> {
        if let Some(launcher) = torchrun::detect(variables)? {
            return Ok(Some(launcher));
        }
        let detectors = [open_mpi::detect, hydra::detect, slurm::detect, hydra::detect_other_pmi];
        let outer = detectors.iter().find_map(|detect| detect(variables).transpose()).transpose()?;
        match (outer, torchrun::detect_by_hand(variables)) {
            (None, by_hand) => by_hand,
            // A larger job is one whose ranks have started processes of their own. Anything else is
            // a copy of the launcher's numbers, or was left by the script that ran it.
            (Some(outer), Ok(Some(by_hand))) if by_hand.size() > outer.size() => {
                Ok(Some(Launcher { distinction: Distinction::Partial, ..by_hand }))
            }
            (outer, _) => Ok(outer),
        }
    }
}
