// SPDX-License-Identifier: Apache-2.0
//! The values and layouts of `nccl.h`. Enums arrive as integers, since a caller can pass any.

use std::ffi::{c_int, c_uint, c_void};

use quoit::RawStream;

use crate::IS_ON_CPU;

pub(crate) const VERSION: c_int = 22907;
pub(crate) const MAGIC: c_uint = 0xcafe_beef;

/// `ncclResult_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(crate) enum Status {
    Success,
    UnhandledCudaError,
    SystemError,
    InternalError,
    InvalidArgument,
    InvalidUsage,
    RemoteError,
    InProgress,
}

/// `ncclUniqueId`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Id(pub(crate) [u8; 128]);

/// A buffer, which only quoit looks into.
pub(crate) type Address = u64;

const _: () = assert!(size_of::<Address>() == size_of::<*mut c_void>());

/// `cudaStream_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Stream(*mut c_void);

impl From<Stream> for RawStream {
    fn from(stream: Stream) -> RawStream {
        if IS_ON_CPU { RawStream::NULL } else { RawStream::new(stream.0) }
    }
}

/// `cudaEvent_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Event(pub(crate) *mut c_void);

impl Event {
    pub(crate) const NULL: Event = Event(std::ptr::null_mut());
}

/// What opens each struct that has grown from one release to the next.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Header {
    pub(crate) size: usize,
    pub(crate) magic: c_uint,
    pub(crate) version: c_uint,
}

/// `ncclSimInfo_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct SimInfo {
    pub(crate) header: Header,
    pub(crate) microseconds: f32,
}

/// `ncclEncryptionConfig_t`, as far as its key.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Encryption {
    pub(crate) header: Header,
    pub(crate) mode: c_int,
}

/// `ncclCommProperties_t`. The flags are as wide as their padding, where an earlier layout had a field.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Properties {
    pub(crate) header: Header,
    pub(crate) rank: c_int,
    pub(crate) size: c_int,
    pub(crate) cuda_device: c_int,
    pub(crate) nvml_device: c_int,
    pub(crate) has_device_api: [bool; 4],
    pub(crate) gin_type: c_int,
    pub(crate) lsa_teams: c_int,
    pub(crate) has_host_rma: [bool; 4],
    pub(crate) railed_gin_type: [c_int; 2],
    /// From NCCL 2.31 on, as is the rest.
    pub(crate) hash: u64,
    /// What the device API has of GIN and CFT. Zeroes say that it has nothing.
    pub(crate) device_api_details: [u64; 11],
}

/// `ncclTeam_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Team {
    pub(crate) size: c_int,
    pub(crate) rank: c_int,
    pub(crate) stride: c_int,
}

/// `ncclWaitSignalDesc_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct SignalWait {
    pub(crate) count: c_int,
    pub(crate) peer: c_int,
    pub(crate) signal: c_int,
    pub(crate) context: c_int,
}
