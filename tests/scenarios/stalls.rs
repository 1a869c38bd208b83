// SPDX-License-Identifier: Apache-2.0
//! What a rank says on stderr while it waits, and that it needs nobody to read that.

use std::io::{BufRead, BufReader, PipeReader, Write};
use std::thread;
use std::time::Duration;

use quoit::{Communicator, Config, Error, Group, UniqueId};
use quoit_tests::*;
use rustix::fs::{OFlags, fcntl_setfl};

use crate::survivors::*;

type Call = fn(&Communicator);

fn hasty() -> Config {
    patient().stall_warning(Duration::from_millis(200))
}

/// Runs `test` with the process's stderr going to a pipe.
pub(crate) fn with_stderr(is_full: bool, test: impl FnOnce(&mut BufReader<PipeReader>)) {
    struct Restore(std::os::fd::OwnedFd);
    impl Drop for Restore {
        fn drop(&mut self) {
            rustix::stdio::dup2_stderr(&self.0).unwrap();
        }
    }
    let (reader, mut writer) = std::io::pipe().unwrap();
    if is_full {
        fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
        while writer.write(&[b'x'; 4096]).is_ok() {}
        fcntl_setfl(&writer, OFlags::empty()).unwrap();
    }
    let _restore = Restore(rustix::io::dup(std::io::stderr()).unwrap());
    rustix::stdio::dup2_stderr(&writer).unwrap();
    test(&mut BufReader::new(reader));
}

/// Without the communicator's name, which is random.
fn next_line(stderr: &mut impl BufRead) -> String {
    let line = stderr.lines().next().unwrap().unwrap();
    match line.split_once(" of communicator ") {
        Some((call, rest)) => format!("{call}{}", rest.trim_start_matches(char::is_numeric)),
        None => line,
    }
}

#[test]
fn a_rank_says_whom_it_waits_for_and_then_goes_on() {
    Layout::processes("ab").run(|| {
        let comms = job(2, &hasty());
        let comm = own(&comms);
        assert_sums(&comms, 10);
        let late = "has stalled for 200ms while waiting for rank 1; last call of rank 1: call";
        let calls: [(Call, String); 3] = [
            (|comm| comm.barrier().unwrap(), format!("call 2, barrier(), {late} 1, all_reduce(10 x f32, sum)")),
            (|comm| drop(comm.split(None, 0).unwrap()), format!("the call to split {late} 2, barrier()")),
            (
                |comm| match (comm.rank(), comm.buffer::<u8>(1).unwrap()) {
                    (0, mut values) => comm.recv(&mut values, 1).unwrap(),
                    (_, values) => comm.send(&values, 0).unwrap(),
                },
                format!("a send or a receive before call 3 {late} 2, barrier()"),
            ),
        ];
        for (call, expected) in calls {
            thread::scope(|scope| {
                if comm.rank() == 0 {
                    with_stderr(false, |stderr| {
                        scope.spawn(|| call(comm));
                        assert_eq!(next_line(stderr), format!("quoit: rank 0: {expected}"));
                    });
                }
                together();
                if comm.rank() == 1 {
                    call(comm);
                }
            });
            comm.synchronize().unwrap();
        }
    });
}

#[test]
fn so_does_one_that_waits_to_join() {
    Layout::processes("a").run(|| {
        let (config, devices) = (hasty().interface("lo"), devices(3));
        let id = UniqueId::new(&config).unwrap();
        let join = |rank: usize| Communicator::join(&id, rank, 3, devices[rank], &config).unwrap();
        thread::scope(|scope| {
            with_stderr(false, |stderr| {
                scope.spawn(|| join(0));
                assert_eq!(
                    next_line(stderr),
                    "quoit: rank 0: the call to join has stalled for 200ms while waiting for ranks 1-2"
                );
            });
            at_once([1, 2], join);
        });
    });
}

#[test]
fn a_stderr_that_nobody_reads_holds_up_no_error() {
    Layout::processes("aa").run(|| {
        let comms = job(2, &hasty().timeout(Duration::from_millis(1500)).on_fault(quoit::OnFault::Continue));
        comms.on(0, |comm| {
            with_stderr(true, |_| {
                // A raw call's fault is written to stderr, as the stall before it is.
                let caller = Caller::new(comm, 10);
                caller.sum(comm).unwrap();
                assert!(matches!(comm.synchronize(), Err(Error::Timeout { missing, .. }) if missing == [1]));
            });
        });
    });
}

#[test]
fn a_group_says_that_it_was_dropped_unless_its_caller_knows() {
    Layout::posing("a").run(|| {
        let comms = job(3, &patient());
        with_stderr(false, |stderr| {
            let [cancelled, mut refused, dropped] = [0, 1, 2].map(|rank| {
                let mut group = Group::new();
                group.on(&comms[rank]).barrier().unwrap();
                group
            });
            let values = comms[1].buffer::<u8>(1).unwrap();
            assert_refused(refused.on(&comms[1]).send(&values, 3), "is not one of 3 ranks");
            cancelled.cancel();
            drop((refused, dropped));
            let expected =
                "quoit: rank 2: its group was dropped without `end` or `cancel`, so none of its calls was queued";
            assert_eq!(next_line(stderr), expected);
        });
        assert_sums(&comms, 10);
    });
}
