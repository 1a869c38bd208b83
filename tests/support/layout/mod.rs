// SPDX-License-Identifier: Apache-2.0
//! Where a test's ranks are: on which hosts, and in which processes.
//!
//! Every process of a layout runs the whole test, with the same seeds, and acts on the ranks that it holds.

mod child;
mod definition;
mod gpus;
mod group;
mod network;
mod router;
mod signals;
mod variable;
mod worker;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{panic, thread};

pub use child::{Child, Output, this_program};
pub use definition::Layout;
pub use gpus::has_stand_in;
pub use group::PROCESS_TIME_LIMIT;
use group::ProcessGroup;
pub use network::{Network, ONE_NIC, cut_the_link, filter_packets, reset_connections, stop_filtering};
pub use router::Path;
pub use signals::{Process, pause};
use variable::variable;
pub(crate) use worker::Worker;
pub use worker::{die, exit, gather, share_of, together, vanish};

use crate::limits::{ON_GPU, TIME_LIMIT};

pub const POSING: Layout = Layout::posing("ab").thinned(if ON_GPU { 2 } else { 1 });
pub const REORDERING: Layout = POSING.with_variable(worker::REORDERING, "1").thinned(6);
pub const COPYING: Layout = Layout::posing("abc").with_variable(worker::COPYING, "1").thinned(3);
/// It runs only in the virtual machine of `cargo xtask rdma-test`, which is slow.
pub const VERBS: Layout = POSING.with_verbs().thinned(24);
/// Processes that share a GPU take turns of about 2 ms, and each step of a call waits for one.
pub const PROCESSES: Layout = if ON_GPU { Layout::processes("aa").thinned(6) } else { Layout::processes("aaaa") };

/// On the CPU a job of more than three ranks has both threads and processes among them.
pub const NO_PEER_ACCESS: Layout =
    if ON_GPU { Layout::posing("a").thinned(2) } else { Layout::processes("aaa") }.without_peer_access();

const NAMED: [(&str, Layout); 11] = [
    ("posing", POSING),
    ("posing-3", Layout::posing("abc").thinned(POSING.thinning)),
    ("posing-5", Layout::posing("abcde").thinned(POSING.thinning)),
    ("posing-8", Layout::posing("abcdefgh").thinned(POSING.thinning)),
    ("reordering", REORDERING),
    ("copying", COPYING),
    ("verbs", VERBS),
    ("processes", PROCESSES),
    ("no-peer-access", NO_PEER_ACCESS),
    ("2+2", Layout::processes("aabb").in_namespaces(ONE_NIC).thinned(PROCESSES.thinning)),
    ("3+1", Layout::processes("aaab").in_namespaces(ONE_NIC).thinned(PROCESSES.thinning)),
];

impl Layout {
    /// Runs `test` in each of the layout's processes, under a time limit.
    pub fn run(self, test: fn()) {
        // A test that asks for a network of its own may cut it, so no other test gets it afterwards.
        self.run_and_keep(test, self.network.is_none() && NAMED.iter().any(|(_, named)| *named == self));
    }

    /// If `keep`, the processes go on to the next test in this layout, since starting CUDA takes a second.
    fn run_and_keep(self, test: fn(), keep: bool) {
        static IDLE: Mutex<Vec<ProcessGroup>> = Mutex::new(Vec::new());
        worker::serve_if_worker();
        let _turn = take_turn();
        let idle = IDLE.lock().unwrap().extract_if(.., |group| group.layout == self).next();
        let mut group = idle.unwrap_or_else(|| ProcessGroup::start(self));
        group.run(test);
        if keep && group.is_whole() {
            IDLE.lock().unwrap().push(group);
        }
    }
}

/// Runs a test in the layout that `SUITE_LAYOUT` names, or else on threads.
pub fn anywhere(test: fn()) {
    worker::serve_if_worker();
    let Some(name) = variable("SUITE_LAYOUT").filter(|name| name != "threads") else { return limited(test) };
    let named = NAMED.iter().find(|(known, _)| *known == name.replace(' ', ""));
    let (_, layout) =
        named.unwrap_or_else(|| panic!("SUITE_LAYOUT must be threads or one of {:?}", NAMED.map(|it| it.0)));
    layout.run_and_keep(test, true);
}

/// The same, but if no layout is named, then on the CPU in each that needs no root.
pub fn sampled(test: fn()) {
    anywhere(test);
    if variable("SUITE_LAYOUT").is_none() && !ON_GPU {
        POSING.run(test);
        REORDERING.run(test);
        PROCESSES.run(test);
    }
}

/// Runs a test in this process, under a time limit.
pub fn limited(test: fn()) {
    gpus::set_up(None);
    let _turn = take_turn();
    let (running, ended) = mpsc::channel::<()>();
    let test = thread::spawn(move || {
        let _running = running;
        gpus::strictly(test);
    });
    assert_eq!(ended.recv_timeout(TIME_LIMIT), Err(RecvTimeoutError::Disconnected), "no end after {TIME_LIMIT:?}");
    test.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
}

/// On a GPU tests take turns, as each needs all its kernels resident.
fn take_turn() -> Option<MutexGuard<'static, ()>> {
    static GPU: Mutex<()> = Mutex::new(());
    ON_GPU.then(|| GPU.lock().unwrap_or_else(PoisonError::into_inner))
}

/// Whether jobs are made by `Communicator::local`, in the process that was started by hand.
pub fn on_threads() -> bool {
    Worker::current().is_none()
}

/// Whether ranks in several processes take turns on a GPU, which makes every step of a pipeline slow.
pub fn takes_turns() -> bool {
    ON_GPU && Worker::current().is_some_and(|worker| worker.seat.is_some())
}
