// SPDX-License-Identifier: Apache-2.0
//! Sorts records into panels and lines, and names each line by what sets it apart.

use crate::record::Record;
use crate::text::grouped;

pub(super) struct Point {
    pub(super) bytes: u64,
    pub(super) time_us: f64,
    pub(super) busbw_gbs: f64,
}

pub(super) struct Line {
    pub(super) name: String,
    pub(super) is_peer: bool,
    /// By rising size.
    pub(super) points: Vec<Point>,
}

pub(super) struct Panel {
    pub(super) ranks: usize,
    pub(super) lines: Vec<Line>,
}

/// The last two of these make no difference to a peer.
fn traits(record: &Record) -> [String; 11] {
    [
        record.run.clone().unwrap_or_default(),
        record.r#type.clone(),
        record.op.clone(),
        record.root.map(|root| format!("root {root}")).unwrap_or_default(),
        record.buffers.clone(),
        if record.in_place { "in place" } else { "out of place" }.into(),
        format!("offset {}", record.offset),
        record.max_blocks.map(|blocks| format!("{blocks} blocks")).unwrap_or_default(),
        record.group.map(|calls| format!("groups of {calls}")).unwrap_or_default(),
        record.algorithm.clone(),
        record.knobs.clone().unwrap_or_default(),
    ]
}

/// Each collective, with a panel for each of its numbers of ranks.
pub(super) fn arrange<'a>(records: &[&'a Record]) -> Vec<(&'a str, Vec<Panel>)> {
    let collectives = grouped(records.iter().copied(), |record| record.collective.as_str());
    let mut varies = [false; 11];
    for (_, records) in &collectives {
        let first = traits(records[0]);
        for other in records.iter().map(|record| traits(record)) {
            (0..varies.len()).for_each(|index| varies[index] |= other[index] != first[index]);
        }
    }
    let panels = |mut records: Vec<&Record>| {
        records.sort_by_key(|record| record.ranks);
        let panel = |(ranks, records): (_, Vec<_>)| Panel { ranks, lines: lines(&records, &varies) };
        grouped(records, |record| record.ranks).into_iter().map(panel).collect()
    };
    collectives.into_iter().map(|(collective, records)| (collective, panels(records))).collect()
}

fn lines(records: &[&Record], varies: &[bool]) -> Vec<Line> {
    let name = |library: &str, record, varies: &[bool]| {
        let told = traits(record).into_iter().zip(varies).filter(|(text, varies)| **varies && !text.is_empty());
        told.fold(library.to_owned(), |name, (text, _)| format!("{name}, {text}"))
    };
    let point = |record: &Record, time_us: f64| Point {
        bytes: record.bytes,
        time_us,
        busbw_gbs: record.busbw_gbs * record.time_us / time_us,
    };
    let own = records.iter().map(|&record| ((name("quoit", record, varies), false), point(record, record.time_us)));
    let peers = records.iter().filter_map(|&record| {
        let name = name(record.peer_name()?, record, &varies[..varies.len() - 2]);
        Some(((name, true), point(record, record.peer_time_us?)))
    });
    let line = |((name, is_peer), points): ((String, bool), Vec<(_, Point)>)| {
        // A size that was run again counts as it was last.
        let mut points: Vec<_> = points.into_iter().rev().map(|(_, point)| point).collect();
        points.sort_by_key(|point| point.bytes);
        points.dedup_by_key(|point| point.bytes);
        Line { name, is_peer, points }
    };
    grouped(own.chain(peers), |(key, _)| key.clone()).into_iter().map(line).collect()
}
