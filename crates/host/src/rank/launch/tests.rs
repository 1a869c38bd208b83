// SPDX-License-Identifier: Apache-2.0
//! Launches that no caller can make on purpose, such as two of one rank that run at once with their blocks mixed.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::thread;
use std::time::Duration;

use quoit_kernels::arch::run_grid;

use super::{Ordered, collectives, messages};
use crate::base::call::Verb;
use crate::device::Work;
use crate::rank::request::Request;
use crate::{Algorithm, Communicator, Config, DataType, Device, Error, Op, RawStream};

const BLOCKS: u32 = 2;

fn work_of(comm: &crate::rank::Comm, verb: Verb, input: &[f32], output: &mut [f32]) -> Work {
    let addresses = [input.as_ptr() as u64, output.as_mut_ptr() as u64];
    // SAFETY: the test keeps both slices until the launch has ended.
    let request = unsafe { Request::raw(comm, verb, addresses, input.len(), DataType::F32, RawStream::NULL) }.unwrap();
    let ordered = [Ordered::new(comm, &request).unwrap()];
    if ordered[0].is_message() {
        messages::launch_all(comm, &ordered)
    } else {
        collectives::first_launch(comm, &ordered, &[collectives::describe(comm, &ordered[0])]).map(|(work, _)| work)
    }
    .unwrap()
}

/// Rank 0 runs `verb` on ones and on twos at once. The first block of one launch and the second of the other begin in
/// this `order`, and the remaining blocks only once rank 1's call has ended. Returns what that gave.
fn mix_blocks(algorithm: Algorithm, verb: Verb, count: usize, order: [u32; 2]) -> Result<Vec<f32>, Error> {
    let config = Config::default().algorithm(algorithm).max_blocks(BLOCKS as usize).testing_cpu_threads(2);
    let comms = Communicator::local(&[Device::cpu(); 2], &config.scratch(1 << 20).timeout(Duration::from_secs(60)))?;
    let (inputs, mut outputs) = ([1.0, 2.0].map(|value| vec![value; count]), [(); 2].map(|()| vec![0.0; count]));
    let works = [0, 1].map(|launch| work_of(comms[0].comm(), verb, &inputs[launch], &mut outputs[launch]));
    let mut result = comms[1].buffer::<f32>(count)?;
    let turn = AtomicU32::new(0);
    thread::scope(|scope| {
        for (first_block, Work { kernel, blocks, threads, launch, .. }) in (0..).zip(&works) {
            assert_eq!(*blocks, BLOCKS);
            let turn = &turn;
            let run = move |thread: quoit_kernels::Thread| {
                let due = if thread.block() == first_block { order[first_block as usize] } else { BLOCKS };
                // Acquire, and Release below: a block sees all that happened before its turn.
                while turn.load(Acquire) < due {
                    thread::yield_now();
                }
                // SAFETY: the launch is sound, and the kernel has no second parameter.
                unsafe { kernel.run(thread, launch, std::ptr::null()) };
            };
            // SAFETY: the kernel keeps no thread.
            scope.spawn(move || unsafe { run_grid(*blocks, *threads, run) }.unwrap());
        }
        thread::sleep(Duration::from_millis(20));
        turn.store(1, Release);
        thread::sleep(Duration::from_millis(20));
        let called = match verb {
            Verb::Send { .. } => comms[1].recv(&mut result, 0),
            _ => comms[1].all_reduce_in_place(&mut result, Op::Sum),
        };
        let outcome = called.and_then(|()| result.to_vec());
        turn.store(BLOCKS, Release);
        outcome
    })
}

#[test]
fn no_rank_succeeds_with_blocks_of_two_launches() {
    use Algorithm::*;
    // A sum this small can be sent whole before any header is checked. A message must be long to take two blocks,
    // and too long for the first to buffer it alone.
    let sums =
        [OneShot, TwoShot, Direct, Staged, Ring, RingLl].map(|algorithm| (algorithm, Verb::AllReduce(Op::Sum), 1000));
    for (algorithm, verb, count) in sums.into_iter().chain([(Auto, Verb::Send { peer: 1 }, 100_000)]) {
        for order in [[0, 1], [1, 0]] {
            let outcome =
                mix_blocks(algorithm, verb, count, order).map(|values| values.iter().sum::<f32>() / count as f32);
            assert!(matches!(outcome, Err(Error::Overlap { rank: 0, .. })), "{algorithm:?} {order:?}: {outcome:?}");
        }
    }
}

#[test]
fn a_call_that_waited_for_another_communicator_leaves_its_buffers_alone_after_a_drop() -> crate::Result<()> {
    const TIMEOUT: Duration = Duration::from_secs(60);
    let job = |ranks| Communicator::local(&vec![Device::cpu(); ranks], &Config::default().timeout(TIMEOUT));
    let (slow, dropped) = (job(2)?, job(1)?.remove(0));
    let (queue, mut shared) = (Arc::clone(&dropped.comm().calls.queue), slow[0].buffer::<u8>(1)?);
    slow[0].recv(&mut shared, 1)?;
    dropped.broadcast(&dropped.buffer(1)?, &mut shared, 0)?;
    let (input, output) = (AtomicU64::new(7), AtomicU64::new(0));
    let [from, to] = [&input, &output].map(|word| word.as_ptr() as u64);
    // SAFETY: both words outlive the queue's work, which is waited for below.
    unsafe { dropped.all_reduce_raw(from, to, 1, DataType::U64, Op::Sum, RawStream::NULL) }?;
    drop(dropped);

    slow[1].send(&slow[1].buffer::<u8>(1)?, 0)?;
    assert!(queue.wait(queue.last_ticket(), TIMEOUT)?);
    assert_eq!(output.load(Relaxed), 0);
    Ok(())
}
