// SPDX-License-Identifier: Apache-2.0
//! Puts the stand-in before the driver, if `SUITE_GPUS` names one of its machines.

use std::sync::Once;

use quoit_stand_in::Machine;

use super::variable::variable;
use crate::limits::ON_GPU;

pub(super) const GPUS: &str = "SUITE_GPUS";

/// It must come before a process's first test. The `seat` decides which GPU a process sees, if it sees only one.
pub(super) fn set_up(seat: Option<usize>) {
    static ONCE: Once = Once::new();
    let Some(name) = variable(GPUS) else { return };
    if !ON_GPU {
        panic!("{GPUS} needs a build with `--features cuda`");
    }
    let machine = Machine::named(&name, seat.unwrap_or(0)).unwrap_or_else(|error| panic!("{GPUS}: {error}"));
    ONCE.call_once(|| quoit_stand_in::install(machine));
}

/// Runs a test, and fails it if the stand-in has refused a call for breaking a rule, even one that quoit could do without.
pub(super) fn strictly(test: fn()) {
    // Those of a test that has failed already.
    quoit_stand_in::take_faults();
    test();
    let faults = quoit_stand_in::take_faults();
    assert!(faults.is_empty(), "{} calls broke the driver's rules. First {}", faults.len(), faults[0]);
}

/// Whether the tests see the stand-in's GPUs, which a library that loads the driver for itself would not.
pub fn has_stand_in() -> bool {
    variable(GPUS).is_some()
}
