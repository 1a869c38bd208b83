// SPDX-License-Identifier: Apache-2.0
//! Gives an allocation of virtual memory new pages at the same addresses, whoever made it.

use std::mem::MaybeUninit;

use cust::sys::{self, CUmemAccess_flags::*};

use super::driver::{call, status};
use super::pages::{Location, Physical};
use super::{Context, gpu_count, memory};
use crate::Result;

pub(super) fn allocation_id(context: &Context, address: u64) -> Option<u64> {
    let (_current, mut id) = (context.enter().ok()?, 0u64);
    let attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID;
    // SAFETY: it writes one integer of 64 bits, and does not follow the address.
    unsafe { call!(cuPointerGetAttribute((&raw mut id).cast(), attribute, address)) }.ok().map(|()| id)
}

/// # Safety
/// `address` is in an allocation from `cuMemCreate`, which is mapped whole.
pub(super) unsafe fn replace_pages(context: &Context, address: u64) -> Result<()> {
    let (_current, old) = (context.enter()?, Physical::behind(address)?);
    let (mut start, mut size) = (0, 0);
    // SAFETY: it writes two integers.
    unsafe { call!(cuMemGetAddressRange_v2(&raw mut start, &raw mut size, address)) }?;
    let (new, users) = (pages_like(&old, size)?, users_of(start)?);
    let staging = Staging::new(context, &new, size)?;
    let admit = |flags: Option<sys::CUmemAccess_flags>| {
        let grant = |user: &sys::CUmemAccessDesc| sys::CUmemAccessDesc { flags: flags.unwrap_or(user.flags), ..*user };
        let grants: Vec<_> = users.iter().map(grant).collect();
        // SAFETY: it reads that many descriptions.
        unsafe { call!(cuMemSetAccess(start, size, grants.as_ptr(), grants.len())) }
    };
    // SAFETY: both ranges are whole mappings of that size, and the second is this function's own. The old pages are held
    // until the new ones are in place.
    let switched = unsafe {
        admit(Some(CU_MEM_ACCESS_FLAGS_PROT_READ))
            .and_then(|()| memory::copy(context, staging.address, start, size))
            .and_then(|()| call!(cuMemUnmap(start, size)))
            .and_then(|()| {
                call!(cuMemMap(start, size, 0, new.0, 0))
                    .inspect_err(|_| _ = status!(cuMemMap(start, size, 0, old.0, 0)))
            })
    };
    switched.and(admit(None))
}

/// New pages, of the same kind and in the same place.
fn pages_like(old: &Physical, size: usize) -> Result<Physical> {
    // The bindings' enums lack newer values, so the properties are never read as such.
    let (mut properties, mut handle) = (MaybeUninit::<sys::CUmemAllocationProp>::zeroed(), 0);
    // SAFETY: the first writes the properties, and the second reads them and writes one handle.
    unsafe {
        call!(cuMemGetAllocationPropertiesFromHandle(properties.as_mut_ptr(), old.0))?;
        call!(cuMemCreate(&raw mut handle, size, properties.as_ptr(), 0))?;
    }
    Ok(Physical(handle))
}

/// The GPUs that can access the mapping at `start`, and how.
fn users_of(start: u64) -> Result<Vec<sys::CUmemAccessDesc>> {
    let access_of = |device| {
        let (location, mut flags) = (super::context::location(device as i32), 0);
        // SAFETY: it reads the location and writes one integer.
        unsafe { call!(cuMemGetAccess(&raw mut flags, &raw const location, start)) }.ok()?;
        let flags = [CU_MEM_ACCESS_FLAGS_PROT_READ, CU_MEM_ACCESS_FLAGS_PROT_READWRITE]
            .into_iter()
            .find(|&known| known as u64 == flags)?;
        Some(sys::CUmemAccessDesc { location, flags })
    };
    Ok((0..gpu_count()?).filter_map(access_of).collect())
}

/// A second mapping of the new pages, through which they are filled.
struct Staging {
    address: u64,
    size: usize,
}

impl Staging {
    fn new(context: &Context, pages: &Physical, size: usize) -> Result<Staging> {
        let mut address = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(cuMemAddressReserve(&raw mut address, size, 0, 0, 0)) }?;
        let staging = Staging { address, size };
        // SAFETY: the range is reserved, and has nothing mapped.
        unsafe { call!(cuMemMap(address, size, 0, pages.0, 0)) }?;
        Location::gpu(context.device).admit_to(address, size).map(|()| staging)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // SAFETY: the range was reserved whole, and its one copy is over.
        unsafe {
            status!(cuMemUnmap(self.address, self.size));
            status!(cuMemAddressFree(self.address, self.size));
        }
    }
}
