// SPDX-License-Identifier: Apache-2.0
//! Devices, and their primary contexts. The real context is current on a thread whenever one of those is.

use std::ffi::c_char;
use std::sync::OnceLock;

use super::state::*;
use crate::machine::{GPUS, Gpu, Machine};
use crate::rules::refusal::{INVALID_CONTEXT, Verdict, fault};

/// Of `CUdevice_attribute`.
const MULTIPROCESSOR_COUNT: u32 = 16;
const MULTICAST_SUPPORTED: u32 = 132;
/// Of `CUdevice_P2PAttribute`.
const NATIVE_ATOMIC_SUPPORTED: u32 = 3;

/// The handle of the first GPU's context. No address is so low.
const FIRST_CONTEXT: u64 = 0xc00;

static REAL_CONTEXT: OnceLock<u64> = OnceLock::new();

pub(super) fn context_of(gpu: Gpu) -> u64 {
    FIRST_CONTEXT + gpu.0 as u64
}

/// The GPU of a context, and the real context.
fn resolve(context: u64) -> Verdict<(Gpu, u64)> {
    match machine().visible().find(|&gpu| context_of(gpu) == context).zip(REAL_CONTEXT.get()) {
        Some((gpu, &real)) => Ok((gpu, real)),
        None => fault(INVALID_CONTEXT, format!("{context:#x} is not a context")),
    }
}

functions! {
    real;

    fn cuDeviceGetCount(count: *mut i32) {
        real(count)?;
        *count = (*count).min(1) * machine().visible().len() as i32;
        Ok(())
    }

    fn cuDeviceGet(device: *mut i32, ordinal: i32) {
        gpu(ordinal)?;
        *device = ordinal;
        Ok(())
    }

    fn cuDeviceGetName(name: *mut c_char, room: i32, device: i32) {
        gpu(device)?;
        real(name, room, REAL_GPU)
    }

    fn cuDeviceGetPCIBusId(address: *mut c_char, room: i32, device: i32) {
        gpu(device)?;
        real(address, room, REAL_GPU)
    }

    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: i32) {
        gpu(device)?;
        real(bytes, REAL_GPU)
    }

    fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: i32) {
        let gpu = gpu(device)?;
        real(uuid, REAL_GPU)?;
        (*uuid)[15] ^= gpu.0 as u8;
        Ok(())
    }

    fn cuDeviceGetAttribute(value: *mut i32, attribute: u32, device: i32) {
        gpu(device)?;
        real(value, attribute, REAL_GPU)?;
        match attribute {
            // The blocks of all GPUs must be resident at once.
            MULTIPROCESSOR_COUNT => *value /= GPUS as i32,
            MULTICAST_SUPPORTED => *value = 0,
            _ => {}
        }
        Ok(())
    }

    fn cuDeviceCanAccessPeer(can: *mut i32, device: i32, peer: i32) {
        *can = machine().are_peers(gpu(device)?, gpu(peer)?).into();
        Ok(())
    }

    fn cuDeviceGetP2PAttribute(value: *mut i32, attribute: u32, device: i32, peer: i32) {
        let are_peers = machine().are_peers(gpu(device)?, gpu(peer)?);
        *value = (are_peers && (attribute != NATIVE_ATOMIC_SUPPORTED || machine() == Machine::Nvlink)).into();
        Ok(())
    }

    fn cuDevicePrimaryCtxRetain(context: *mut u64, device: i32) {
        let gpu = gpu(device)?;
        real(context, REAL_GPU)?;
        REAL_CONTEXT.get_or_init(|| *context);
        *context = context_of(gpu);
        Ok(())
    }

    fn cuDevicePrimaryCtxRelease_v2(device: i32) {
        gpu(device)?;
        real(REAL_GPU)
    }

    fn cuDevicePrimaryCtxGetState(device: i32, flags: *mut u32, is_active: *mut i32) {
        gpu(device)?;
        real(REAL_GPU, flags, is_active)
    }

    fn cuCtxGetId(context: u64, id: *mut u64) {
        let (gpu, context) = resolve(if context == 0 { context_of(current()?) } else { context })?;
        real(context, id)?;
        *id = (*id).wrapping_mul(GPUS as u64) + gpu.0 as u64;
        Ok(())
    }

    fn cuCtxGetCurrent(context: *mut u64) {
        real(context)?;
        *context = CONTEXTS.get().top().map_or(0, context_of);
        Ok(())
    }

    fn cuCtxGetDevice(ordinal: *mut i32) {
        *ordinal = device(current()?);
        Ok(())
    }

    fn cuCtxPushCurrent_v2(context: u64) {
        let (gpu, context) = resolve(context)?;
        let pushed = CONTEXTS.get().pushed(gpu)?;
        real(context).map(|()| CONTEXTS.set(pushed))
    }

    fn cuCtxPopCurrent_v2(context: *mut u64) {
        let gpu = current()?;
        real(context)?;
        CONTEXTS.set(CONTEXTS.get().popped());
        if let Some(context) = context.as_mut() {
            *context = context_of(gpu);
        }
        Ok(())
    }

    fn cuCtxSetCurrent(context: u64) {
        let rest = CONTEXTS.get().popped();
        if context == 0 {
            return real(0).map(|()| CONTEXTS.set(rest));
        }
        let (gpu, context) = resolve(context)?;
        let replaced = rest.pushed(gpu)?;
        real(context).map(|()| CONTEXTS.set(replaced))
    }

    fn cuCtxEnablePeerAccess(peer: u64, flags: u32) {
        let (own, (peer, _)) = (current()?, resolve(peer)?);
        Ok(state().memory.enable_peer(own, peer)?)
    }
}
