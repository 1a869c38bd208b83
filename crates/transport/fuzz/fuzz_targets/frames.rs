// SPDX-License-Identifier: Apache-2.0
//! The frame parser.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| quoit_transport::fuzz::frames(data));
