// SPDX-License-Identifier: Apache-2.0
//! How deeply a TOML text nests. `toml` limits brackets and the parts of a key, but not the one within the other, and
//! builds and drops its tables by recursion.

use toml_parser::Source;
use toml_parser::parser::{Event, EventKind, RecursionGuard, parse_document};

/// The offset at which `text` first has more than `most` levels, each of which is a bracket or a dot in a key.
pub(super) fn exceeds(text: &str, most: u32) -> Option<usize> {
    let (tokens, mut events) = (Source::new(text).lex().into_vec(), Vec::<Event>::new());
    // Bad syntax is left for `toml` to report. It builds from these same events even then.
    parse_document(&tokens, &mut RecursionGuard::new(&mut events, most + 1), &mut ());
    // The level of the table or array that is being filled, those of the ones around it, and that of the event.
    let (mut floor, mut outer, mut level) = (0, Vec::new(), 0);
    let too_deep = events.iter().find(|event| {
        match event.kind() {
            EventKind::KeySep => level += 1,
            EventKind::StdTableOpen | EventKind::ArrayTableOpen => level = 1,
            EventKind::StdTableClose | EventKind::ArrayTableClose => floor = level,
            EventKind::InlineTableOpen | EventKind::ArrayOpen => {
                outer.push(floor);
                (floor, level) = (level + 1, level + 1);
            }
            EventKind::InlineTableClose | EventKind::ArrayClose => floor = outer.pop().unwrap_or(floor),
            EventKind::ValueSep => level = floor,
            EventKind::Newline if outer.is_empty() => level = floor,
            _ => {}
        }
        level > most
    });
    too_deep.map(|event| event.span().start())
}
