// SPDX-License-Identifier: Apache-2.0
//! How quoit's ranks find each other, watch each other and exchange bytes. It knows nothing of CUDA
//! or of collectives.
//!
//! Programs use the `quoit` crate. The items shown here are those of `quoit::transport`. Hidden
//! ones serve that crate alone, and may change in any release.
//!
//! Each layer uses only those above it:
//!
//! | layer | job |
//! |---|---|
//! | `base` | errors, secrets, threads, the event loop, forks and processes |
//! | `wire` | the handshake and the frames |
//! | `socket` | listening, dialing and connections |
//! | `membership` | who is in the job, as state machines |
//! | `bootstrap` | how ranks find each other |
//! | `mesh` | a rank's handle on those two |
//! | `control` | what the `quoit` crate sees of all the above |
//! | `simulation` | bootstrap and membership in virtual time |
//! | `launcher` | what `torchrun`, `mpirun` and `srun` say |
//! | `shm` | memory that a host's processes share |
//! | `data` | puts, segments and the `Transport` trait |
//! | `tcp` | puts over TCP |
//! | `ports` | a machine's InfiniBand and RoCE ports |
//! | `failover` | puts over several paths, as state machines |
//! | `verbs` | puts over InfiniBand and RoCE |

mod base;
mod bootstrap;
#[doc(hidden)]
pub mod control;
#[doc(hidden)]
pub mod data;
#[cfg(any(feature = "ib", test))]
mod failover;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
#[doc(hidden)]
pub mod launcher;
mod membership;
mod mesh;
#[doc(hidden)]
pub mod ports;
#[cfg(test)]
#[path = "../../../tests/frozen/samples.rs"]
mod samples;
mod shm;
#[cfg(any(feature = "simulation", test))]
#[doc(hidden)]
pub mod simulation;
mod socket;
#[doc(hidden)]
pub mod tcp;
#[cfg(feature = "ib")]
#[doc(hidden)]
pub mod verbs;
mod wire;

#[doc(hidden)]
pub use base::{EventFd, Thread, descriptors, event_loop, fork, lock};
#[doc(inline)]
pub use data::{Event, Key, Payload, Put, Segment, Signal, Transport};
#[doc(hidden)]
pub use shm::{FdSocket, Region};
