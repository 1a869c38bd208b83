// SPDX-License-Identifier: Apache-2.0
//! Reads the stored samples for the unit tests of `quoit` and `quoit-transport`, whose message types are private.

use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;

const FILES: [&str; 2] = [include_str!("wire_3.txt"), include_str!("unique_id_1.txt")];

/// Checks that `read` makes of each sample under `[heading]` what is stored beside it.
pub(crate) fn check(heading: &str, read: impl Fn(&[u8]) -> String) {
    let lines = FILES.iter().flat_map(|file| file.lines()).skip_while(|line| *line != format!("[{heading}]")).skip(1);
    let samples = Vec::from_iter(lines.map_while(|line| line.split_once(" = ")));
    assert!(!samples.is_empty(), "there is no sample of a {heading}");
    let mut differences = String::new();
    for (digits, meaning) in samples {
        let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap();
        let found = read(&Vec::from_iter(digits.as_bytes().chunks(2).map(byte)));
        if found != meaning {
            differences += &format!("{digits} = {found}\n");
        }
    }
    assert!(differences.is_empty(), "unless only a name has changed, this needs a new version:\n{differences}");
}

/// The same for a message in postcard's form, which must also be written as it is stored.
pub(crate) fn check_message<T: Debug + DeserializeOwned + Serialize>(heading: &str) {
    check(heading, |bytes| match postcard::from_bytes::<T>(bytes) {
        Ok(message) if postcard::to_stdvec(&message).unwrap() == bytes => format!("{message:?}"),
        other => format!("not as it would be written: {other:?}"),
    });
}
