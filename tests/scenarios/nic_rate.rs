// SPDX-License-Identifier: Apache-2.0
//! Measures what the kernels and the proxy can feed a NIC, through the transport that only copies.

use std::sync::Barrier;
use std::time::{Duration, Instant};

use quoit::{Communicator, Config, Op, UniqueId};
use quoit_tests::copying::CopyingTransport;
use quoit_tests::*;

const MESSAGE_BYTES: usize = 64 << 20;
const SAMPLES: usize = 7;

/// Every rank plans as if it had the GPU to itself, so only a few may make calls.
fn job(ranks: usize, on_host: usize, knobs: &str) -> Vec<Communicator> {
    let config = Config::default().transport(CopyingTransport::open).testing_gpu_to_itself().knobs(knobs);
    let (id, devices) = (UniqueId::new(&config).unwrap(), devices(ranks));
    at_once(0..ranks, |rank| {
        Communicator::join(&id, rank, ranks, devices[rank], &config.clone().host_id((rank / on_host).to_string()))
            .unwrap()
    })
}

/// The median time of a call. For each sample a thread for each of `comms` has `issue` queue so many `calls`.
fn time<T: Send>(
    comms: &[&Communicator],
    buffers: &mut [T],
    calls: u32,
    issue: impl Fn(usize, &mut T) + Sync,
) -> Duration {
    let barrier = Barrier::new(comms.len());
    let sample = |(index, buffer): (usize, &mut T)| {
        barrier.wait();
        let began = Instant::now();
        (0..calls).for_each(|_| issue(index, buffer));
        comms[index].synchronize().unwrap();
        began.elapsed() / calls
    };
    let mut times = [(); SAMPLES].map(|()| at_once(buffers.iter_mut().enumerate(), sample).into_iter().max().unwrap());
    times.sort();
    times[SAMPLES / 2]
}

fn print_rate_of_sends(ranks: usize, on_host: usize, knobs: &str) {
    let comms = job(ranks, on_host, knobs);
    let (ends, sent) = ([&comms[0], &comms[ranks - 1]], ramp(0, MESSAGE_BYTES / 4));
    let mut buffers = [ends[0].buffer_from(&sent).unwrap(), ends[1].buffer(sent.len()).unwrap()];
    let issue = |index, buffer: &mut _| match index {
        0 => ends[0].send(&*buffer, ranks - 1).unwrap(),
        _ => ends[1].recv(buffer, 0).unwrap(),
    };
    let rate = MESSAGE_BYTES as f64 / time(&ends, &mut buffers, 4, issue).as_secs_f64() / 1e9;
    assert!(buffers[1].to_vec().unwrap() == sent);
    println!("{ranks} ranks, {on_host} a host {knobs}: a rank sends {rate:.1} GB/s");
}

#[test]
#[ignore = "a measurement, for an idle machine"]
fn sends_among_a_few_ranks() {
    for (ranks, on_host, knobs) in
        [(2, 1, ""), (16, 8, ""), (16, 1, ""), (16, 8, "network_blocks=1"), (16, 8, "network_gpu_fifos=0")]
    {
        print_rate_of_sends(ranks, on_host, knobs);
    }
}

#[test]
#[ignore = "a measurement, for an idle GPU with 70 GB"]
fn sends_among_1024_ranks() {
    print_rate_of_sends(1024, 8, "");
}

#[test]
#[ignore = "a measurement, for an idle machine"]
fn all_reduces() {
    for (ranks, on_host) in [(2, 1), (8, 1), (8, 4)] {
        for (bytes, calls, knobs) in [
            (1 << 10, 200, ""),
            (1 << 10, 200, "network_lines_bytes=0"),
            (MESSAGE_BYTES, 2, ""),
            (MESSAGE_BYTES, 2, "network_gpu_fifos=0"),
        ] {
            let comms = job(ranks, on_host, knobs);
            let (comms, input) = (Vec::from_iter(&comms), |comm: &Communicator| ramp(comm.rank(), bytes / 4));
            let buffers =
                |comm: &&Communicator| (comm.buffer_from(&input(comm)).unwrap(), comm.buffer(bytes / 4).unwrap());
            let mut buffers = Vec::from_iter(comms.iter().map(buffers));
            let issue = |rank: usize, (input, sum): &mut _| comms[rank].all_reduce(&*input, sum, Op::Sum).unwrap();
            let time = time(&comms, &mut buffers, calls, issue);
            assert!(buffers.iter().all(|(_, sum)| sum.to_vec().unwrap() == ramp_sum(ranks, bytes / 4)));
            println!("{ranks} ranks, {on_host} a host {knobs}: an all-reduce of {bytes} bytes takes {time:.1?}");
        }
    }
}
