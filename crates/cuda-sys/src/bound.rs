// SPDX-License-Identifier: Apache-2.0
//! Calls of the functions that cust binds. cust gives each its type, and the loader its address.

use std::marker::PhantomData;
use std::sync::LazyLock;

use cust::sys::CUresult;

use crate::codes::Status;
use crate::library::{Address, DRIVER, Library};

/// Calls a function of `cust::sys`, and returns its status, which is `SYMBOL_NOT_FOUND` where there is no driver.
#[macro_export]
macro_rules! status {
    ($function:ident($($argument:expr),* $(,)?)) => {
        match $crate::find_bound!($function($($argument),*)) {
            Ok(function) => function($($argument),*),
            Err(_) => $crate::codes::SYMBOL_NOT_FOUND,
        }
    };
}

/// The same, and returns a `Result<(), driver::Error>`.
#[macro_export]
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        match $crate::find_bound!($function($($argument),*)) {
            Ok(function) => $crate::driver::check(stringify!($function), function($($argument),*)),
            Err(reason) => Err($crate::driver::Error::NotLoaded(reason.clone())),
        }
    };
}

/// The driver's function of that name, or why there is none. The arguments are only counted.
#[doc(hidden)]
#[macro_export]
macro_rules! find_bound {
    (@any $argument:expr) => { _ };
    ($function:ident($($argument:expr),*)) => {
        // Only the type leaves this block, so the linker never hears of the symbol.
        const {
            let bound: unsafe extern "C" fn($($crate::find_bound!(@any $argument)),*) -> _ = $crate::sys::$function;
            $crate::bound::Signature::of(bound)
        }
        .at(&$crate::bound::ADDRESSES.$function)
    };
}

macro_rules! addresses {
    ($($name:ident)*) => {
        #[allow(non_snake_case)]
        pub struct Addresses {
            $(pub $name: Result<Address, String>,)*
        }

        /// The first use finds them all, so that no later call takes the loader's lock.
        pub static ADDRESSES: LazyLock<Addresses> = LazyLock::new(|| {
            let library = Library::open(DRIVER);
            Addresses { $($name: library.find(stringify!($name)),)* }
        });
    };
}

addresses! {
    cuCtxCreate_v2 cuCtxDestroy_v2 cuCtxEnablePeerAccess cuCtxGetCurrent cuCtxGetDevice cuCtxGetStreamPriorityRange
    cuCtxPopCurrent_v2 cuCtxPushCurrent_v2 cuCtxSetCurrent cuDeviceCanAccessPeer cuDeviceGet cuDeviceGetAttribute
    cuDeviceGetCount cuDeviceGetP2PAttribute cuDeviceGetUuid_v2 cuDevicePrimaryCtxGetState
    cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxReset_v2 cuDevicePrimaryCtxRetain cuDeviceTotalMem_v2
    cuDriverGetVersion cuEventCreate cuEventDestroy_v2 cuEventElapsedTime cuEventQuery cuEventRecord
    cuFlushGPUDirectRDMAWrites cuFuncGetAttribute cuGetProcAddress cuGraphAddDependencies cuGraphAddEventRecordNode
    cuGraphDestroy cuGraphExecDestroy cuGraphInstantiateWithFlags cuGraphInstantiate_v2 cuGraphLaunch
    cuGraphRemoveDependencies cuGraphRetainUserObject cuGraphUpload cuInit cuLaunchKernel cuMemAddressFree
    cuMemAddressReserve cuMemAllocFromPoolAsync cuMemAlloc_v2 cuMemCreate cuMemExportToShareableHandle
    cuMemFreeAsync cuMemFreeHost cuMemFree_v2 cuMemGetAccess cuMemGetAddressRange_v2 cuMemGetAllocationGranularity
    cuMemGetAllocationPropertiesFromHandle cuMemGetInfo_v2 cuMemHostAlloc cuMemHostGetDevicePointer_v2
    cuMemHostRegister_v2 cuMemHostUnregister cuMemImportFromShareableHandle cuMemMap cuMemPoolCreate
    cuMemPoolSetAccess cuMemPoolTrimTo cuMemRelease cuMemRetainAllocationHandle cuMemSetAccess cuMemUnmap
    cuMemcpyAsync cuMemcpyDtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemcpyDtoH_v2 cuMemcpyHtoDAsync_v2 cuMemcpyHtoD_v2
    cuMemsetD8Async cuModuleGetFunction cuModuleLoadData cuPointerGetAttribute cuPointerGetAttributes
    cuStreamBeginCapture_v2 cuStreamCreate cuStreamCreateWithPriority cuStreamDestroy_v2 cuStreamEndCapture
    cuStreamGetCaptureInfo_v2 cuStreamQuery cuStreamSynchronize cuStreamWaitEvent cuThreadExchangeStreamCaptureMode
    cuUserObjectCreate cuUserObjectRelease
}

/// The type of a function, without its address.
pub struct Signature<F>(PhantomData<F>);

impl<F: Function> Signature<F> {
    pub const fn of(_: F) -> Signature<F> {
        Signature(PhantomData)
    }

    /// # Safety
    /// The function there has this type.
    #[inline]
    pub unsafe fn at(self, address: &Result<Address, String>) -> Result<F::Plain, &String> {
        // SAFETY: passed on to the caller. C returns a status as a 32-bit integer.
        address.as_ref().map(|address| unsafe { address.function() })
    }
}

pub trait Function: Copy {
    /// The same function, with an integer for its status.
    type Plain: Copy;
}

/// Implements it for each number of parameters.
macro_rules! implement {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first, $($rest),*> Function for unsafe extern "C" fn($first, $($rest),*) -> CUresult {
            type Plain = unsafe extern "C" fn($first, $($rest),*) -> Status;
        }

        implement!($($rest)*);
    };
}

implement!(A B C D E F G H I J K);
