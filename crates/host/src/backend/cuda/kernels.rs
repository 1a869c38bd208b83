// SPDX-License-Identifier: Apache-2.0
//! Loads the kernels that the build script unpacked.

use cust::function::Function;
use cust::module::Module;
use quoit_kernels::Kernel;

use crate::{Error, Result};

macro_rules! built {
    ($include:ident, $name:literal) => {
        $include!(concat!(env!("OUT_DIR"), "/", $name))
    };
}

pub(super) struct Kernels(Vec<Function<'static>>);

impl Kernels {
    /// Loads into the current context. Loading can wait for the whole GPU, so no kernel is left to
    /// be loaded at its first launch.
    pub(super) fn load(compute_major: usize) -> Result<Kernels> {
        let (cubin, ptx): (&[u8], _) = match compute_major {
            ..7 => return Err(Error::unavailable("quoit needs a GPU of compute capability 7.0 or later")),
            7 => (built!(include_bytes, "sm_70.cubin"), built!(include_str, "sm_70.ptx")),
            8 => (built!(include_bytes, "sm_80.cubin"), built!(include_str, "sm_70.ptx")),
            9 => (built!(include_bytes, "sm_90.cubin"), built!(include_str, "sm_90.ptx")),
            _ => (&[], built!(include_str, "sm_90.ptx")),
        };
        let failed = |error| Error::unavailable(format_args!("cannot load quoit's kernels: {error}"));
        // Machine code is refused by a driver older than the assembler that made it.
        let assembled = if cubin.is_empty() { None } else { Module::from_cubin(cubin, &[]).ok() };
        tracing::debug!(assembled = assembled.is_some(), "loading kernels");
        let module = assembled.map_or_else(|| Module::from_ptx(ptx, &[]), Ok).map_err(failed)?;
        let module = &*Box::leak(Box::new(module));
        Kernel::ALL
            .iter()
            .map(|kernel| module.get_function(kernel.name()).map_err(failed))
            .collect::<Result<_>>()
            .map(Kernels)
    }

    pub(super) fn get(&self, kernel: Kernel) -> cust::sys::CUfunction {
        self.0[kernel as usize].to_raw()
    }
}
