// SPDX-License-Identifier: Apache-2.0
//! Finding a library's functions at run time.

use std::mem::ManuallyDrop;
use std::sync::OnceLock;

pub(crate) const DRIVER: &str = "libcuda.so.1";

/// Declares `Functions`, the table of these functions of the library in `$file`, and `functions()`, which returns it.
///
/// The first use fills the whole table, so that no later call takes the loader's lock. An entry is an error if the
/// library or the function is missing. Each function must be declared as its header does, less the status it returns.
macro_rules! functions {
    ($file:expr; $(fn $name:ident($($argument:ident: $type:ty),* $(,)?);)*) => {
        #[allow(non_snake_case, clippy::type_complexity)]
        struct Functions {
            $($name: Result<unsafe extern "C" fn($($type),*) -> u32, String>,)*
        }

        fn functions() -> &'static Functions {
            static FUNCTIONS: std::sync::LazyLock<Functions> = std::sync::LazyLock::new(|| {
                let library = $crate::library::Library::open($file);
                // SAFETY: the types are those of its header.
                unsafe { Functions { $($name: library.find(stringify!($name)).map(|address| address.function()),)* } }
            });
            &FUNCTIONS
        }
    };
}

pub(crate) use functions;

/// One of NVIDIA's libraries, or why it cannot be loaded. It is never unloaded, as it starts threads.
pub(crate) struct Library(Result<ManuallyDrop<libloading::Library>, String>);

impl Library {
    /// A program that has the library already, by linking it or by loading it, shares its copy.
    pub(crate) fn open(file: &str) -> Library {
        // SAFETY: NVIDIA's libraries may be loaded on any thread.
        Library(unsafe { libloading::Library::new(file) }.map(ManuallyDrop::new).map_err(|error| error.to_string()))
    }

    pub(crate) fn find(&self, name: &str) -> Result<Address, String> {
        let library = self.0.as_ref().map_err(String::clone)?;
        // SAFETY: every function's address fits this type, and `Address::function` gives it its own.
        let found = unsafe { library.get::<unsafe extern "C" fn()>(name.as_bytes()) };
        let address = Address(*found.map_err(|error| error.to_string())?);
        STAND_IN.get_or_init(|| None).map_or(Ok(address), |stand_in| stand_in(name, address))
    }
}

/// Given a function's name and address, it returns what is to be called in its place, or why nothing can be.
pub type StandIn = fn(&str, Address) -> Result<Address, String>;

static STAND_IN: OnceLock<Option<StandIn>> = OnceLock::new();

/// For tests: puts `stand_in` before the driver and NVML. It returns false if a function has been found already.
///
/// # Safety
/// What it returns has the type of the function that it was given, and is as safe to call.
pub unsafe fn interpose(stand_in: StandIn) -> bool {
    STAND_IN.set(Some(stand_in)).is_ok()
}

/// Where a function is.
#[derive(Clone, Copy)]
pub struct Address(unsafe extern "C" fn());

impl Address {
    /// # Safety
    /// `F` is the type of a pointer to a function.
    pub unsafe fn of<F: Copy>(function: F) -> Address {
        const { assert!(size_of::<F>() == size_of::<Address>()) };
        // SAFETY: passed on to the caller.
        unsafe { std::mem::transmute_copy(&function) }
    }

    /// # Safety
    /// `F` is the type of a pointer to this function.
    #[inline]
    pub unsafe fn function<F: Copy>(self) -> F {
        const { assert!(size_of::<F>() == size_of::<Address>()) };
        // SAFETY: passed on to the caller.
        unsafe { std::mem::transmute_copy(&self.0) }
    }
}

#[cfg(test)]
mod tests {
    mod libc {
        functions! { "libc.so.6"; fn getpid(); fn no_such_function(); }

        #[test]
        fn a_missing_function_is_named_and_spoils_no_other() {
            // SAFETY: it takes no argument.
            assert_eq!(unsafe { functions().getpid.as_ref().unwrap()() }, std::process::id());
            assert!(functions().no_such_function.as_ref().unwrap_err().contains("no_such_function"));
        }
    }

    mod absent {
        functions! { "libabsent.so.1"; fn getpid(); }

        #[test]
        fn a_missing_library_is_named() {
            assert!(functions().getpid.as_ref().unwrap_err().contains("libabsent.so.1"));
        }
    }
}
