// SPDX-License-Identifier: Apache-2.0
//! Meshes between the same processes, which share a thread, a listener and connections.

use std::time::{Duration, Instant};
use std::{fs, thread};

use quoit_transport::Region;
use quoit_transport::control::{Id, Joining, Mesh, MeshOptions, News, Rendezvous};
use quoit_transport::data::{Payload, Put, Segment, StreamMux, Transport};
use quoit_transport::tcp::Tcp;
use rustix::process::{Pid, Signal, WaitOptions, waitpid};

use crate::children::*;
use crate::job::*;

fn branch(parent: &Mesh, heartbeat: Duration) -> Mesh {
    parent.branch(&Vec::from_iter(0..parent.size()), MeshOptions { heartbeat, ..options() }).unwrap()
}

fn join_by_fresh_id(parent: &Mesh, heartbeat: Duration) -> Mesh {
    let own = if parent.rank() == 0 { Id::new(&loopback(), LONG).unwrap().to_bytes().into() } else { Vec::new() };
    let rendezvous = Rendezvous::Id(Id::from_bytes(&parent.all_gather(0, &own, LONG).unwrap()[0]).unwrap());
    let options = MeshOptions { heartbeat, ..options() };
    Mesh::join(Joining { options, ..joining(&rendezvous, parent.rank(), parent.size()) }).unwrap()
}

/// Opens a transport, and passes a word round the ring by it.
fn used_transport(mesh: &Mesh) -> (Tcp, Region) {
    let region = Region::new(8).unwrap();
    let mut tcp = Tcp::new(StreamMux::new(mesh, Vec::new()).channel(0).unwrap(), Default::default());
    let next = (mesh.rank() + 1) % mesh.size();
    // SAFETY: the region outlives the transport, and this thread reads it only between the transport's steps.
    unsafe {
        tcp.register(0, Segment::new(region.address(), 8)).unwrap();
        tcp.put(Put::new(0, next, Payload::Words { words: [7, 0], count: 1 }, (0, 0), None));
        let began = Instant::now();
        let mut events = Vec::new();
        while events.is_empty() || (region.address() as *const u64).read_volatile() != 7 {
            assert!(began.elapsed() < LONG);
            tcp.progress(&mut events);
            thread::sleep(Duration::from_micros(200));
        }
    }
    (tcp, region)
}

/// How many of this process's descriptors lead to something whose name begins so.
fn descriptors(kind: &str) -> usize {
    let targets = fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    targets.filter(|target| target.to_string_lossy().starts_with(kind)).count()
}

fn threads() -> usize {
    let names = fs::read_dir("/proc/self/task").unwrap().map(|task| fs::read_to_string(task?.path().join("comm")));
    names.flatten().filter(|name| name.starts_with("quoit-")).count()
}

#[test]
fn two_hundred_meshes_take_one_thread_and_the_sockets_of_one_and_leave_nothing() {
    let (_port, job) = Job::new(4, LONG, |first| {
        let make = |index| if index % 2 == 0 { branch(&first, LONG) } else { join_by_fresh_id(&first, LONG) };
        let meshes = Vec::from_iter((0..200).map(make));
        // The listener, and for each peer a connection, or two if both have dialed at once.
        eventually(|| descriptors("socket:") <= 7 && threads() == 1);
        first.barrier(0, LONG).unwrap();
        let before = descriptors("");
        first.barrier(0, LONG).unwrap();

        let transports = Vec::from_iter(meshes.iter().map(used_transport));
        // For each an epoll set and a stream each way, and for all an eventfd.
        assert!(descriptors("") <= before + 3 * 200 + 1);
        first.barrier(0, LONG).unwrap();

        drop((transports, meshes, first));
        eventually(|| threads() + descriptors("socket:") + descriptors("anon_inode:") == 0);
        eprintln!("done");
    });
    for mut rank in [0, 1, 2, 3].map(|rank| job.start(rank)) {
        assert_eq!(rank.all_reports(), "done");
    }
}

#[test]
fn each_mesh_keeps_its_own_heartbeat_timeout_and_outlives_the_others() {
    const TIMEOUTS: [Duration; 2] = [Duration::from_secs(2), LONG];
    let (_port, job) = Job::new(2, Duration::MAX, |first| {
        let [hasty, patient] = TIMEOUTS.map(|heartbeat| branch(&first, heartbeat));
        eprintln!("ready");
        eprintln!("{:?}", hear(&hasty));
        drop((hasty, first));
        patient.barrier(0, LONG).unwrap();
        await_cue();
    });
    let mut sleeper = job.start(1);
    let first = job.join(0);
    let [hasty, patient] = TIMEOUTS.map(|heartbeat| branch(&first, heartbeat));
    assert_eq!(sleeper.report(), "ready");
    sleeper.signal(Signal::STOP);
    assert!(matches!(hear(&hasty), News::Lost { rank: 1, .. }));
    drop(hasty);
    assert!(first.news().is_empty() && patient.news().is_empty());

    sleeper.signal(Signal::CONT);
    assert!(sleeper.report().starts_with("Expelled"));
    assert_eq!(hear(&first), News::Left { rank: 1, reason: "it left".into() });
    assert_eq!(patient.barrier(0, LONG), Ok(()));
}

#[test]
fn a_death_is_a_loss_in_every_mesh() {
    let (_port, job) = Job::new(2, Duration::MAX, |first| {
        let _meshes = [(); 5].map(|()| branch(&first, LONG));
        eprintln!("ready");
        await_cue();
    });
    let mut victim = job.start(1);
    let first = job.join(0);
    let meshes = [(); 5].map(|()| branch(&first, LONG));
    assert_eq!(victim.report(), "ready");
    victim.signal(Signal::KILL);
    for mesh in meshes.iter().chain([&first]) {
        assert_eq!(hear(mesh), News::Lost { rank: 1, reason: "its connection closed".into() });
    }
}

#[test]
fn a_forked_child_makes_meshes_of_its_own_and_leaves_its_parents_alone() {
    let (_port, job) = Job::new(2, Duration::MAX, |first| {
        // SAFETY: the C library lets a child allocate and start threads, and it takes none of its parent's locks.
        let Some(child) = Pid::from_raw(unsafe { fork() }) else {
            each(join(2), |mesh| mesh.barrier(0, LONG).unwrap());
            return drop(first);
        };
        assert_eq!(waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap().1.exit_status(), Some(0));
        branch(&first, LONG).barrier(0, LONG).unwrap();
        first.close("done");
    });
    let _parent = job.start(1);
    let first = job.join(0);
    assert_eq!(branch(&first, LONG).barrier(0, LONG), Ok(()));
    assert_eq!(hear(&first), News::Left { rank: 1, reason: "done".into() });
}
