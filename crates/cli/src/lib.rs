// SPDX-License-Identifier: Apache-2.0
//! What the `quoit` command shares with the program that writes the project's page on performance. It is no part of
//! quoit's interface.
#![doc(hidden)]

pub mod exit;
pub mod files;
pub mod plot;
pub mod record;
pub mod text;
