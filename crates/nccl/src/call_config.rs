// SPDX-License-Identifier: Apache-2.0
//! `ncclCollConfig_t`, which one call may have.
//!
//! quoit's ranks agree on all that shapes a plan as they start, and a call's header has no room to compare more. So a
//! config that demands another plan is refused, and never ignored.

use std::ffi::{c_char, c_int};

use quoit::Communicator;
use quoit::tools::Machine;

use crate::abi::{Address, Event, Header, MAGIC};
use crate::failure::{Result, invalid, misuse};
use crate::options::UNSET;
use crate::pointers::{In, Versioned};

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct CallConfig {
    header: Header,
    /// Other vendors' options, which NCCL ignores too.
    extensions: Address,
    min_ctas: c_int,
    max_ctas: c_int,
    nvls_ctas: c_int,
    cluster_size: c_int,
    algorithms: In<c_char>,
    must_select: c_int,
    cta_policy: c_int,
    profiler_tag: u64,
    /// From NCCL 2.32 on.
    launch_event: Event,
}

impl CallConfig {
    /// Checks that a call on `comm` meets all that `config` demands, and returns its `launchCompletionEvent`.
    pub(crate) fn check(config: &Versioned<CallConfig>, comm: &Communicator) -> Result<Event> {
        if config.is_null() {
            return Ok(Event::NULL);
        }
        let header = config.header("the call's config", MAGIC)?;
        if header.size < std::mem::offset_of!(CallConfig, launch_event) {
            return Err(invalid!("the call's config has only {} bytes", header.size));
        }
        // SAFETY: it is all integers and pointers.
        let config = config.read_over(header, unsafe { std::mem::zeroed() });
        if !(0..=1).contains(&config.must_select) {
            return Err(invalid!("the call's forceAlgSelection cannot be {}", config.must_select));
        } else if config.cta_policy != UNSET && !(0..=3).contains(&config.cta_policy) {
            return Err(invalid!("the call's CTAPolicy cannot be {}", config.cta_policy));
        }
        if let Some(names) = config.algorithms.text().filter(|names| !names.is_empty() && config.must_select == 1) {
            return Err(invalid!(
                "the call's algSelection, {names:?}, cannot be honoured, as quoit takes an algorithm only for a whole \
                 communicator; set NCCL_ALGO, or forceAlgSelection to 0"
            ));
        }
        let (wanted, most) = (config.max_ctas, Machine::of(comm).most_blocks());
        if wanted != UNSET && i64::from(wanted) < most.into() {
            return Err(misuse!(
                "the call's maxCTAs, {wanted}, cannot be honoured, as quoit takes a limit only for a whole communicator, and \
                 this one's is {most}; give it in the ncclConfig_t of a split"
            ));
        }
        Ok(config.launch_event)
    }
}
