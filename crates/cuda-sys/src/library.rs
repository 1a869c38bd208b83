// SPDX-License-Identifier: Apache-2.0
//! Finding a library's functions at run time.

/// Declares `Functions`, the table of these functions of the library in `$file`, and `functions()`, which returns it.
///
/// The first use fills the whole table, so that no later call takes the loader's lock. An entry is an error if the
/// library or the function is missing. Each function must be declared as its header does, less the status it returns.
macro_rules! functions {
    ($file:literal; $(fn $name:ident($($argument:ident: $type:ty),* $(,)?);)*) => {
        #[allow(non_snake_case, clippy::type_complexity)]
        struct Functions {
            $($name: Result<unsafe extern "C" fn($($type),*) -> u32, String>,)*
        }

        fn functions() -> &'static Functions {
            static FUNCTIONS: std::sync::LazyLock<Functions> = std::sync::LazyLock::new(|| {
                // SAFETY: it is NVIDIA's own library. It is never unloaded, as it starts threads.
                let library = std::mem::ManuallyDrop::new(unsafe { libloading::Library::new($file) });
                // SAFETY: the types are those of its header, and it stays loaded.
                unsafe { Functions { $($name: $crate::library::find(&library, stringify!($name)),)* } }
            });
            &FUNCTIONS
        }
    };
}

pub(crate) use functions;

/// # Safety
/// `F` is the function's type, and the library outlives every call of it.
pub(crate) unsafe fn find<F: Copy>(
    library: &Result<libloading::Library, libloading::Error>,
    name: &str,
) -> Result<F, String> {
    let library = library.as_ref().map_err(ToString::to_string)?;
    // SAFETY: passed on to the caller.
    unsafe { library.get(name.as_bytes()) }.map(|function| *function).map_err(|error| error.to_string())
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
