// SPDX-License-Identifier: Apache-2.0
//! Open MPI's `mpirun`, versions 4 and 5.

use super::job::{Distinction, FirstHost, Launcher};
use super::pmix::Client;
use super::variables::Variables;

/// 128 random bits, which only version 4 gives.
const KEY: &str = "OMPI_MCA_orte_precondition_transports";

pub(super) fn detect(variables: &Variables) -> Result<Option<Launcher>, String> {
    if !variables.has("OMPI_COMM_WORLD_RANK") {
        return Ok(None);
    }
    let place = variables.place("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK")?;
    let first_host = if variables.all_here("OMPI_COMM_WORLD_LOCAL_SIZE", place)? {
        FirstHost::here()
    } else if variables.has("PMIX_RANK") {
        // A later `MPI_Init` fails in version 4 if PMIx was closed before it, and in version 5 if it is still open.
        let is_version_4 = variables.has("OMPI_MCA_orte_launch");
        FirstHost::Pmix(Client { folder: variables.get("OMPI_LIBDIR_LOC").map(Into::into), stays_open: is_version_4 })
    } else {
        FirstHost::Unknown { reason: "it offers no PMIx server" }
    };
    let job = variables.values(&["PMIX_NAMESPACE"]);
    let distinction = Distinction::of(&job);
    let key = variables.get(KEY).map(Into::into);
    Ok(Some(Launcher { name: "Open MPI", place, job, distinction, key, first_host }))
}
