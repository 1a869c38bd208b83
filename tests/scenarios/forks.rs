// SPDX-License-Identifier: Apache-2.0
//! A forked child has copies of its parent's objects, and none of the threads behind them. It is refused every call
//! on those, drops them quietly, and disturbs nothing.

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Waker};

use quoit::{Group, Op, RawStream, Requirements, Result, ShareableMemory};
use quoit_tests::*;
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::survivors::{COUNT, own};

/// Runs `child` on a copy of `objects` in a forked process, where it must succeed. The parent keeps them.
fn in_a_child<T>(objects: T, child: impl FnOnce(T)) -> T {
    // SAFETY: the child uses only quoit and the allocator, which allow that after a fork, and runs no exit handlers.
    let Some(process) = Pid::from_raw(unsafe { libc::fork() }) else {
        // SAFETY: neither call asks anything of its caller. The alarm ends a child that hangs.
        unsafe {
            libc::alarm(10);
            libc::_exit(catch_unwind(AssertUnwindSafe(|| child(objects))).is_err().into())
        }
    };
    let (_, status) = waitpid(Some(process), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0), "{status:?}");
    objects
}

#[track_caller]
fn assert_foreign<T: Debug>(outcome: Result<T>) {
    assert_refused(outcome, "forked");
}

fn use_and_drop_every_copy() {
    let mut comms = job(2, &config());
    let rank = own(&comms).rank();
    let comm = comms.take(rank).unwrap();
    let (mut window, caller) = (comm.window::<f32>(COUNT).unwrap(), Caller::new(&comm, COUNT));
    let device_comm = comm.device_communicator(&Requirements::default().proxy_contexts(1).signals(1)).unwrap();
    let (memory, handle) = (ShareableMemory::new(comm.device(), 4096).unwrap(), comm.abort_handle());
    window.copy_from(&ramp(rank, COUNT)).unwrap();
    // Rank 0 forks with a call under way.
    let sum = (rank == 0).then(|| sum_ramp(&comm, COUNT).unwrap());
    let mut future = comm.completion().into_future();
    let _ = Pin::new(&mut future).poll(&mut Context::from_waker(Waker::noop()));
    let mut objects = (comm.buffer::<f32>(4).unwrap(), sum, window, device_comm, memory, handle, future, comm);

    objects = in_a_child(objects, |(mut buffer, sum, mut window, device_comm, _memory, handle, future, comm)| {
        assert_foreign(executor::block_on(future));
        assert_foreign(comm.completion().clone().try_wait().unwrap());
        assert_foreign(comm.all_reduce_in_place(&mut buffer, Op::Sum));
        assert_foreign(comm.recv(&mut window, 1 - rank));
        assert_foreign(caller.sum(&comm));
        // SAFETY: every device takes the null stream.
        assert_foreign(unsafe { comm.host_step_raw(|| Ok(()), RawStream::NULL) });
        let mut group = Group::new();
        assert_foreign(group.on(&comm).barrier().and_then(|()| group.end()));
        for outcome in [comm.check(), comm.synchronize(), comm.suspend(), comm.resume(), comm.bootstrap().barrier()] {
            assert_foreign(outcome);
        }
        for child in [comm.shrink(&[]), comm.shrink_to_survivors(), comm.grow(None, 3), comm.connect(1 - rank)] {
            assert_foreign(child);
        }
        assert_foreign(comm.split(Some(0), 0));
        assert_foreign(comm.buffer::<f32>(1));
        assert_foreign(comm.window::<f32>(1));
        assert_foreign(comm.device_communicator(&Requirements::default()));
        assert_foreign(sum.as_ref().unwrap_or(&buffer).to_vec());
        assert_foreign(window.copy_from(&vec![0.0; COUNT]));
        assert_foreign(device_comm.run(1, 1, |_| ()));
        let channel = device_comm.host_channel(0, 1 - rank).unwrap();
        for outcome in [channel.signal(0, 1), channel.wait(0, 1).map(drop), channel.flush()] {
            assert_foreign(outcome);
        }
        assert_eq!((window.address_on(rank), comm.memory_stats().total()), (None, 0));
        assert_eq!((comm.flight_record().issued().len(), comm.network_stats().failovers()), (0, 0));
        assert_eq!((comm.rank(), comm.properties().size(), comm.last_completed_call()), (rank, 2, 0));
        comm.revoke();
        comm.abort();
        comm.abort_handle().abort();
        handle.abort();
    });
    objects = in_a_child(objects, drop);

    together();
    let (_, sum, window, device_comm, .., comm) = &mut objects;
    assert!(sum.take().unwrap_or_else(|| sum_ramp(comm, COUNT).unwrap()).to_vec().unwrap() == ramp_sum(2, COUNT));
    comm.all_reduce_in_place(&mut *window, Op::Sum).unwrap();
    assert!(window.to_vec().unwrap() == ramp_sum(2, COUNT));
    let channel = device_comm.host_channel(0, 1 - rank).unwrap();
    assert_eq!(channel.signal(0, 1).and_then(|()| channel.wait(0, 1)), Ok(1));
    together();
}

#[test]
fn a_child_is_refused_every_call_and_its_drops_harm_nobody() {
    Layout::processes("aa").run(use_and_drop_every_copy);
    Layout::processes("ab").run(use_and_drop_every_copy);
}

/// CUDA cannot be used in the child of a process that has used it.
#[cfg(not(feature = "cuda"))]
#[test]
fn a_child_can_make_its_own_beside_the_copies_and_abort_it_by_a_handle_from_before() {
    use quoit::{AbortHandle, Communicator, Error};

    Layout::posing("a").run(|| {
        let handle = AbortHandle::new();
        let config = config().abort_handle(handle.clone());
        let comms = in_a_child(Communicator::local(&devices(2), &config).unwrap(), |copies| {
            let made = posing("ab", |_| config.clone());
            assert_sums(&made, COUNT);
            assert_foreign(copies[0].barrier());
            handle.abort();
            assert!(matches!(made[0].check(), Err(Error::Aborted { .. })));
        });
        comms.iter().try_for_each(Communicator::barrier).and_then(|()| comms[0].synchronize()).unwrap();
    });
}
