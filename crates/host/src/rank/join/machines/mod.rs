// SPDX-License-Identifier: Apache-2.0
//! Real machines, described after their published topologies, and the ports, links and plans that each gets. None has been seen.

mod description;

use std::os::unix::fs::symlink;

use description::{Cable, Machine};
use quoit_kernels::abi::Schedule::*;
use quoit_transport::ports::Kind::*;
use quoit_transport::ports::Unfit;

use crate::base::topology::Link::{Nvlink, Pcie, ThroughHost};

/// The buses of the GPUs of an HGX board. The first four are on one socket.
const GPU_BUSES: [u8; 8] = [0x1b, 0x43, 0x52, 0x61, 0x9d, 0xc3, 0xd1, 0xdf];

/// A device on the port of a CPU that leads to `bus`.
fn on_cpu(bus: u8, function: u8) -> String {
    format!("pci0000:{0:02x}/0000:{0:02x}:01.0/0000:{bus:02x}:00.{function}", bus - 1)
}

/// Each GPU shares a PCIe switch with one NIC of 400 Gb/s. `nic` has the number in that one's name, and its cable.
fn hgx(nic: impl Fn(usize) -> (usize, Cable)) -> Machine {
    let mut machine = Machine::new(Some(Nvlink));
    for (gpu, bus) in GPU_BUSES.into_iter().enumerate() {
        let under = |port: u8, bus: u8| format!("0000:{:02x}:{port:02x}.0/0000:{bus:02x}:00.0", GPU_BUSES[gpu] - 4);
        let (switch, (number, cable)) = (on_cpu(bus - 5, 0), nic(gpu));
        machine.gpu(&format!("{switch}/{}", under(2, bus)), gpu / 4);
        machine.nic(&format!("mlx5_{number}"), (&format!("{switch}/{}", under(0, bus - 3)), gpu / 4), 400, &[cable]);
    }
    machine
}

/// Each socket also has a card for storage, with an InfiniBand port and an Ethernet one.
fn dgx_h100() -> Machine {
    let mut machine = hgx(|gpu| ([0, 3, 4, 5, 6, 9, 10, 11][gpu], Cable::InfiniBand));
    for (number, bus, node) in [(1, 0x29, 0), (7, 0xaa, 1)] {
        machine.nic(&format!("mlx5_{number}"), (&on_cpu(bus, 0), node), 400, &[Cable::InfiniBand]);
        machine.nic(&format!("mlx5_{}", number + 1), (&on_cpu(bus, 1), node), 200, &[Cable::Roce]);
    }
    machine
}

#[test]
fn on_a_dgx_h100_each_gpu_takes_its_own_nic_and_the_other_rails_stand_by() {
    let machine = dgx_h100();
    assert_eq!(machine.kinds(""), Ok(vec![InfiniBand, RoceIpv4, RoceLinkLocal]));
    assert_eq!(machine.near_ports(InfiniBand), ["0", "3", "4", "5", "6", "9", "10", "11"]);
    let ports = machine.ports(InfiniBand);
    assert_eq!([&ports[0], &ports[6]], ["0 | 3 4 5 6 9 10 11", "10 | 11 6 9 0 3 4 5"]);
    assert_eq!(machine.ports(RoceIpv4)[3..5], ["2 | 8", "8 | 2"]);
    assert_eq!(machine.numa_nodes(), [0, 0, 0, 0, 1, 1, 1, 1]);

    let [alone, four] = [1, 4].map(|machines| machine.job(machines));
    assert_eq!((alone.links().0, alone.schedules()), (Nvlink, [OneShot, Direct]));
    assert_eq!((four.links(), four.schedules()), ((Nvlink, 4, 8), [Doubling, Hierarchical]));
}

#[test]
fn a_gpu_whose_nic_is_down_borrows_its_socket_s_and_keeps_its_own_for_when_that_is_back() {
    let machine = hgx(|gpu| (gpu, if gpu == 5 { Cable::None } else { Cable::Roce }));
    assert_eq!(machine.ports(RoceIpv4)[4..6], ["4 | 6 7 0 1 2 3 5", "4 6 7 5 | 0 1 2 3"]);
}

/// The board's NVSwitches are managed through four InfiniBand ports, which are active and lead nowhere else.
#[test]
fn an_hgx_b200_takes_its_roce_nics_and_not_the_ports_that_manage_its_nvswitches() {
    let mut machine = hgx(|gpu| (4 + gpu, Cable::Roce));
    for function in 0..4 {
        machine.nic(&format!("mlx5_{function}"), (&on_cpu(0x05, function), 0), 100, &[Cable::InfiniBand]);
    }
    assert_eq!(machine.kinds(""), Ok(vec![RoceIpv4, RoceLinkLocal, InfiniBand]));
    assert_eq!(machine.near_ports(RoceIpv4), ["4", "5", "6", "7", "8", "9", "10", "11"]);
    assert_eq!(machine.ports(RoceIpv4)[0], "4 | 5 6 7 8 9 10 11");
    let job = machine.job(2);
    assert_eq!((job.links(), job.schedules()), ((Nvlink, 2, 8), [Doubling, Hierarchical]));
}

/// As Azure's machines with eight H100s. Each device has a PCI domain of its own, under a name that says nothing, and the hidden switches pair
/// GPUs and NICs in the order of those domains. The front end is a ninth NIC.
#[test]
fn in_a_flat_virtual_machine_the_nics_of_a_numa_node_are_shared_out_in_order() {
    let mut machine = Machine::new(Some(Nvlink));
    let path = |domain: u32| {
        format!("VMBUS:00/{:08x}/pci{domain:04x}:00/{domain:04x}:00:00.0", domain.wrapping_mul(0x9e37_79b1))
    };
    for (gpu, domain) in [1, 2, 3, 8, 9, 0xa, 0xb, 0xc].into_iter().enumerate() {
        machine.gpu(&path(domain), gpu / 4);
        let name = format!("mlx5_{}", [5, 2, 7, 0, 3, 6, 1, 4][gpu]);
        machine.nic(&name, (&path(0x101 + gpu as u32), gpu / 4), 400, &[Cable::InfiniBand]);
    }
    machine.nic("mlx5_an0", (&path(0x7870), 0), 100, &[Cable::Roce]);
    assert_eq!(machine.kinds("").unwrap()[0], InfiniBand);
    assert_eq!(machine.near_ports(InfiniBand), ["5", "2", "7", "0", "3", "6", "1", "4"]);
    assert_eq!(machine.job(2).links(), (Nvlink, 2, 8));
}

/// Eight cards without NVLink, each on a port of a CPU, and a dual-port NIC of 25 Gb/s on the board.
fn pcie_box(fast_nics: &[(u8, usize)]) -> Machine {
    let mut machine = Machine::new(Some(Pcie));
    GPU_BUSES.into_iter().enumerate().for_each(|(gpu, bus)| machine.gpu(&on_cpu(bus, 0), gpu / 4));
    machine.nic("mlx5_0", (&on_cpu(0x05, 0), 0), 25, &[Cable::Roce]);
    machine.nic("mlx5_1", (&on_cpu(0x05, 1), 0), 25, &[Cable::None]);
    for (number, &(bus, node)) in (2..).zip(fast_nics) {
        machine.nic(&format!("mlx5_{number}"), (&on_cpu(bus, 0), node), 200, &[Cable::Roce]);
    }
    machine
}

#[test]
fn a_two_socket_pcie_box_keeps_to_the_socket_unless_only_a_slow_port_is_there() {
    let machine = pcie_box(&[(0x29, 0), (0xaa, 1)]);
    assert_eq!(machine.ports(RoceIpv4)[3..5], ["2 | 3 0 1", "3 | 2 0 1"]);
    assert_eq!(pcie_box(&[(0xaa, 1)]).near_ports(RoceIpv4), ["2"; 8]);

    let [alone, two] = [1, 2].map(|machines| machine.job(machines));
    assert_eq!((alone.links().0, alone.schedules()), (ThroughHost, [OneShot, Direct]));
    assert_eq!((two.links(), two.schedules()), ((ThroughHost, 2, 2), [Doubling, Hierarchical]));
}

#[test]
fn two_geforces_go_through_host_memory_and_by_tcp() {
    let mut machine = Machine::new(None);
    machine.gpu("pci0000:00/0000:00:01.1/0000:01:00.0", 0);
    machine.gpu("pci0000:00/0000:00:03.1/0000:02:00.0", 0);
    assert_eq!(machine.kinds(""), Err("rank 0 cannot use InfiniBand or RoCE: it has no RDMA devices".into()));
    let [alone, two] = [1, 2].map(|machines| machine.job(machines));
    assert_eq!((alone.links(), alone.schedules()), ((ThroughHost, 1, 1), [OneShot, Direct]));
    assert_eq!((two.links(), two.schedules()), ((ThroughHost, 2, 1), [Doubling, Hierarchical]));
}

/// Its sysfs shows all of the host's devices. The test of its addresses is beside the code that ranks those.
#[test]
fn a_pod_uses_the_nics_that_it_has_been_given_and_says_why_it_has_none() {
    let pod = hgx(|gpu| (gpu, if [1, 6].contains(&gpu) { Cable::Roce } else { Cable::Hidden }));
    assert_eq!(pod.ports(RoceIpv4)[2..6], ["1 | 6", "1 | 6", "6 | 1", "6 | 1"]);
    assert_eq!(pod.job(2).links(), (Nvlink, 2, 2));
    assert_eq!(
        pod.kinds("^mlx5_1,mlx5_6").unwrap_err(),
        "rank 0 cannot use InfiniBand or RoCE: it has no working RDMA port: mlx5_0:1 cannot be opened: it is not passed in \
         (and so for 5 more); mlx5_1:1 does not match `^mlx5_1,mlx5_6` (and so for 1 more)"
    );
}

#[test]
fn a_device_with_many_ports_loses_only_those_that_fail() {
    let mut machine = Machine::new(None);
    machine.gpu(&on_cpu(0x1b, 0), 0);
    let cables = [[Cable::Hidden; 6], [Cable::Roce, Cable::Roce, Cable::None, Cable::Roce, Cable::Hidden, Cable::Roce]];
    machine.nic("mlx5_0", (&on_cpu(0x29, 0), 0), 200, cables.as_flattened());
    assert_eq!(machine.ports(RoceIpv4), ["0:7 0:8 0:10 0:12 | 0:9"]);
}

#[test]
fn efa_is_known_by_its_driver() {
    let mut machine = Machine::new(None);
    machine.nic("rdmap79s0", (&on_cpu(0x4f, 0), 0), 100, &[Cable::Roce]);
    symlink("../../../bus/pci/drivers/efa", machine.sysfs().join("class/infiniband/rdmap79s0/device/driver")).unwrap();
    assert_eq!(machine.list("")[0].kinds, Err(Unfit::Efa));
}
