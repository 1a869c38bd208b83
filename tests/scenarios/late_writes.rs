// SPDX-License-Identifier: Apache-2.0
//! Once a rank has recovered, no peer can change its windows' memory, however late that peer is.

use std::time::Duration;

use quoit::{Communicator, Config, Error, Op, Requirements, Window};
use quoit_tests::*;

use crate::survivors::*;

const LEN: usize = 4 << 20;
const VICTIM: usize = 1;

/// Each of these is enough to get the memory back.
#[derive(Clone, Copy, Debug)]
enum Recovery {
    Shrink,
    DropWindow,
    DropCommunicator,
    /// As PyTorch does, which deregisters its memory before it aborts.
    DropWindowAndAbort,
}

use Recovery::*;

const RECOVERIES: [Recovery; 4] = [Shrink, DropWindow, DropCommunicator, DropWindowAndAbort];

fn watchful() -> Config {
    patient().heartbeat_timeout(Duration::from_millis(1500))
}

/// A survivor's communicator and window, for as long as its way of recovering keeps them.
struct Survivor {
    comm: Option<Communicator>,
    window: Option<Window<f32>>,
}

impl Survivor {
    fn recover(&mut self, recovery: Recovery) -> Option<Communicator> {
        let comm = self.comm.as_ref().unwrap();
        if let DropWindowAndAbort = recovery {
            self.window = None;
            comm.abort();
        }
        assert!(comm.barrier().and_then(|()| comm.synchronize()).is_err());
        match recovery {
            Shrink => return Some(comm.shrink(&[VICTIM]).unwrap()),
            DropWindow => self.window = None,
            DropCommunicator | DropWindowAndAbort => self.comm = None,
        }
        None
    }
}

/// Every rank does `work` on its window, amid which the victim is stopped. The others recover and fill their memory,
/// which must stay as it is once the victim has woken and its work has ended.
fn wake_after_recovery(ranks: usize, recovery: Recovery, work: fn(&Communicator, &mut Window<f32>, &dyn Fn())) {
    let (mut comms, processes) = (job(ranks, &watchful()), Process::all());
    let rank = own(&comms).rank();
    let comm = comms.take(rank).unwrap();
    let memory = Registrable::new(&comm, LEN);
    let mut window = memory.register(&comm).unwrap();
    work(&comm, &mut window, &|| together());
    if rank == VICTIM {
        eventually(|| comm.check().is_err());
        assert!(comm.synchronize().is_err());
        drop(comm);
        return together();
    }
    if rank == 0 {
        settle();
        processes[VICTIM].stop();
    }
    eventually(|| processes[VICTIM].is_stopped());
    let mut survivor = Survivor { comm: Some(comm), window: Some(window) };
    let _child = survivor.recover(recovery);
    memory.copy_from(&ramp(rank, LEN));
    if rank == 0 {
        processes[VICTIM].wake();
    }
    together();
    assert!(memory.to_vec() == ramp(rank, LEN), "a late peer changed the memory after {recovery:?}");
}

fn sum_again_and_again(comm: &Communicator, window: &mut Window<f32>, begin: &dyn Fn()) {
    begin();
    // They are refused once the fault is known.
    (0..500).for_each(|_| _ = comm.all_reduce_in_place(&mut *window, Op::Sum));
}

#[test]
fn a_call_of_a_stopped_process_changes_nothing_when_it_wakes() {
    Layout::processes("aaa").run(|| {
        RECOVERIES.into_iter().for_each(|recovery| wake_after_recovery(3, recovery, sum_again_and_again));
    });
}

#[test]
fn nor_does_it_as_a_gateway_to_another_host() {
    Layout::processes("aabb").run(|| {
        [Shrink, DropCommunicator]
            .into_iter()
            .for_each(|recovery| wake_after_recovery(4, recovery, sum_again_and_again));
    });
}

fn put_again_and_again(comm: &Communicator, window: &mut Window<f32>, begin: &dyn Fn()) {
    let device = comm.device_communicator(&Requirements::default().proxy_contexts(1).queue_depth(4096)).unwrap();
    if comm.rank() == VICTIM {
        let channel = device.host_channel(0, 0).unwrap();
        // SAFETY: no rank uses the window otherwise until it has recovered.
        (0..4000).for_each(|_| unsafe { channel.put((window, 0), (window, 0), LEN) }.unwrap());
    }
    begin();
}

#[test]
fn nor_do_its_puts() {
    let test =
        || [Shrink, DropWindow].into_iter().for_each(|recovery| wake_after_recovery(3, recovery, put_again_and_again));
    Layout::processes("aaa").run(test);
    Layout::processes("aba").run(test);
}

/// The victim has the address of rank 0's part, as a kernel of the user's would, and writes there once rank 0 has
/// recovered. Returns rank 0's child.
fn write_after_recovery(comms: &Job, window: &Window<f32>) -> Option<Communicator> {
    let address = comms.on(VICTIM, |_| window.address_on(0).unwrap());
    let child = comms.on(0, |comm| {
        comm.revoke();
        comm.shrink(&[VICTIM]).unwrap()
    });
    // SAFETY: the victim's window keeps what it has mapped there.
    address.iter().for_each(|&address| unsafe { write_to(VICTIM, address, &vec![-1f32; LEN]) });
    together();
    child
}

#[test]
fn nor_does_a_write_through_a_pointer_whoever_allocated_the_memory() {
    Layout::processes("aa").run(|| {
        let comms = job(2, &config());
        let mut window = own(&comms).window(LEN).unwrap();
        window.copy_from(&ramp(0, LEN)).unwrap();
        write_after_recovery(&comms, &window);
        assert!(window.to_vec().unwrap() == ramp(0, LEN));

        let comms = job(2, &config());
        let memory = Registrable::new(own(&comms), LEN);
        memory.copy_from(&ramp(0, LEN));
        write_after_recovery(&comms, &memory.register(own(&comms)).unwrap());
        assert!(memory.to_vec() == ramp(0, LEN));

        #[cfg(feature = "cuda")]
        {
            let comms = job(2, &config());
            let memory = Mapping::exportable(own(&comms), &ramp(0, LEN));
            // SAFETY: the memory outlives the window.
            let window = unsafe { own(&comms).register_window(memory.address(), LEN, Default::default()) };
            write_after_recovery(&comms, &window.unwrap());
            assert!(memory.to_vec() == ramp(0, LEN));
        }
    });
}

#[test]
fn memory_that_was_taken_back_serves_a_new_window() {
    Layout::processes("aa").run(|| {
        let (comms, next) = (job(2, &config()), job(2, &config()));
        let (comm, memory) = (own(&next), Registrable::new(own(&comms), LEN));
        write_after_recovery(&comms, &memory.register(own(&comms)).unwrap());
        memory.copy_from(&ramp(comm.rank(), LEN));
        let mut window = memory.register(comm).unwrap();
        comm.all_reduce_in_place(&mut window, Op::Sum).unwrap();
        assert!(window.to_vec().unwrap() == ramp_sum(2, LEN));
    });
}

#[test]
fn a_pointer_that_is_asked_for_too_late_is_refused() {
    Layout::processes("aa").run(|| {
        let comms = job(2, &config());
        let window = own(&comms).window::<f32>(LEN).unwrap();
        comms.on(0, |comm| comm.revoke_and_reclaim().unwrap());
        comms.on(VICTIM, |_| assert_eq!((window.address_on(0), window.handle().bytes()), (None, 0)));
    });
}

/// Its peers have mapped the pages that are gone, so its calls would give wrong results.
#[test]
fn another_communicator_fails_if_its_window_gets_new_pages() {
    Layout::processes("aa").run(|| {
        let (comms, others) = (job(2, &config()), job(2, &config()));
        let (other, memory) = (own(&others), Registrable::new(own(&comms), LEN));
        let mut others_window = memory.register(other).unwrap();
        write_after_recovery(&comms, &memory.register(own(&comms)).unwrap());
        let sum = other.all_reduce_in_place(&mut others_window, Op::Sum).and_then(|()| other.synchronize());
        assert_refused(sum, "a late peer of another communicator");
    });
}

/// No new pages are needed to keep out peers that are dead, or that have stopped by themselves.
#[test]
fn another_communicator_goes_on_after_a_death() {
    Layout::processes("aaa").run(|| {
        let comms = job(3, &patient());
        let (comm, memory) = (own(&comms), Registrable::new(own(&comms), LEN));
        let other = comm.split((comm.rank() != VICTIM).then_some(0), 0).unwrap();
        let others_window = other.as_ref().map(|other| memory.register(other).unwrap());
        let mut window = memory.register(comm).unwrap();
        sum_again_and_again(comm, &mut window, &|| together());
        let Some((other, mut others_window)) = other.zip(others_window) else {
            settle();
            die();
        };
        assert!(matches!(comm.synchronize(), Err(Error::PeerLost { rank: VICTIM, .. })));
        comm.shrink_to_survivors().unwrap();
        memory.copy_from(&ramp(other.rank(), LEN));
        other.all_reduce_in_place(&mut others_window, Op::Sum).unwrap();
        assert!(others_window.to_vec().unwrap() == ramp_sum(2, LEN));
    });
}

/// It holds the stream of a failed call meanwhile, and has freed the memory of a window that it dropped earlier.
#[test]
fn memory_can_be_taken_back_while_a_failed_call_is_still_there() {
    Layout::processes("aa").run(|| {
        let comms = job(2, &config());
        let (comm, caller) = (own(&comms), Caller::new(own(&comms), 10));
        let [freed, kept] = [(); 2].map(|()| Registrable::new(comm, LEN));
        kept.copy_from(&ramp(0, LEN));
        let [dropped, window] = [&freed, &kept].map(|memory| memory.register(comm).unwrap());
        let address = comms.on(VICTIM, |_| [&dropped, &window].map(|window| window.address_on(0).unwrap())[1]);
        let first = comms.holds(0).then(|| {
            caller.sum(comm).unwrap();
            drop((dropped, freed));
        });
        comms.on(VICTIM, Communicator::revoke);
        if first.is_some() {
            assert!(comm.synchronize().is_err());
            drop(window);
            comm.abort();
            caller.stream.finish(comm);
        }
        together();
        // SAFETY: the victim's window keeps what it has mapped there.
        address.iter().for_each(|&address| unsafe { write_to(VICTIM, address, &vec![-1f32; LEN]) });
        together();
        assert!(kept.to_vec() == ramp(0, LEN));
    });
}

/// The shrink comes before anything has failed, as when a scheduler has seen the rank stop.
#[test]
fn a_rank_that_was_left_out_cannot_write_once_the_window_is_given_up() {
    Layout::processes("aaa").run(|| {
        for drops_window in [true, false] {
            let mut comms = job(3, &config());
            let rank = own(&comms).rank();
            let comm = comms.take(rank).unwrap();
            let memory = Registrable::new(&comm, LEN);
            let window = memory.register(&comm).unwrap();
            let address = (rank == VICTIM).then(|| window.address_on(0).unwrap());
            together();
            if rank == VICTIM {
                together();
                // SAFETY: the victim's window keeps what it has mapped there.
                address.iter().for_each(|&address| unsafe { write_to(VICTIM, address, &vec![-1f32; LEN]) });
                together();
                continue;
            }
            let _child = comm.shrink(&[VICTIM]).unwrap();
            if drops_window {
                window.deregister()
            } else {
                drop(comm)
            };
            memory.copy_from(&ramp(rank, LEN));
            together();
            together();
            assert!(memory.to_vec() == ramp(rank, LEN));
        }
    });
}
