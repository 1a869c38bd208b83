// SPDX-License-Identifier: Apache-2.0
//! Loads the kernels that the build script unpacked, and launches them.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::{Mutex, OnceLock};

use cust::sys;
use quoit_cuda_sys::driver::{LaunchAttribute, LaunchConfig};
use quoit_kernels::{Family, Kernel};

use super::driver::{Handle, call};
use crate::device::Work;
use crate::{Error, Result, lock};

macro_rules! built {
    ($include:ident, $name:literal) => {
        $include!(concat!(env!("OUT_DIR"), "/", $name))
    };
}

/// Lets a kernel start while the one before it ends. Ours wait for that one before they touch memory.
const PROGRAMMATIC_STREAM_SERIALIZATION: LaunchAttribute = LaunchAttribute { id: 6, value: [1, 0, 0, 0, 0, 0, 0, 0] };
/// Keeps a kernel's writes to its peers apart from those of the model's kernels, whose fences would otherwise wait for them.
const REMOTE_MEM_SYNC_DOMAIN: LaunchAttribute = LaunchAttribute { id: 10, value: [1, 0, 0, 0, 0, 0, 0, 0] };
/// Both came with compute capability 9.0.
static ATTRIBUTES: [LaunchAttribute; 2] = [PROGRAMMATIC_STREAM_SERIALIZATION, REMOTE_MEM_SYNC_DOMAIN];

pub(super) struct Kernels {
    /// Those for a scratch in device memory, and those for one in host memory.
    functions: [Vec<OnceLock<Handle<sys::CUfunc_st>>>; 2],
    loading: Mutex<()>,
    compute_major: usize,
}

/// The machine code for a generation of GPUs, which is empty if there is none, and the PTX that stands in for it.
fn images(compute_major: usize, is_through_host: bool) -> Result<(&'static [u8], &'static str)> {
    let ptx = match (compute_major, is_through_host) {
        (..7, _) => return Err(Error::unavailable("quoit needs a GPU of compute capability 7.0 or later")),
        (7 | 8, false) => built!(include_str, "sm_70.ptx"),
        (7 | 8, true) => built!(include_str, "sm_70_through_host.ptx"),
        (9.., false) => built!(include_str, "sm_90.ptx"),
        (9.., true) => built!(include_str, "sm_90_through_host.ptx"),
    };
    let cubin: &[u8] = match (compute_major, is_through_host) {
        (7, false) => built!(include_bytes, "sm_70.cubin"),
        (8, false) => built!(include_bytes, "sm_80.cubin"),
        (8, true) => built!(include_bytes, "sm_80_through_host.cubin"),
        (9, false) => built!(include_bytes, "sm_90.cubin"),
        (9, true) => built!(include_bytes, "sm_90_through_host.cubin"),
        (10, false) => built!(include_bytes, "sm_100.cubin"),
        (10, true) => built!(include_bytes, "sm_100_through_host.cubin"),
        (12, false) => built!(include_bytes, "sm_120.cubin"),
        (12, true) => built!(include_bytes, "sm_120_through_host.cubin"),
        _ => &[],
    };
    Ok((cubin, ptx))
}

/// The module without the entry points of the kernels that are not `wanted`.
fn only(ptx: &str, wanted: impl Fn(Kernel) -> bool) -> String {
    let mut ptx = ptx.to_string();
    for kernel in Kernel::ALL.iter().filter(|&&kernel| !wanted(kernel)) {
        if let Some(start) = ptx.find(&format!(".visible .entry {}(", kernel.name()))
            && let Some(length) = ptx[start..].find("\n}")
        {
            ptx.replace_range(start..start + length + 2, "");
        }
    }
    ptx
}

/// Loads machine code or PTX into the current context, for good.
fn load_module(image: &[u8]) -> Result<Handle<sys::CUmod_st>> {
    // The driver wants machine code aligned, and text ended by a zero.
    let mut words = vec![0u64; image.len() / 8 + 1];
    bytemuck::cast_slice_mut(&mut words)[..image.len()].copy_from_slice(image);
    // SAFETY: it copies the image, and writes one handle.
    Handle::from(|module| unsafe { call!(cuModuleLoadData(module, words.as_ptr().cast())) })
}

fn function_in(module: &Handle<sys::CUmod_st>, kernel: Kernel) -> Result<Handle<sys::CUfunc_st>> {
    let name = CString::new(kernel.name()).map_err(Error::unavailable)?;
    // SAFETY: the module is never unloaded, and it writes one handle.
    Handle::from(|function| unsafe { call!(cuModuleGetFunction(function, module.0, name.as_ptr())) })
}

impl Kernels {
    /// Loads those for one host into the current context.
    pub(super) fn new(compute_major: usize) -> Result<Kernels> {
        let functions = [(); 2].map(|()| Kernel::ALL.iter().map(|_| OnceLock::new()).collect());
        let kernels = Kernels { functions, loading: Mutex::new(()), compute_major };
        kernels.load(Family::OneHost, false).map(|()| kernels)
    }

    /// Loads a family of kernels, unless it has. Loading can wait
    /// for the whole GPU, so no kernel is left to be loaded at its first launch.
    pub(super) fn load(&self, family: Family, is_through_host: bool) -> Result<()> {
        let (_loading, functions) = (lock(&self.loading), &self.functions[usize::from(is_through_host)]);
        let is_built = |kernel: Kernel| !is_through_host || kernel.runs_through_host();
        let wanted = |kernel: Kernel| kernel.family() == family && is_built(kernel);
        if Kernel::ALL.iter().all(|&kernel| !wanted(kernel) || functions[kernel as usize].get().is_some()) {
            return Ok(());
        }
        let (cubin, ptx) = images(self.compute_major, is_through_host)?;
        let failed = |error| Error::unavailable(format_args!("cannot load quoit's kernels: {error}"));
        // Machine code is refused by a driver older than the assembler that made it.
        let assembled = if cubin.is_empty() { None } else { load_module(cubin).ok() };
        tracing::debug!(assembled = assembled.is_some(), ?family, is_through_host, "loading kernels");
        let is_whole = assembled.is_some();
        let is_taken =
            |kernel: Kernel| wanted(kernel) || is_whole && is_built(kernel) && kernel.family() != Family::Multicast;
        // The driver compiles all that it is given, which takes seconds.
        let module = assembled.map_or_else(|| load_module(only(ptx, wanted).as_bytes()), Ok).map_err(failed)?;
        for &kernel in Kernel::ALL.iter().filter(|&&kernel| is_taken(kernel)) {
            let function = function_in(&module, kernel).map_err(failed)?;
            functions[kernel as usize].get_or_init(|| function);
        }
        Ok(())
    }

    /// Whether their launches overlap the end of the kernel before.
    pub(super) fn are_chained(&self) -> bool {
        self.compute_major >= 9
    }

    pub(super) fn function(&self, kernel: Kernel, is_through_host: bool) -> Result<sys::CUfunction> {
        let function = self.functions[usize::from(is_through_host)][kernel as usize].get();
        function.map(|function| function.0).ok_or_else(|| Error::unavailable("a kernel is not loaded"))
    }

    /// # Safety
    /// The launch is sound, and `stream` is valid in the kernels' context, which is current.
    pub(super) unsafe fn launch(&self, work: &Work, stream: sys::CUstream) -> Result<()> {
        let second = work.second_parameter();
        let function = |kernel| self.function(kernel, work.launch.is_through_host());
        // SAFETY: passed on to the caller. The first kernel only reads the launch.
        unsafe {
            if let Some(marker) = &work.marker {
                self.launch(marker, stream)?;
            }
            if let Some(partners) = &work.awaited {
                let parameters = [(&raw const work.launch).cast(), std::ptr::from_ref(partners).cast()];
                let grid = (1, Kernel::AwaitPeers.max_threads());
                self.launch_kernel(function(Kernel::AwaitPeers)?, grid, parameters, stream)?;
            }
            self.launch_kernel(
                function(work.kernel)?,
                (work.blocks, work.threads),
                [(&raw const work.launch).cast(), second],
                stream,
            )
        }
    }

    /// # Safety
    /// As for `launch`, with these parameters.
    unsafe fn launch_kernel(
        &self,
        function: sys::CUfunction,
        (blocks, threads): (u32, u32),
        mut parameters: [*const (); 2],
        stream: sys::CUstream,
    ) -> Result<()> {
        let config = LaunchConfig {
            grid: [blocks, 1, 1],
            block: [threads, 1, 1],
            shared_bytes: 0,
            stream: stream.cast(),
            attributes: ATTRIBUTES.as_ptr(),
            attribute_count: if self.are_chained() { ATTRIBUTES.len() as u32 } else { 0 },
        };
        let parameters = parameters.as_mut_ptr().cast();
        // SAFETY: the driver copies as many of those as the kernel takes.
        unsafe { call!(driver::cuLaunchKernelEx(&config, function.cast(), parameters, null_mut())) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_driver_compiles_each_family_in_the_ptx() {
        let context = super::super::Context::primary(0).unwrap();
        let _current = context.enter().unwrap();
        for family in [Family::OneHost, Family::Network, Family::Multicast] {
            let part = only(built!(include_str, "sm_70.ptx"), |kernel| kernel.family() == family);
            let module = load_module(part.as_bytes()).unwrap();
            for &kernel in Kernel::ALL {
                assert_eq!(function_in(&module, kernel).is_ok(), kernel.family() == family);
            }
        }
    }
}
