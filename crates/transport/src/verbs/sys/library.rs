// SPDX-License-Identifier: Apache-2.0
//! Loads libibverbs at run time, so that a program starts on a machine that lacks it.
//!
//! `ibverbs` and `ibverbs-sys` call the library by its symbols. Each symbol is defined here, as a jump to a function that
//! passes the call on, so the linker needs nothing of the library and leaves it out. The symbols are hidden, and no shared
//! library exports them. A program that links libibverbs itself has one copy of it, which both ways lead to.
//!
//! A function that is used and is not listed here makes every program need the library. `tests/nccl/check-bare` sees that.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;
use std::{io, ptr};

use ibverbs_sys::*;

const FILE: &str = "libibverbs.so.1";

/// Loads the library unless that has been tried. Without it, every function fails with `ELIBACC`.
pub(crate) fn load() -> io::Result<()> {
    match &*LIBRARY {
        Ok(_) => Ok(()),
        Err(error) => Err(io::Error::other(format!("libibverbs cannot be loaded ({error})"))),
    }
}

// SAFETY: it may be loaded on any thread. As a static, it is never unloaded.
static LIBRARY: LazyLock<Result<libloading::Library, libloading::Error>> =
    LazyLock::new(|| unsafe { libloading::Library::new(FILE) });

/// What a function returns when it fails with an error's number.
trait Failure {
    fn of(error: c_int) -> Self;
}

macro_rules! failures {
    ($($type:ty: |$error:pat_param| $value:expr;)*) => {
        $(impl Failure for $type {
            fn of($error: c_int) -> Self {
                $value
            }
        })*
    };
}

failures! {
    (): |_| ();
    c_int: |error| -error;
    isize: |error| -error as isize;
    __be64: |_| 0;
    *const c_char: |_| c"unknown".as_ptr();
}

impl<T> Failure for *mut T {
    fn of(_: c_int) -> Self {
        ptr::null_mut()
    }
}

/// The outcome of a function that is missing, with the whole library or from an old one.
fn missing<T: Failure>() -> T {
    let error = if LIBRARY.is_ok() { libc::EOPNOTSUPP } else { libc::ELIBACC };
    // SAFETY: it is this thread's own.
    unsafe { libc::__errno_location().write(error) };
    T::of(error)
}

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "jmp {}"
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    () => {
        "b {}"
    };
}

macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $outcome:ty;)*) => {
        #[allow(clippy::type_complexity)]
        struct Functions {
            $($name: Option<unsafe extern "C" fn($($type),*) -> $outcome>,)*
        }

        /// The first use finds them all, so that no later call takes the loader's lock.
        static FUNCTIONS: LazyLock<Functions> = LazyLock::new(|| {
            let library = LIBRARY.as_ref().ok();
            // SAFETY: the types are those of the bindings, as is checked below.
            unsafe {
                Functions { $($name: library.and_then(|it| Some(*it.get(stringify!($name).as_bytes()).ok()?)),)* }
            }
        });

        impl Functions {
            $(unsafe extern "C" fn $name($($argument: $type),*) -> $outcome {
                // SAFETY: the caller meant this very call.
                FUNCTIONS.$name.map_or_else(missing, |function| unsafe { function($($argument),*) })
            })*
        }

        $(
            const _: unsafe extern "C" fn($($type),*) -> $outcome = $name;

            // Rust's own `no_mangle` would export it. It is weak, to give way to a libibverbs that is linked statically.
            std::arch::global_asm!(
                concat!(".pushsection .text.", stringify!($name), ",\"ax\",@progbits"),
                ".balign 4",
                concat!(".weak ", stringify!($name)),
                concat!(".hidden ", stringify!($name)),
                concat!(".type ", stringify!($name), ",@function"),
                concat!(stringify!($name), ":"),
                jump!(),
                ".popsection",
                sym Functions::$name,
            );
        )*
    };
}

forward! {
    fn _ibv_query_gid_table(
        context: *mut ibv_context, entries: *mut ibv_gid_entry, max_entries: usize, flags: u32, entry_size: usize
    ) -> isize;
    fn ibv_ack_async_event(event: *mut ibv_async_event) -> ();
    fn ibv_ack_cq_events(cq: *mut ibv_cq, nevents: c_uint) -> ();
    fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd;
    fn ibv_close_device(context: *mut ibv_context) -> c_int;
    fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel;
    fn ibv_create_cq(
        context: *mut ibv_context, cqe: c_int, cq_context: *mut c_void, channel: *mut ibv_comp_channel, comp_vector: c_int
    ) -> *mut ibv_cq;
    fn ibv_create_qp(pd: *mut ibv_pd, qp_init_attr: *mut ibv_qp_init_attr) -> *mut ibv_qp;
    fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int;
    fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int;
    fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int;
    fn ibv_destroy_cq(cq: *mut ibv_cq) -> c_int;
    fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int;
    fn ibv_event_type_str(event: ibv_event_type) -> *const c_char;
    fn ibv_fork_init() -> c_int;
    fn ibv_free_device_list(list: *mut *mut ibv_device) -> ();
    fn ibv_get_async_event(context: *mut ibv_context, event: *mut ibv_async_event) -> c_int;
    fn ibv_get_cq_event(channel: *mut ibv_comp_channel, cq: *mut *mut ibv_cq, cq_context: *mut *mut c_void) -> c_int;
    fn ibv_get_device_guid(device: *mut ibv_device) -> __be64;
    fn ibv_get_device_index(device: *mut ibv_device) -> c_int;
    fn ibv_get_device_list(num_devices: *mut c_int) -> *mut *mut ibv_device;
    fn ibv_get_device_name(device: *mut ibv_device) -> *const c_char;
    fn ibv_modify_qp(qp: *mut ibv_qp, attr: *mut ibv_qp_attr, attr_mask: c_int) -> c_int;
    fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context;
    fn ibv_query_device(context: *mut ibv_context, device_attr: *mut ibv_device_attr) -> c_int;
    fn ibv_query_port(context: *mut ibv_context, port_num: u8, port_attr: *mut _compat_ibv_port_attr) -> c_int;
    fn ibv_reg_dmabuf_mr(
        pd: *mut ibv_pd, offset: u64, length: usize, iova: u64, fd: c_int, access: c_int
    ) -> *mut ibv_mr;
    fn ibv_reg_mr(pd: *mut ibv_pd, addr: *mut c_void, length: usize, access: c_int) -> *mut ibv_mr;
    fn ibv_reg_mr_iova2(pd: *mut ibv_pd, addr: *mut c_void, length: usize, iova: u64, access: c_uint) -> *mut ibv_mr;
    fn ibv_wc_status_str(status: ibv_wc_status::Type) -> *const c_char;
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    #[test]
    fn a_call_by_the_bindings_reaches_the_library() {
        load().unwrap();
        // SAFETY: every status has a static name.
        let name = unsafe { CStr::from_ptr(ibv_wc_status_str(ibv_wc_status::IBV_WC_RETRY_EXC_ERR)) };
        assert_eq!(name, c"transport retry counter exceeded");
    }

    #[test]
    fn a_function_that_an_old_library_lacks_is_unsupported() {
        assert!(missing::<*mut ibv_mr>().is_null());
        assert_eq!(io::Error::last_os_error().raw_os_error(), Some(libc::EOPNOTSUPP));
    }
}
