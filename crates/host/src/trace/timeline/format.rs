// SPDX-License-Identifier: Apache-2.0
//! Events as lines of Chrome's trace event format. A communicator is a process there, and each rank has a few threads.
//!
//! `serde_json` would do this too, but its `PartialEq` for numbers breaks type inference in programs that link it.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use quoit_transport::control::Ranks;

use super::Clock;
use crate::trace::CallRecord;
use crate::trace::event::{Activity, Event};

/// Tracks of one kind come together, so that the ranks can be compared at a glance.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Track {
    Device = 1,
    Host,
    Proxy,
    Channels,
}

/// How an activity is shown.
struct Look {
    track: Track,
    is_slice: bool,
    category: &'static str,
    name: String,
    /// The members of an object.
    args: String,
}

/// A JSON string.
struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_char('"')?;
        self.0.chars().try_for_each(|c| match c {
            '"' | '\\' => write!(f, "\\{c}"),
            ..' ' => write!(f, "\\u{:04x}", u32::from(c)),
            _ => f.write_char(c),
        })?;
        f.write_char('"')
    }
}

/// Nanoseconds, shown as the format's microseconds.
struct Micros(u64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

pub(super) struct Format {
    communicator: u32,
    size: usize,
    clock: Clock,
    /// The tracks that have been named, and where each one's slices have come to.
    tracks: BTreeMap<(Track, usize), u64>,
}

impl Format {
    pub(super) fn new((communicator, size): (u32, usize), clock: Clock) -> Format {
        Format { communicator, size, clock, tracks: BTreeMap::new() }
    }

    /// Has the names written again, as those that were written have not reached the file that is now in use.
    pub(super) fn forget_names(&mut self) {
        self.tracks.clear();
    }

    pub(super) fn write(&mut self, Event { rank, time, activity }: &Event, text: &mut String) {
        let Look { track, is_slice, category, name, args } = self.look(activity);
        let (pid, tid) = (self.communicator, track as usize * 100_000 + rank);
        let mut line = |phase: char, name: &str, more: fmt::Arguments, args: fmt::Arguments| {
            let name = Quoted(name);
            // Writing to a string cannot fail.
            let _ =
                writeln!(text, r#",{{"ph":"{phase}","name":{name},"pid":{pid},"tid":{tid}{more},"args":{{{args}}}}}"#);
        };
        if self.tracks.is_empty() {
            line('M', "process_name", format_args!(""), format_args!(r#""name":"communicator of {}""#, self.size));
        }
        let reached = self.tracks.entry((track, *rank)).or_insert_with(|| {
            let kind = ["device", "host", "proxy", "channels"][track as usize - 1];
            line('M', "thread_name", format_args!(""), format_args!(r#""name":"{kind} of rank {rank}""#));
            0
        });
        // Slices on one track must not cross, and a rank may have several proxies for its channels.
        let begin = if track == Track::Channels { time.start.max(*reached) } else { time.start };
        *reached = time.end.max(*reached);
        let (ts, dur) = (Micros(self.clock.convert(begin)), Micros(time.end.saturating_sub(begin)));
        match is_slice {
            true => {
                line('X', &name, format_args!(r#","cat":"{category}","ts":{ts},"dur":{dur}"#), format_args!("{args}"))
            }
            false => line('i', &name, format_args!(r#","cat":"{category}","ts":{ts},"s":"t""#), format_args!("{args}")),
        }
    }

    fn look(&self, activity: &Activity) -> Look {
        let slice = |track, category, name, args| Look { track, is_slice: true, category, name, args };
        let instant = |track, category, name, args| Look { track, is_slice: false, category, name, args };
        let arg = |name: &str, value: &dyn fmt::Debug| format!(r#""{name}":{value:?}"#);
        let number = |call: &CallRecord| arg(call.number().map_or("after_call", |_| "call"), &call.collectives);
        let awaiting = |verb: &str, ranks: &[usize]| match ranks {
            [] => verb.into(),
            _ => format!("{verb} for {}", Ranks(ranks)),
        };
        match activity {
            Activity::Start { machine, process, unix_time_ms } => {
                let (machine, error) = (Quoted(machine), self.clock.error);
                let place = format!(r#""machine":{machine},"process":{process}"#);
                let args = format!(r#"{place},"unix_time_ms":{unix_time_ms},"clock_error_ns":{error}"#);
                instant(Track::Host, "start", "start".into(), args)
            }
            Activity::Issued(call) => instant(Track::Host, "issue", call.summary.name(), number(call)),
            Activity::Ran { call, kernel, calls } => {
                let mut args = vec![number(call)];
                args.extend(kernel.map(|kernel| arg("kernel", &kernel.name())));
                args.extend((*calls > 1).then(|| arg("fused_calls", calls)));
                slice(Track::Device, "call", call.summary.name(), args.join(","))
            }
            Activity::Unfinished(call) => {
                slice(Track::Device, "unfinished", format!("unfinished {}", call.summary.name()), number(call))
            }
            Activity::Moving => slice(Track::Device, "move", "moving data".into(), String::new()),
            Activity::Waiting(ranks) => slice(Track::Device, "wait", awaiting("waiting", ranks), arg("ranks", ranks)),
            Activity::Stalled(ranks) => {
                instant(Track::Host, "stall", awaiting("still waiting", ranks), arg("ranks", ranks))
            }
            Activity::Proxy { puts: 0, .. } => slice(Track::Proxy, "proxy", "progress".into(), String::new()),
            Activity::Proxy { puts, bytes } => {
                slice(Track::Proxy, "proxy", "send".into(), format!(r#""puts":{puts},"bytes":{bytes}"#))
            }
            Activity::Channels => slice(Track::Channels, "proxy", "carry".into(), String::new()),
            Activity::Failovers(paths) => instant(Track::Proxy, "failover", "failover".into(), arg("paths", paths)),
            Activity::Fault(error) => {
                instant(Track::Host, "fault", "fault".into(), format!(r#""error":{}"#, Quoted(error)))
            }
            Activity::Lost(events) => instant(Track::Host, "lost", "events were lost".into(), arg("events", events)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::file::{HEAD, TAIL};
    use super::*;
    use crate::base::call::Summary;

    #[test]
    fn version_1_is_kept() {
        let all_reduce = CallRecord { summary: Summary(4000 << 27 | 1 << 7), collectives: 17 };
        let send = CallRecord { summary: Summary(5 << 27 | 3 << 13 | 11 << 7), collectives: 17 };
        let events = [
            (0, 0..0, Activity::Start { machine: "node1".into(), process: 4242, unix_time_ms: 1_800_000_000_000 }),
            (0, 1000..1000, Activity::Issued(all_reduce)),
            (0, 2000..12_345, Activity::Ran { call: all_reduce, kernel: None, calls: 1 }),
            (0, 2000..9000, Activity::Waiting(vec![1, 2, 3])),
            (0, 9000..12_345, Activity::Moving),
            (0, 9100..9900, Activity::Proxy { puts: 2, bytes: 16_000 }),
            (0, 10_000..10_500, Activity::Proxy { puts: 0, bytes: 0 }),
            (1, 13_000..20_000, Activity::Ran { call: send, kernel: None, calls: 1 }),
            (1, 13_000..15_000, Activity::Channels),
            (1, 14_000..16_000, Activity::Channels),
            (1, 21_000..21_000, Activity::Failovers(1)),
            (1, 22_000..22_000, Activity::Stalled(vec![3])),
            (1, 21_000..24_000, Activity::Unfinished(CallRecord { collectives: 18, ..all_reduce })),
            (1, 21_000..24_000, Activity::Waiting(Vec::new())),
            (1, 24_000..24_000, Activity::Fault("call 18: \"quoted\"\nand \\ on two lines".into())),
            (1, 25_000..25_000, Activity::Lost(9)),
        ];
        let (mut format, mut text) = (Format::new((77, 4), Clock { offset: 1_000_000, error: 1500 }), HEAD.to_string());
        events.into_iter().for_each(|(rank, time, activity)| format.write(&Event { rank, time, activity }, &mut text));
        text += TAIL;
        assert!(text == include_str!("version_1.json"), "{text}");
        assert!(serde_json::from_str::<Vec<serde_json::Value>>(&text).is_ok());
    }
}
