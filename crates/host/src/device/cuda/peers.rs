// SPDX-License-Identifier: Apache-2.0
//! What ranks on GPUs can do together: whose memory they reach, and how many of them fit.

use std::ptr;

use cust::sys::{self, CUpointer_attribute::*};

use super::driver::{PEER_ACCESS_ALREADY_ENABLED, TOO_MANY_PEERS, call, check, status};
use super::pages::Physical;
use super::{Context, links};
use crate::base::topology::Link;
use crate::device::Capacity;
use crate::device::Reach;
use crate::{Error, Result, lock};

pub(super) fn connect(own: &Context, peer: &Context) -> Result<Option<Link>> {
    let (from, to) = (own.device, peer.device);
    if ptr::eq(own, peer) {
        return Ok(Some(Link::SameGpu));
    }
    if own.uuid == peer.uuid {
        return Err(Error::invalid(format_args!("the ranks on cuda:{from} must share a context, to run together")));
    }
    let _current = own.enter()?;
    let mut accessible = 0;
    let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    let access = sys::CUmemAccessDesc { location: super::context::location(from), flags };
    // SAFETY: the handles are live, and the query writes one integer.
    unsafe {
        call!(cuDeviceCanAccessPeer(&raw mut accessible, from, to))?;
        if accessible == 0 {
            return Ok(None);
        }
        match status!(cuCtxEnablePeerAccess(peer.handle.0, 0)) {
            PEER_ACCESS_ALREADY_ENABLED => {}
            TOO_MANY_PEERS => return Ok(None),
            status => check("cuCtxEnablePeerAccess", status)?,
        }
        call!(cuMemPoolSetAccess(peer.pool.0, &raw const access, 1))?;
    }
    lock(&peer.peer_gpus).insert(from);
    Ok(Some(links::link(own, peer.uuid)))
}

/// Every block gets a multiprocessor, since blocks that are not all resident would wait for ever.
pub(super) fn room_for(context: &Context, ranks: usize, in_context: usize) -> Result<Capacity> {
    let (device, queues) = (context.device, context.hardware_queues);
    if ranks > context.multiprocessors.min(32) {
        let most = context.multiprocessors.min(32);
        return Err(Error::unavailable(format_args!("{ranks} ranks cannot share cuda:{device}; {most} fit")));
    }
    if in_context > queues {
        return Err(Error::unavailable(format_args!(
            "{in_context} ranks on cuda:{device} would wait for each other in its {queues} hardware queues; \
             set CUDA_DEVICE_MAX_CONNECTIONS=32 before CUDA starts"
        )));
    }
    Ok(Capacity {
        all: context.multiprocessors,
        each: context.multiprocessors / ranks,
        chains_launches: context.kernels.are_chained(),
    })
}

/// Asks the driver at every call, as an address can be freed and come back as another kind of memory.
pub(super) fn inspect(context: &Context, address: u64, bytes: u64) -> Result<Reach> {
    let mut attributes = [
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    ];
    let mut ask = || {
        let mut answers = [0u64; 5];
        let mut places = answers.each_mut().map(|answer| ptr::from_mut(answer).cast());
        // SAFETY: no answer is wider than its place.
        unsafe { call!(cuPointerGetAttributes(5, attributes.as_mut_ptr(), places.as_mut_ptr(), address)) }?;
        Ok(answers)
    };
    // Entering the context takes more calls than asking does. So only a failure is tried again within it.
    let [memory_type, owner, from_mem_alloc, start, size] = match ask() {
        Ok(answers @ [memory_type, ..]) if memory_type != 0 => answers,
        _ => context.enter().and_then(|_current| ask())?,
    };
    if memory_type == 0 {
        return Err(Error::invalid(format_args!("{address:#x} is not memory that CUDA knows")));
    }
    // Peer access covers what `cuMemAlloc` gave, but neither pools nor virtual-memory mappings.
    if from_mem_alloc == 0 {
        return Ok(Reach::Local);
    }
    if address + bytes > start + size {
        return Err(Error::invalid(format_args!("{bytes} bytes at {address:#x} run past the end of the allocation")));
    }
    Ok(if owner == context.handle.0 as u64 { Reach::Peers } else { Reach::Local })
}

/// Follows the range through the allocations that it is in. Only mapped ones may lie end to end.
pub(super) fn validate(context: &Context, address: u64, bytes: u64) -> Result<()> {
    let mut attributes = [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL];
    let mut answers = [0i32; 2];
    let mut places = answers.each_mut().map(|answer| ptr::from_mut(answer).cast());
    let _current = context.enter()?;
    // SAFETY: no answer is wider than its place.
    unsafe { call!(cuPointerGetAttributes(2, attributes.as_mut_ptr(), places.as_mut_ptr(), address)) }?;
    let ([memory_type, ordinal], own) = (answers, context.device);
    if memory_type != sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as i32 {
        return Ok(());
    } else if ordinal != own {
        return Err(Error::invalid(format_args!("{address:#x} is on cuda:{ordinal}, and this rank on cuda:{own}")));
    }
    let mut reached = address;
    while reached < address + bytes {
        let (mut start, mut size) = (0, 0);
        // SAFETY: it writes two integers.
        let status = unsafe { status!(cuMemGetAddressRange_v2(&raw mut start, &raw mut size, reached)) };
        if status != 0 || start + size as u64 <= reached || reached > address && Physical::behind(reached).is_err() {
            let good = reached - address;
            return Err(Error::invalid(format_args!(
                "only {good} of {bytes} bytes at {address:#x} are in its allocation"
            )));
        }
        reached = start + size as u64;
    }
    Ok(())
}
