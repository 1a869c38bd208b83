// SPDX-License-Identifier: Apache-2.0
//! Allocations, mappings, grants and copies.

use std::ffi::c_void;
use std::slice;

use quoit_kernels::abi::MAX_RANKS;

use super::devices::context_of;
use super::state::*;
use crate::machine::Gpu;
use crate::rules::refusal::{INVALID_VALUE, Verdict, fault};
use crate::rules::{Access, Delivery, Home, Source};

/// `CU_MEM_LOCATION_TYPE_DEVICE`.
const ON_DEVICE: u32 = 1;
/// Of `CUpointer_attribute`.
const CONTEXT: u32 = 1;
const DEVICE_ORDINAL: u32 = 9;

/// Pages are exported as an open file, which keeps a signal's number wherever its descriptor is sent. No signal is ever
/// raised, so that number can tell another process which GPU the pages are on.
const F_SETSIG: i32 = 10;
const F_GETSIG: i32 = 11;

/// `CUmemLocation`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Location {
    kind: u32,
    id: i32,
}

/// `CUmemAccessDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Grant {
    location: Location,
    flags: u32,
}

/// `CUmemAllocationProp` and `CUmemPoolProps` begin alike.
#[derive(Clone, Copy)]
#[repr(C)]
struct Properties<const WORDS: usize> {
    kind: u32,
    handle_types: u32,
    location: Location,
    rest: [u64; WORDS],
}

type PageProperties = Properties<2>;
type PoolProperties = Properties<9>;

impl Location {
    fn home(self) -> Verdict<Home> {
        (self.kind == ON_DEVICE).then(|| gpu(self.id)).transpose()
    }

    fn gpu(self) -> Verdict<Gpu> {
        self.home()?.map_or_else(|| fault(INVALID_VALUE, "the stand-in has a rule only for GPUs here"), Ok)
    }

    fn real(self) -> Location {
        if self.kind == ON_DEVICE { Location { id: REAL_GPU, ..self } } else { self }
    }
}

impl Grant {
    fn access(self) -> Verdict<Access> {
        let known = [Access::None, Access::Read, Access::Write].into_iter().find(|&it| it as u32 == self.flags);
        known.map_or_else(|| fault(INVALID_VALUE, format!("{} is not a kind of access", self.flags)), Ok)
    }
}

impl<const WORDS: usize> Properties<WORDS> {
    fn real(self) -> Properties<WORDS> {
        Properties { location: self.location.real(), ..self }
    }
}

fn gpu_of(stream: u64) -> Verdict<Gpu> {
    state().handles.gpu_of(stream, CONTEXTS.get())
}

/// Has the real driver do a `copy`, unless it is refused or lost.
fn copy(to: u64, from: u64, stream: u64, copy: impl FnOnce() -> Result<(), Failure>) -> Result<(), Failure> {
    let gpu = gpu_of(stream)?;
    let delivery = state().memory.copy(gpu, to, from)?;
    if delivery == Delivery::IsLost { Ok(()) } else { copy() }
}

/// Puts the stand-in's GPU and context in place of the real ones, in what the driver says of an address.
///
/// # Safety
/// The driver has written that attribute to `answer`.
unsafe fn correct(attribute: u32, answer: *mut c_void, address: u64) {
    let Some(home) = state().memory.home(address).flatten() else { return };
    // SAFETY: passed on to the caller.
    unsafe {
        match attribute {
            // Pools and mappings have no context.
            CONTEXT if *answer.cast::<u64>() != 0 => *answer.cast() = context_of(home),
            DEVICE_ORDINAL => *answer.cast() = device(home),
            _ => {}
        }
    }
}

functions! {
    real;

    fn cuMemAlloc_v2(address: *mut u64, bytes: u64) {
        let gpu = current()?;
        real(address, bytes)?;
        Ok(state().memory.allocate(*address, bytes, Source::Context(gpu))?)
    }

    fn cuMemFree_v2(address: u64) {
        state().memory.free(address, 1);
        real(address)
    }

    fn cuMemPoolCreate(pool: *mut u64, properties: *const PoolProperties) {
        let home = (*properties).location.gpu()?;
        real(pool, &(*properties).real())?;
        state().memory.add_pool(*pool, home);
        Ok(())
    }

    fn cuMemPoolSetAccess(pool: u64, grants: *const Grant, count: usize) {
        for grant in slice::from_raw_parts(grants, count) {
            let (gpu, access) = (grant.location.gpu()?, grant.access()?);
            state().memory.grant_pool(pool, gpu, access)?;
        }
        Ok(())
    }

    fn cuMemAllocFromPoolAsync(address: *mut u64, bytes: u64, pool: u64, stream: u64) {
        gpu_of(stream)?;
        real(address, bytes, pool, stream)?;
        Ok(state().memory.allocate(*address, bytes, Source::Pool(pool))?)
    }

    fn cuMemFreeAsync(address: u64, stream: u64) {
        gpu_of(stream)?;
        state().memory.free(address, 1);
        real(address, stream)
    }

    fn cuMemGetAllocationGranularity(granule: *mut usize, properties: *const PageProperties, option: u32) {
        (*properties).location.home()?;
        real(granule, &(*properties).real(), option)
    }

    fn cuMemCreate(pages: *mut u64, bytes: u64, properties: *const PageProperties, flags: u64) {
        let home = (*properties).location.home()?;
        real(pages, bytes, &(*properties).real(), flags)?;
        state().memory.add_pages(*pages, home);
        Ok(())
    }

    fn cuMemGetAllocationPropertiesFromHandle(properties: *mut PageProperties, pages: u64) {
        let home = state().memory.home_of_pages(pages)?;
        real(properties, pages)?;
        if let Some(home) = home {
            (*properties).location.id = device(home);
        }
        Ok(())
    }

    fn cuMemRetainAllocationHandle(pages: *mut u64, address: u64) {
        real(pages, address)?;
        let mut state = state();
        if let Some(home) = state.memory.home(address) {
            state.memory.add_pages(*pages, home);
        }
        Ok(())
    }

    fn cuMemExportToShareableHandle(descriptor: *mut i32, pages: u64, kind: u32, flags: u64) {
        let home = state().memory.home_of_pages(pages)?;
        real(descriptor, pages, kind, flags)?;
        // If this fails, the import says so.
        libc::fcntl(*descriptor, F_SETSIG, home.map_or(0, |gpu| gpu.0 as i32 + 1));
        Ok(())
    }

    fn cuMemImportFromShareableHandle(pages: *mut u64, descriptor: usize, kind: u32) {
        let home = match libc::fcntl(descriptor as i32, F_GETSIG) {
            mark @ 1.. => Gpu(mark as usize - 1),
            _ => fault(INVALID_VALUE, "the descriptor does not bear the mark of a GPU, which F_SETSIG gives an export")?,
        };
        state().memory.import(home)?;
        real(pages, descriptor, kind)?;
        state().memory.add_pages(*pages, Some(home));
        Ok(())
    }

    fn cuMemMap(address: u64, bytes: u64, offset: u64, pages: u64, flags: u64) {
        real(address, bytes, offset, pages, flags)?;
        Ok(state().memory.allocate(address, bytes, Source::Pages(pages))?)
    }

    fn cuMemUnmap(address: u64, bytes: u64) {
        state().memory.free(address, bytes);
        real(address, bytes)
    }

    fn cuMemSetAccess(address: u64, bytes: u64, grants: *const Grant, count: usize) {
        // The real GPU gets the most that any has.
        let (mut of_gpu, mut of_host) = (None, None);
        for &grant in slice::from_raw_parts(grants, count) {
            let Some(gpu) = grant.location.home()? else {
                of_host = Some(grant);
                continue;
            };
            let most = state().memory.grant(address, bytes, gpu, grant.access()?)?;
            of_gpu = Some(Grant { location: grant.location.real(), flags: most as u32 });
        }
        let grants = Vec::from_iter(of_gpu.into_iter().chain(of_host));
        real(address, bytes, grants.as_ptr(), grants.len())
    }

    fn cuMemGetAccess(flags: *mut u64, location: *const Location, address: u64) {
        let gpu = (*location).gpu()?;
        real(flags, &(*location).real(), address)?;
        *flags = state().memory.access(gpu, address).map_or(*flags, |access| access as u64);
        Ok(())
    }

    fn cuPointerGetAttribute(answer: *mut c_void, attribute: u32, address: u64) {
        real(answer, attribute, address).map(|()| correct(attribute, answer, address))
    }

    fn cuPointerGetAttributes(count: u32, attributes: *const u32, answers: *const *mut c_void, address: u64) {
        real(count, attributes, answers, address)?;
        (0..count as usize).for_each(|index| correct(*attributes.add(index), *answers.add(index), address));
        Ok(())
    }

    fn cuMemsetD8Async(address: u64, value: u8, bytes: usize, stream: u64) {
        let gpu = gpu_of(stream)?;
        state().memory.require(gpu, Access::Write, address, "the memory")?;
        real(address, value, bytes, stream)
    }

    fn cuMemcpyAsync(to: u64, from: u64, bytes: usize, stream: u64) {
        let is_known = |address| state().memory.home(address).is_some();
        let may_be_table = is_known(to) && !is_known(from) && bytes <= 8 * MAX_RANKS as usize;
        copy(to, from, stream, || real(to, from, bytes, stream))?;
        if may_be_table {
            // The driver has accepted the source, and it is not a GPU's.
            let words = (0..bytes / 8).map(|index| (from as *const u64).add(index).read_unaligned()).collect();
            state().memory.note_table(to, words);
        }
        Ok(())
    }

    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: u64) {
        copy(to, from, stream, || real(to, from, bytes, stream))
    }

    fn cuMemcpyDtoHAsync_v2(to: u64, from: u64, bytes: usize, stream: u64) {
        copy(to, from, stream, || real(to, from, bytes, stream))
    }

    fn cuMemcpyHtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: u64) {
        copy(to, from, stream, || real(to, from, bytes, stream))
    }

    fn cuMemcpyDtoH_v2(to: u64, from: u64, bytes: usize) {
        copy(to, from, 0, || real(to, from, bytes))
    }

    fn cuMemcpyHtoD_v2(to: u64, from: u64, bytes: usize) {
        copy(to, from, 0, || real(to, from, bytes))
    }
}
