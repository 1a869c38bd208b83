// SPDX-License-Identifier: Apache-2.0

use quoit_cuda_sys::codes::{PEER_ACCESS_ALREADY_ENABLED, TOO_MANY_PEERS};
use quoit_kernels::abi::{Launch, Offer};

use super::refusal::*;
use super::*;
use crate::machine::{Gpu, Machine};

const ZERO: Gpu = Gpu(0);
const ONE: Gpu = Gpu(1);
const HOST_ADDRESS: u64 = 0x10;
const BYTES: u64 = 0x1000;

/// Where each kind of memory is on a GPU.
fn plain(gpu: Gpu) -> u64 {
    0x10_0000 * (1 + gpu.0 as u64)
}

fn pooled(gpu: Gpu) -> u64 {
    plain(gpu) + BYTES
}

fn mapped(gpu: Gpu) -> u64 {
    plain(gpu) + 2 * BYTES
}

/// Two GPUs have memory of each kind, which only they can use. A GPU's number names its pool and its pages.
fn filled(machine: Machine) -> Memory {
    let mut memory = Memory::new(machine);
    for gpu in [ZERO, ONE] {
        let handle = gpu.0 as u64;
        memory.add_pool(handle, gpu);
        memory.add_pages(handle, Some(gpu));
        memory.allocate(plain(gpu), BYTES, Source::Context(gpu)).unwrap();
        memory.allocate(pooled(gpu), BYTES, Source::Pool(handle)).unwrap();
        memory.allocate(mapped(gpu), BYTES, Source::Pages(handle)).unwrap();
        memory.grant(mapped(gpu), BYTES, gpu, Access::Write).unwrap();
    }
    memory
}

fn on(gpu: Gpu) -> Contexts {
    Contexts::NONE.pushed(gpu).unwrap()
}

#[track_caller]
fn assert_fault<T>(verdict: Verdict<T>, reason: &str) {
    let refusal = verdict.err().expect("it is refused");
    assert!(refusal.is_fault && refusal.reason.contains(reason), "{refusal:?}");
}

#[track_caller]
fn assert_lack<T>(verdict: Verdict<T>, status: u32) {
    let refusal = verdict.err().expect("it is refused");
    assert!(!refusal.is_fault && refusal.status == status, "{refusal:?}");
}

#[test]
fn contexts_are_a_stack() {
    let both = on(ZERO).pushed(Gpu(3)).unwrap();
    assert_eq!([both.top(), both.popped().top(), both.popped().popped().top()], [Some(Gpu(3)), Some(ZERO), None]);
    assert_fault(Contexts::NONE.popped().current(), "no context is current");
    assert_fault((0..17).try_fold(Contexts::NONE, |stack, _| stack.pushed(ZERO)), "none popped");
}

#[test]
fn a_handle_of_another_context_is_refused() {
    let mut handles = Handles::default();
    for kind in [Kind::Stream, Kind::Event, Kind::Function] {
        handles.add(kind, 10, ZERO);
        handles.add(kind, 11, ONE);
    }
    assert_eq!(handles.record(11, 11, on(ZERO)), Ok(()));
    assert_fault(handles.record(10, 11, on(ZERO)), "the event is of GPU 0, and the stream of GPU 1");
    assert_eq!(handles.launch(11, 11, on(ONE)), Ok(ONE));
    assert_fault(handles.launch(10, 11, on(ONE)), "the kernel is of GPU 0");
    assert_fault(handles.launch(11, 10, on(ONE)), "the stream of GPU 0");
    assert_fault(handles.launch(11, 11, on(ZERO)), "the current context of GPU 0");
    for default_stream in 0..3 {
        assert_eq!(handles.launch(11, default_stream, on(ONE)), Ok(ONE));
        assert_fault(handles.record(11, default_stream, on(ZERO)), "the stream of GPU 0");
        assert_fault(handles.gpu_of(default_stream, Contexts::NONE), "no context");
    }
    handles.remove(Kind::Stream, 11).unwrap();
    assert_fault(handles.launch(11, 11, on(ONE)), "Stream 0xb has been destroyed");
    assert_fault(handles.remove(Kind::Stream, 11), "destroyed");
}

#[test]
fn each_kind_of_memory_needs_its_own_grant_and_one_way() {
    let mut memory = filled(Machine::Nvlink);
    let reach = |memory: &Memory, gpu, home| {
        [plain(home), pooled(home), mapped(home)].map(|start| memory.access(gpu, start + BYTES - 1).unwrap() as u32)
    };
    assert_eq!((reach(&memory, ONE, ONE), reach(&memory, ZERO, ONE)), ([3, 3, 3], [0, 0, 0]));
    memory.enable_peer(ZERO, ONE).unwrap();
    assert_eq!(reach(&memory, ZERO, ONE), [3, 0, 0]);
    memory.grant_pool(1, ZERO, Access::Write).unwrap();
    assert_eq!(reach(&memory, ZERO, ONE), [3, 3, 0]);
    // The real GPU must go on writing for the owner.
    assert_eq!(memory.grant(mapped(ONE), BYTES, ZERO, Access::Read), Ok(Access::Write));
    assert_eq!((reach(&memory, ZERO, ONE), reach(&memory, ONE, ZERO)), ([3, 3, 1], [0, 0, 0]));
    assert_eq!(memory.grant(mapped(ONE), BYTES, ONE, Access::Read), Ok(Access::Read));
    assert_eq!(memory.access(ZERO, mapped(ONE) + BYTES), None);
}

#[test]
fn grants_end_with_their_mapping() {
    let mut memory = filled(Machine::Nvlink);
    memory.free(mapped(ZERO), BYTES);
    assert_eq!((memory.home(mapped(ZERO)), memory.home(pooled(ZERO))), (None, Some(Some(ZERO))));
    assert_fault(memory.grant(mapped(ZERO), BYTES, ZERO, Access::Write), "nothing is mapped");
    memory.allocate(mapped(ZERO), BYTES, Source::Pages(0)).unwrap();
    assert_fault(memory.copy(ZERO, mapped(ZERO), HOST_ADDRESS), "no cuMemSetAccess has let GPU 0 write it");
    assert_fault(memory.allocate(0, BYTES, Source::Pages(9)), "names no pages");
}

#[test]
fn a_copy_needs_access_unless_the_driver_can_stage_it() {
    let mut memory = filled(Machine::Pcie);
    assert_eq!(memory.copy(ZERO, plain(ONE), plain(ZERO)), Ok(Delivery::Arrives));
    assert_fault(memory.copy(ZERO, HOST_ADDRESS, pooled(ONE)), "the source at 0x201000 is from a pool on GPU 1");
    memory.grant(mapped(ONE), BYTES, ZERO, Access::Read).unwrap();
    assert_eq!(memory.copy(ZERO, HOST_ADDRESS, mapped(ONE)), Ok(Delivery::Arrives));
    assert_fault(memory.copy(ZERO, mapped(ONE), HOST_ADDRESS), "the destination");
}

#[test]
fn a_machine_refuses_what_it_lacks() {
    let mut apart = filled(Machine::Apart);
    assert_fault(apart.enable_peer(ZERO, ONE), "GPU 0 cannot reach GPU 1");
    assert_lack(apart.grant(mapped(ONE), BYTES, ZERO, Access::Write), INVALID_DEVICE);
    assert_lack(apart.grant_pool(1, ZERO, Access::Write), INVALID_DEVICE);
    assert_eq!(apart.import(ONE), Ok(()));

    let hidden = Machine::named("hidden", 1).unwrap();
    assert_eq!((hidden.visible().len(), hidden.ordinal(ONE)), (1, Some(0)));
    assert_eq!(Memory::new(hidden).import(ONE), Ok(()));
    assert_lack(Memory::new(hidden).import(ZERO), INVALID_DEVICE);

    let mut few = Memory::new(Machine::OnePeer);
    assert_fault(few.enable_peer(ZERO, ZERO), "not its own peer");
    assert_eq!((few.enable_peer(ZERO, ONE), few.enable_peer(ONE, ZERO)), (Ok(()), Ok(())));
    assert_lack(few.enable_peer(ZERO, ONE), PEER_ACCESS_ALREADY_ENABLED);
    assert_lack(few.enable_peer(ZERO, Gpu(2)), TOO_MANY_PEERS);
}

#[test]
fn a_lossy_gpu_loses_only_its_own_writes_to_peers() {
    let memory = filled(Machine::Lossy);
    assert_eq!(memory.copy(ONE, plain(ZERO), plain(ONE)), Ok(Delivery::IsLost));
    for (gpu, to, from) in
        [(ZERO, plain(ONE), plain(ZERO)), (ONE, plain(ONE), plain(ZERO)), (ONE, plain(ZERO), HOST_ADDRESS)]
    {
        assert_eq!(memory.copy(gpu, to, from), Ok(Delivery::Arrives));
    }
}

#[test]
fn a_launch_is_refused_until_all_that_it_and_its_peers_touch_is_granted() {
    let mut launch = Launch::of_proof(plain(ONE), pooled(ONE));
    // The list that follows the scratches is not of addresses.
    launch.table[..3].copy_from_slice(&[mapped(ZERO), mapped(ONE), plain(ZERO)]);
    (launch.ranks, launch.windows) = (2, [pooled(ONE), 0]);
    launch.header.offer([Offer::address(plain(ONE)), Offer::private(pooled(ONE))]);
    let addresses = Addresses::of(&launch);

    for machine in [Machine::Nvlink, Machine::Lossy] {
        let mut memory = filled(machine);
        memory.note_table(pooled(ONE), vec![pooled(ZERO), pooled(ONE)]);
        assert_fault(addresses.check(ZERO, &memory), "the input at 0x200000 is from cuMemAlloc on GPU 1");
        assert_fault(addresses.check(ONE, &memory), "the scratch of local rank 0");
        memory.grant(mapped(ZERO), BYTES, ONE, Access::Write).unwrap();
        if machine == Machine::Lossy {
            assert_fault(addresses.check(ONE, &memory), "the writes of GPU 1 to GPU 0 are lost");
            continue;
        }
        assert_fault(addresses.check(ONE, &memory), "the buffer that GPU 1 offers its peers");
        memory.enable_peer(ZERO, ONE).unwrap();
        assert_fault(addresses.check(ONE, &memory), "local rank 0's part of a window");
        memory.grant_pool(0, ONE, Access::Write).unwrap();
        assert_eq!(addresses.check(ONE, &memory), Ok(()));
    }
}
