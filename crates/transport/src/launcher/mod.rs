// SPDX-License-Identifier: Apache-2.0
//! What `torchrun`, `mpirun` and `srun` tell a process about its job.
