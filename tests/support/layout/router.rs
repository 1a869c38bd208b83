// SPDX-License-Identifier: Apache-2.0
//! A thread that carries IPv4 packets between network namespaces, and holds each back for a time. It needs no `netem`, which
//! many kernels lack.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};
use std::{mem, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// What lies between two hosts. It loses nothing, and keeps the order within a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    /// One way.
    pub delay: Duration,
    /// The most bytes a second in each direction of each TCP connection, however many there are.
    pub flow_rate: u32,
}

/// It stops when this is dropped.
pub(super) struct Router {
    _running: PipeWriter,
}

impl Router {
    /// What each host must then run, with `HOST` as its number from 1. Large packets spare the router work.
    pub(super) const SET_UP: &str = "
        ip link set eth0 addrgenmode none mtu 32000 txqueuelen 10000
        ip address add 10.0.0.$HOST/24 dev eth0
        for nic in lo eth0; do ip link set $nic up; done";

    /// Gives the network namespace of each of these `processes` an `eth0`.
    pub(super) fn start(processes: impl Iterator<Item = u32>, path: Path) -> Router {
        let devices =
            Vec::from_iter(processes.map(|process| thread::spawn(move || add_device(process)).join().unwrap()));
        let (stop, running) = io::pipe().unwrap();
        thread::spawn(move || route(&devices, path, &stop));
        Router { _running: running }
    }
}

/// It leaves the thread in the namespace of `process`.
fn add_device(process: u32) -> File {
    let namespace = File::open(format!("/proc/{process}/ns/net")).unwrap();
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
    let device = File::options().read(true).write(true).open("/dev/net/tun").expect("the kernel has TUN devices");
    // SAFETY: it is plain data.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    request.ifr_name[..4].copy_from_slice(bytemuck::cast_slice(b"eth0"));
    request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as _;
    // SAFETY: that is the argument of this request.
    let status = unsafe { libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, &raw mut request) };
    assert_eq!(status, 0, "{}", io::Error::last_os_error());
    device
}

fn route(devices: &[File], path: Path, stop: &PipeReader) {
    let sources = devices.iter().map(File::as_fd).chain([stop.as_fd()]);
    let mut sources = Vec::from_iter(sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)));
    let (mut held, mut buffer) = (HeldPackets::default(), vec![0; 1 << 16]);
    while sources[devices.len()].revents().is_empty() {
        while let Some((host, packet)) = held.take_due() {
            if let Some(mut device) = devices.get(host) {
                // It fails if the interface is not up yet.
                let _ = device.write(&packet);
            }
        }
        let wait = held.until_next().map(|wait| Timespec::try_from(wait).unwrap());
        if poll(&mut sources, wait.as_ref()).is_err() {
            continue;
        }
        for (mut device, _) in devices.iter().zip(&sources).filter(|(_, it)| it.revents().contains(PollFlags::IN)) {
            let bytes = device.read(&mut buffer).unwrap();
            held.add(&buffer[..bytes], path);
        }
    }
}

#[derive(Default)]
struct HeldPackets {
    /// By when they are due, and then by their number. Each has the index of its host.
    packets: BTreeMap<(Instant, u64), (usize, Vec<u8>)>,
    count: u64,
    /// By a flow's addresses and ports, when its last packet will have left.
    flows: BTreeMap<[u8; 12], Instant>,
}

impl HeldPackets {
    fn add(&mut self, packet: &[u8], path: Path) {
        // Version 4, with no options, so that the ports follow the addresses.
        let Some(flow) = packet.get(12..24).filter(|_| packet[0] == 0x45) else { return };
        let (host, now) = (usize::from(flow[7]).wrapping_sub(1), Instant::now());
        let left = self.flows.entry(flow.try_into().unwrap()).or_insert(now);
        *left = now.max(*left) + Duration::from_secs(packet.len() as u64) / path.flow_rate;
        self.count += 1;
        self.packets.insert((*left + path.delay, self.count), (host, packet.to_vec()));
    }

    fn take_due(&mut self) -> Option<(usize, Vec<u8>)> {
        Some(self.packets.first_entry().filter(|first| first.key().0 <= Instant::now())?.remove())
    }

    fn until_next(&self) -> Option<Duration> {
        self.packets.first_key_value().map(|((due, _), _)| due.saturating_duration_since(Instant::now()))
    }
}
