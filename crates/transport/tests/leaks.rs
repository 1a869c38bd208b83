// SPDX-License-Identifier: Apache-2.0
//! What a mesh holds while it is idle, and once it is closed. This is a program of its own, since it
//! counts what the whole process has.

#[path = "control/job.rs"]
mod job;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fs, thread};

use job::*;
use quoit_transport::control::Id;

/// The bytes allocated. Relaxed, since it orders nothing.
struct Counting(AtomicUsize);

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller has promised the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller has promised the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static HEAP: Counting = Counting(AtomicUsize::new(0));

fn descriptors_and_threads() -> [usize; 2] {
    ["/proc/self/fd", "/proc/self/task"].map(|folder| fs::read_dir(folder).unwrap().count())
}

/// How often each of quoit's threads has left the CPU.
fn activity() -> Vec<String> {
    let read = |task: &fs::DirEntry, name| fs::read_to_string(task.path().join(name)).unwrap_or_default();
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    let ours = tasks.filter(|task| read(task, "comm").starts_with("quoit-"));
    ours.map(|task| read(&task, "status").split_once("voluntary_ctxt").unwrap().1.to_owned()).collect()
}

#[test]
fn a_mesh_sleeps_when_idle_and_leaves_nothing_behind() {
    let before = descriptors_and_threads();
    let meshes = join(4);
    eventually(|| {
        let earlier = activity();
        thread::sleep(10 * SHORT);
        earlier.len() == 1 && activity() == earlier
    });
    drop(meshes);
    Id::new(&loopback(), SHORT).unwrap();
    eventually(|| descriptors_and_threads() == before);

    let (heap, port) = (HEAP.0.load(Relaxed), Port::new());
    for round in 0..1000 {
        let rendezvous = if round % 2 == 0 { by_id() } else { port.rendezvous(&["127.0.0.1"]) };
        each(join_at(&rendezvous, 3), |mesh| mesh.barrier(0, LONG).unwrap());
    }
    drop(port);
    eventually(|| descriptors_and_threads() == before);
    assert!(HEAP.0.load(Relaxed) < heap + 4000);
}
