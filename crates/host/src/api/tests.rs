// SPDX-License-Identifier: Apache-2.0
//! A device that dies, which no caller can bring about on the CPU.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::monitor::Event;
use crate::{Communicator, Config, Device, Error, Op, UniqueId};

const TIMEOUT: Duration = Duration::from_secs(30);
const MELTED: &str = "call 1: rank 1 is gone: device unavailable: it has melted";

fn melt(comm: &Communicator) {
    comm.comm().monitor.handle(Event::DeviceDied(Error::unavailable("it has melted")));
}

fn all_reduce(comm: &Communicator) {
    comm.all_reduce_in_place(&mut comm.buffer::<f32>(4).unwrap(), Op::Sum).unwrap();
}

#[test]
fn a_dead_device_ends_a_call_even_if_its_first_block_has_finished() {
    for finished in [0, 1 << 16 | 1] {
        let comms = Communicator::local(&[Device::cpu(); 2], &Config::default().timeout(TIMEOUT)).unwrap();
        let (monitor, began) = (&comms[0].comm().monitor, Instant::now());
        monitor.recorder.control.finished().store(finished, Relaxed);
        melt(&comms[1]);
        while !monitor.is_dead(1) {
            assert!(began.elapsed() < TIMEOUT, "the news has not come");
            std::thread::yield_now();
        }
        // As if its header had come, so that the kernel does not give up by itself.
        monitor.recorder.control.departed().store(0, Relaxed);
        all_reduce(&comms[0]);
        assert_eq!(comms[0].synchronize().unwrap_err().to_string(), MELTED);
        assert!(began.elapsed() < TIMEOUT, "it waited for the deadline");
    }
}

#[test]
fn the_dead_device_of_an_idle_rank_is_named_on_its_host_and_on_another() {
    let config = Config::default().interface("lo").timeout(TIMEOUT);
    let id = UniqueId::new(&config).unwrap();
    let join = |rank, host| Communicator::join(&id, rank, 3, Device::cpu(), &config.clone().host_id(host)).unwrap();
    let comms = std::thread::scope(|scope| {
        let joining = [(0, "a"), (1, "a"), (2, "b")].map(|(rank, host)| scope.spawn(move || join(rank, host)));
        joining.map(|thread| thread.join().unwrap())
    });
    let (survivors, began) = ([&comms[0], &comms[2]], Instant::now());
    survivors.into_iter().for_each(all_reduce);
    melt(&comms[1]);
    for comm in survivors {
        assert_eq!(comm.synchronize().unwrap_err().to_string(), MELTED);
    }
    assert!(began.elapsed() < TIMEOUT, "they waited for the deadline");
}
