// SPDX-License-Identifier: Apache-2.0
//! What this process holds and uses, as `/proc` tells it. Only a test with a process of its own can rely on it.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, iter};

use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

fn entries(folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().flatten().map(|entry| entry.path())
}

fn number_after(name: &str, text: &str) -> usize {
    let value = text.lines().find_map(|line| line.trim_start().strip_prefix(name)?.split_whitespace().next());
    value.unwrap().parse().unwrap()
}

pub fn descriptors() -> usize {
    entries("/proc/self/fd").count()
}

pub fn threads() -> usize {
    entries("/proc/self/task").count()
}

pub fn mappings() -> usize {
    fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}

pub fn resident_bytes() -> usize {
    number_after("VmRSS:", &fs::read_to_string("/proc/self/status").unwrap()) << 10
}

pub fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

/// How often each thread called `name` has gone to sleep.
pub fn sleeps_of(name: &str) -> Vec<usize> {
    let states = entries("/proc/self/task").filter_map(|task| fs::read_to_string(task.join("status")).ok());
    let named = states.filter(|state| state.starts_with(&format!("Name:\t{name}")));
    named.map(|state| number_after("voluntary_ctxt_switches:", &state)).collect()
}

/// The bytes that have left by an interface of this host.
pub fn bytes_sent_by(interface: &str) -> usize {
    fs::read_to_string(format!("/sys/class/net/{interface}/statistics/tx_bytes")).unwrap().trim().parse().unwrap()
}

#[derive(Debug)]
pub struct Socket {
    pub port: u16,
    pub is_listening: bool,
    pub is_ipv6: bool,
}

/// This process's TCP sockets.
pub fn sockets() -> Vec<Socket> {
    let own: Vec<_> = entries("/proc/self/fd").filter_map(|descriptor| descriptor.read_link().ok()).collect();
    let tables = ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("/proc/self/net/{table}")).unwrap_or_default());
    let mut rows: Vec<Vec<_>> = tables.iter().flat_map(|table| table.lines().skip(1)).map(columns).collect();
    rows.retain(|row| own.contains(&format!("socket:[{}]", row[9]).into()));
    // A table that changes while it is read can repeat a row.
    rows.sort_by_key(|row| row[9]);
    rows.dedup_by_key(|row| row[9]);
    let socket = |row: &Vec<&str>| {
        let (address, port) = row[1].split_once(':').unwrap();
        let is_ipv6 = address.len() == 32 && !address.starts_with("0000000000000000FFFF0000");
        Socket { port: u16::from_str_radix(port, 16).unwrap(), is_listening: row[3] == "0A", is_ipv6 }
    };
    rows.iter().map(socket).collect()
}

fn columns(row: &str) -> Vec<&str> {
    row.split_whitespace().collect()
}

/// The names of the threads that quoit has started.
pub fn threads_of_quoit() -> Vec<String> {
    let names = entries("/proc/self/task").filter_map(|task| fs::read_to_string(task.join("comm")).ok());
    names.filter(|name| name.starts_with("quoit-")).map(|name| name.trim_end().into()).collect()
}

/// Leaves this process no descriptor to open, for as long as the result lives. Those that it closes meanwhile can be
/// opened again. The hard limit stays low for good.
pub fn take_all_descriptors() -> Vec<fs::File> {
    let limit = Some(512);
    setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit }).unwrap();
    iter::from_fn(|| fs::File::open("/dev/null").ok()).collect()
}
