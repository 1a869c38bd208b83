// SPDX-License-Identifier: Apache-2.0
//! What `torchrun`, `mpirun` and `srun` tell a process about its job.

mod ancestors;
mod detect;
mod finalize;
mod hydra;
mod job;
mod open_mpi;
mod pmi;
mod pmix;
mod slurm;
#[cfg(test)]
mod tests;
mod torchrun;
mod variables;

pub use job::Launcher;
