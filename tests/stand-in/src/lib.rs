// SPDX-License-Identifier: Apache-2.0
//! Stands before the CUDA driver and shows one GPU as several, so that the code between two devices runs on one.
//!
//! All the GPUs are one real context, with a share of its multiprocessors each. Their kernels thus run at once, and the
//! hardware would let each touch the others' memory. So the stand-in notes which GPU everything belongs to, and refuses
//! what a driver would.
//!
//! | module | is |
//! |---|---|
//! | `machine` | the GPUs, and what joins them |
//! | `rules` | what the driver's documents allow, with no call of the driver |
//! | `driver` | the functions that ask the rules, and then the real driver |

mod driver;
mod machine;
mod rules;

pub use driver::{install, take_faults};
pub use machine::{GPUS, Machine};
