// SPDX-License-Identifier: Apache-2.0
//! One of a layout's processes, from the inside.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, OnceLock};
use std::{env, mem, thread};

use rustix::process::{Signal, getpid, kill_process};

use super::gpus;

pub(super) const HOSTS: &str = "SUITE_WORKER_HOSTS";
pub(super) const SEAT: &str = "SUITE_WORKER_SEAT";
pub(super) const REORDERING: &str = "SUITE_WORKER_REORDERING";
pub(super) const COPYING: &str = "SUITE_WORKER_COPYING";
pub(super) const VERBS: &str = "SUITE_WORKER_VERBS";

static WORKER: OnceLock<Worker> = OnceLock::new();

pub(crate) struct Worker {
    pub(crate) hosts: String,
    /// `None` if this process has every seat.
    pub(crate) seat: Option<usize>,
    /// Whether its jobs use one of the tests' own transports.
    pub(crate) is_reordering: bool,
    pub(crate) is_copying: bool,
    /// Whether they use the Soft-RoCE devices of their hosts.
    pub(crate) has_verbs: bool,
    line: UnixStream,
    messages: Mutex<Receiver<String>>,
    thinning: Mutex<Thinning>,
}

struct Thinning {
    one_in: usize,
    phase: usize,
}

/// Names a function to another process of this program, which may be loaded at another address.
pub(super) fn offset_of(test: fn()) -> usize {
    (test as usize).wrapping_sub(anchor())
}

fn anchor() -> usize {
    (&raw const WORKER).addr()
}

/// In a process that a layout started, runs the tests that it is sent, and never returns.
pub(super) fn serve_if_worker() {
    let Ok(hosts) = env::var(HOSTS) else { return };
    let worker = WORKER.get_or_init(|| Worker::new(hosts));
    gpus::set_up(worker.seat);
    loop {
        let order: Vec<usize> = worker.hear().split(' ').map(|number| number.parse().unwrap()).collect();
        *worker.thinning.lock().unwrap() = Thinning { one_in: order[1], phase: order[2] };
        // SAFETY: the offset is from `offset_of`, in a process that runs the same file.
        let test = unsafe { mem::transmute::<usize, fn()>(anchor().wrapping_add(order[0])) };
        // A new thread has no CUDA context, whatever the last test made current.
        worker.say(if thread::spawn(move || gpus::strictly(test)).join().is_ok() { "done" } else { "failed" });
    }
}

impl Worker {
    pub(crate) fn current() -> Option<&'static Worker> {
        WORKER.get()
    }

    fn new(hosts: String) -> Worker {
        let (sender, messages) = mpsc::channel();
        thread::spawn(move || {
            io::stdin().lines().map_while(Result::ok).for_each(|message| sender.send(message).unwrap());
            // The tests' own process has ended, perhaps by a signal, and nothing may outlive it.
            kill_this_process()
        });
        Worker {
            hosts,
            seat: env::var(SEAT).ok().map(|seat| seat.parse().unwrap()),
            is_reordering: env::var_os(REORDERING).is_some(),
            is_copying: env::var_os(COPYING).is_some(),
            has_verbs: env::var_os(VERBS).is_some(),
            line: io::stdin().as_fd().try_clone_to_owned().unwrap().into(),
            messages: Mutex::new(messages),
            thinning: Mutex::new(Thinning { one_in: 1, phase: 0 }),
        }
    }

    fn say(&self, answer: &str) {
        (&self.line).write_all(format!("{answer}\n").as_bytes()).unwrap();
    }

    fn hear(&self) -> String {
        self.messages.lock().unwrap().recv().unwrap()
    }
}

/// Waits for every process of the test, and returns the words of them all. None may hold a tab or a new line.
pub fn gather(words: impl IntoIterator<Item = String>) -> Vec<String> {
    let Some(worker) = Worker::current().filter(|worker| worker.seat.is_some()) else { return Vec::from_iter(words) };
    worker.say(&words.into_iter().fold("gather ".to_owned(), |line, word| line + &word + "\t"));
    worker.hear().split_terminator('\t').map(str::to_owned).collect()
}

/// Waits for every process of the test.
pub fn together() {
    gather([]);
}

/// The cases that this layout has time for: at least one, and others at each call. Every process must make the call.
pub fn share_of<T>(cases: impl IntoIterator<Item = T>) -> Vec<T> {
    let cases = Vec::from_iter(cases);
    let Some(worker) = Worker::current() else { return cases };
    let mut thinning = worker.thinning.lock().unwrap();
    thinning.phase += 1;
    let first = thinning.phase % thinning.one_in.min(cases.len().max(1));
    cases.into_iter().skip(first).step_by(thinning.one_in).collect()
}

/// Kills this process, and lets the test go on in the others.
pub fn die() -> ! {
    Worker::current().expect("the test has processes of its own").say("dying");
    kill_this_process()
}

/// The same, but the process exits in good order, with nothing dropped.
pub fn exit() -> ! {
    Worker::current().expect("the test has processes of its own").say("dying");
    std::process::exit(0)
}

/// The same, but by `_exit`, which runs no handlers.
pub fn vanish() -> ! {
    Worker::current().expect("the test has processes of its own").say("dying");
    // SAFETY: it may be called at any time.
    unsafe { libc::_exit(0) }
}

fn kill_this_process() -> ! {
    kill_process(getpid(), Signal::KILL).unwrap();
    unreachable!("the signal cannot be caught")
}
