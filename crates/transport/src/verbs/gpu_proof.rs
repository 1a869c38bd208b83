// SPDX-License-Identifier: Apache-2.0
//! Proves that the NICs can reach a GPU's memory. This has never run on a GPU.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{io, thread};

use super::address::Endpoint;
use super::gpu::Gpu;
use super::memory::register;
use super::nics::Nics;
use super::sys::{Access, Outcome, QueuePair, Request};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Has each working port write a word to the GPU, and fetch it from there. A registration alone proves nothing: an
/// IOMMU or a PCIe switch may still send the writes astray. So the ports that are down are then retired.
pub(super) fn prove(gpu: &dyn Gpu, nics: &mut Nics) -> io::Result<()> {
    for port in 0..nics.ports.len() {
        let Some(&address) = nics.ports[port].addresses.first() else { continue };
        let device = &nics.devices[nics.ports[port].device];
        let name = nics.ports[port].name.clone();
        let value = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        let words = Box::new([value, !value].map(AtomicU64::new));
        let host_memory = words.as_ptr() as u64;
        let gpu_memory = gpu.spare_word();
        // SAFETY: both outlive their registrations, and are there to be written to.
        let (on_host, on_gpu) = unsafe {
            (
                register(device, (host_memory, 16), None, Access::Remote)?,
                register(device, (gpu_memory, 8), Some(gpu), Access::Remote)?,
            )
        };
        let pair = nics.queue_pair(port, (4, 1))?;
        pair.connect(&address.route_to(&Endpoint::new(&name, address, &pair)))?;
        copy(nics, &pair, (host_memory, on_host.local_key), (gpu_memory, on_gpu.remote_key))?;
        gpu.flush()?;
        let seen = gpu.read_spare_word()?;
        copy(nics, &pair, (gpu_memory, on_gpu.local_key), (host_memory + 8, on_host.remote_key))?;
        // SeqCst: the load must follow the completion.
        if [seen, words[1].load(SeqCst)] != [value; 2] {
            return Err(io::Error::other(format!("a word that {name} copied to the GPU and back did not arrive")));
        }
    }
    for port in nics.ports.iter_mut() {
        port.is_retired = !port.is_active;
    }
    Ok(())
}

/// A message follows the write, since only a receiver's completion vouches for it.
fn copy(nics: &Nics, pair: &QueuePair, source: (u64, u32), target: (u64, u32)) -> io::Result<()> {
    pair.post(&[Request::Write { source, target, bytes: 8, tag: None }, Request::Send { message: [0; 8], tag: None }])?;
    let began = Instant::now();
    let mut completions = Vec::new();
    while began.elapsed() < TIMEOUT {
        nics.drain(&mut completions);
        match completions.drain(..).find(|completion| completion.queue_pair == pair.name).map(|own| own.outcome) {
            Some(Outcome::Received(slot)) => return pair.take(slot).1,
            Some(Outcome::Failed(reason)) => return Err(io::Error::other(reason)),
            _ => thread::yield_now(),
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;
    use std::sync::Arc;

    use super::super::memory::Memory;
    use super::super::{Devices, Fabric};
    use super::*;
    use crate::data::Segment;
    use crate::failover::Notice;
    use crate::ports::{self, Choice, Kind};

    /// Host memory that stands in for a GPU's. Its kernels see a word only once that is flushed, unless it is deaf.
    #[derive(Default)]
    struct StandIn {
        word: AtomicU64,
        seen: AtomicU64,
        is_deaf: bool,
    }

    // SAFETY: the word is its own.
    unsafe impl Gpu for StandIn {
        /// The device refuses it, and must then be given the address.
        fn dma_buf(&self, _: u64, _: u64) -> Option<(OwnedFd, u64)> {
            Some((rustix::fs::memfd_create("not a dma-buf", rustix::fs::MemfdFlags::CLOEXEC).ok()?, 0))
        }

        fn flush(&self) -> io::Result<()> {
            self.seen.store(if self.is_deaf { 0 } else { self.word.load(SeqCst) }, SeqCst);
            Ok(())
        }

        fn spare_word(&self) -> u64 {
            self.word.as_ptr() as u64
        }

        fn read_spare_word(&self) -> io::Result<u64> {
            Ok(self.seen.load(SeqCst))
        }
    }

    fn nics() -> Nics {
        let mut devices = Devices::default();
        let ports = ports::list("/sys".as_ref(), &"rxe".parse().unwrap(), None, |name, port| devices.query(name, port));
        let ports = ports.into_iter().map(|port| (port, true)).collect();
        let fabric = Fabric { traffic_class: 0, service_level: 0, pkey_index: 0, timeout: TIMEOUT / 10 };
        Nics::open(&Choice { kind: Kind::RoceIpv4, gid_index: None, ports }, fabric).unwrap()
    }

    #[test]
    #[ignore = "needs the devices of `cargo xtask rdma-test`"]
    fn a_gpu_is_trusted_only_if_it_sees_what_each_port_writes() {
        prove(&StandIn::default(), &mut nics()).unwrap();
        let error = prove(&StandIn { is_deaf: true, ..StandIn::default() }, &mut nics()).unwrap_err();
        assert_eq!(error.to_string(), "a word that rxe0a:1 copied to the GPU and back did not arrive");
    }

    #[test]
    #[ignore = "needs the devices of `cargo xtask rdma-test`"]
    fn writes_to_a_gpu_are_flushed_before_the_next_signal() {
        let (gpu, signal, nics) = (Arc::new(StandIn::default()), AtomicU64::new(0), nics());
        // SAFETY: both words are atomic, and outlive their registrations.
        let [gpu_memory, host_memory] =
            [&gpu.word, &signal].map(|word| unsafe { Segment::new(word.as_ptr() as u64, 8) });
        assert!(Memory::new(None).register(1, gpu_memory.clone().of_kind(true, true), &nics.devices).is_err());
        let mut memory = Memory::new(Some(gpu.clone()));
        memory.register(1, gpu_memory.of_kind(true, true), &nics.devices).unwrap();
        memory.register(2, host_memory, &nics.devices).unwrap();
        gpu.word.store(7, SeqCst);
        // The second has a signal, which is to be set to 9.
        for (notice, expected) in [([0u64, 1, 0, 0, 0, 0, 0, 0], [0, 0]), ([1, 2, 0, 0, 0, 1 << 32, 0, 9], [7, 9])] {
            memory.carry_out(&bytemuck::cast::<_, Notice>(notice)).unwrap();
            assert_eq!([gpu.seen.load(SeqCst), signal.load(SeqCst)], expected);
        }
    }
}
