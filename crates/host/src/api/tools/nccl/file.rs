// SPDX-License-Identifier: Apache-2.0
//! `nccl.conf`, as people really save it.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use crate::base::text_file::TextFile;

const MOST_BYTES: u64 = 1 << 20;

/// A line's number, with its name and value or why it is of no use.
pub(super) type Line = (usize, Result<(String, String), String>);

pub(super) fn read(path: &Path) -> io::Result<Vec<Line>> {
    Ok(parse(&TextFile::read(path, MOST_BYTES)?.text))
}

/// Of two values for one name the first counts, as in NCCL.
fn parse(text: &str) -> Vec<Line> {
    // Files that have been joined have a byte-order mark where each began.
    let is_blank = |character: char| character.is_whitespace() || character == '\u{feff}';
    let lines = text.lines().flat_map(|line| line.split('\r')).map(|line| line.trim_matches(is_blank));
    let mut firsts = BTreeMap::new();
    let mut unless_set = |number, (name, value): (String, String)| {
        if !value.is_empty() {
            let (first, its_value) = firsts.entry(name.clone()).or_insert_with(|| (number, value.clone()));
            if *its_value != value {
                return Err(format!("line {first} has set {name}"));
            }
        }
        Ok((name, value))
    };
    let lines = (1..).zip(lines).filter(|(_, line)| !line.is_empty() && !line.starts_with(['#', ';']));
    lines.map(|(number, line)| (number, assignment(line).and_then(|pair| unless_set(number, pair)))).collect()
}

fn assignment(line: &str) -> Result<(String, String), String> {
    let (words, value) = line.split_once('=').unwrap_or_default();
    let ([name] | ["export", name]) = words.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err("it is not NAME=VALUE".into());
    };
    let value = unwrapped(value);
    // A value that had another file's first line run into it has a mark.
    if [name, value].iter().any(|text| text.contains([char::REPLACEMENT_CHARACTER, '\0', '\u{feff}'])) {
        return Err("it is not plain UTF-8 text".into());
    }
    Ok((name.to_ascii_uppercase(), value.into()))
}

/// Without its quotes, or a comment after it.
fn unwrapped(value: &str) -> &str {
    let quoted = ['"', '\''].into_iter().find_map(|quote| value.trim().strip_prefix(quote)?.split_once(quote));
    let comment = value.match_indices('#').find(|&(at, _)| value[..at].ends_with(char::is_whitespace));
    quoted.map_or(&value[..comment.map_or(value.len(), |(at, _)| at)], |(inside, _)| inside).trim()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_read_as_they_are_meant() {
        let text =
            "\u{feff}A=1\r\n\r\n  # B=2\r\n export\tc = \"x # y\" # z\r\nD==eth0 # exact\rE=a#b\nF= #\nnonsense\nG H=1";
        let pair = |number, name: &str, value: &str| (number, Ok((name.to_string(), value.to_string())));
        let bad = |number| (number, Err("it is not NAME=VALUE".to_string()));
        let good =
            [pair(1, "A", "1"), pair(4, "C", "x # y"), pair(5, "D", "=eth0"), pair(6, "E", "a#b"), pair(7, "F", "")];
        assert_eq!(parse(text), [&good[..], &[bad(8), bad(9)]].concat());
    }

    #[test]
    fn an_endless_file_is_refused() {
        assert!(read(Path::new("/dev/zero")).is_err());
    }
}
