// SPDX-License-Identifier: Apache-2.0
//! Calls of the functions that cust binds.

use cust::sys::CUresult;

use crate::codes::Status;

/// Calls a function of `cust::sys`, and returns its status.
#[macro_export]
macro_rules! status {
    (@any $argument:expr) => { _ };
    ($function:ident($($argument:expr),* $(,)?)) => {{
        // No other line names a symbol of the driver to the linker.
        let function: unsafe extern "C" fn($($crate::status!(@any $argument)),*) -> _ = $crate::sys::$function;
        $crate::bound::Function::with_plain_status(function)($($argument),*)
    }};
}

/// The same, and returns a `Result<(), driver::Error>`.
#[macro_export]
macro_rules! call {
    ($function:ident $arguments:tt) => {
        $crate::driver::check(stringify!($function), $crate::status!($function $arguments))
    };
}

pub trait Function {
    type Plain;

    /// The same function, with an integer for its status.
    fn with_plain_status(self) -> Self::Plain;
}

/// Implements it for each number of parameters.
macro_rules! implement {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first, $($rest),*> Function for unsafe extern "C" fn($first, $($rest),*) -> CUresult {
            type Plain = unsafe extern "C" fn($first, $($rest),*) -> Status;

            fn with_plain_status(self) -> Self::Plain {
                // SAFETY: the C function returns a 32-bit integer.
                unsafe { std::mem::transmute::<Self, Self::Plain>(self) }
            }
        }

        implement!($($rest)*);
    };
}

implement!(A B C D E F G H I J K);
