# SPDX-License-Identifier: Apache-2.0
"""The process group for torchft, alone and under torchft's own manager and lighthouse."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torchft
from torchft.checkpointing.pg_transport import PGTransport
from torchft.coordination import LighthouseServer
from workers import die

import quoit
from quoit.torchft import ProcessGroupQuoit

STEPS = 8
TIMEOUT = timedelta(seconds=60)


def replica(worker, lighthouse):
    # The spare comes late and with other weights, so it must be healed through the group.
    if worker.rank == worker.size:
        worker.wait_for("death")
    torch.manual_seed(worker.rank)
    model = torch.nn.Linear(4, 4, device=worker.device)
    plain = torch.optim.SGD(model.parameters(), lr=0.1)
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    group = ProcessGroupQuoit(TIMEOUT)
    manager = torchft.Manager(
        pg=group,
        load_state_dict=model.load_state_dict,
        state_dict=model.state_dict,
        min_replica_size=3,
        use_async_quorum=False,
        timeout=TIMEOUT,
        rank=0,
        world_size=1,
        store_addr="127.0.0.1",
        store_port=store.port,
        lighthouse_addr=lighthouse,
        replica_id=str(worker.rank),
        hostname="127.0.0.1",
        checkpoint_transport=PGTransport(group, TIMEOUT, worker.device),
    )
    wrapper, optimizer = torchft.DistributedDataParallel(manager, model), torchft.Optimizer(manager, plain)
    faults = []
    while (step := manager.current_step()) < STEPS:
        optimizer.zero_grad()
        if (worker.rank, step) == (1, 3):
            worker.mark("death")
            die()
        wrapper(worker.full(worker.rank + 1)).square().sum().div(100).backward()
        optimizer.step()
        if manager.errored():
            faults.append(group.errored())
    torch.save(model.state_dict(), worker.folder / f"{worker.rank}.pt")
    assert [type(fault) for fault in faults] == ([] if worker.rank == worker.size else [quoit.PeerLost])
    manager.shutdown()
    group.shutdown()


def test_replicas_outlive_a_death_and_heal_a_newcomer(workers):
    lighthouse = LighthouseServer(bind="127.0.0.1:0", min_replicas=3, join_timeout_ms=100, heartbeat_timeout_ms=2000)
    try:
        port = lighthouse.address().rpartition(":")[2]
        workers.run(replica, 3, f"http://127.0.0.1:{port}", victims=[1], spares=1)
    finally:
        lighthouse.shutdown()
    first, *others = (torch.load(workers.folder / f"{rank}.pt", map_location="cpu") for rank in (0, 2, 3))
    assert first["weight"].isfinite().all()
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)


@pytest.mark.parametrize("rank", [0, 1])
def test_an_abort_ends_a_stuck_start_up_and_the_group_can_be_formed_again(rank):
    store, group = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False), ProcessGroupQuoit()
    with ThreadPoolExecutor() as pool:
        stuck = pool.submit(group.configure, f"127.0.0.1:{store.port}/1", "a", rank, 2)
        while not stuck.done():
            time.sleep(0.05)
            group.abort()
        assert isinstance(stuck.exception(), quoit.Aborted)
    group.configure(f"127.0.0.1:{store.port}/2", "a", 0, 1)
    assert group.allreduce([torch.ones(1)], dist.ReduceOp.SUM).wait()
    assert (group.size(), group.errored()) == (1, None)
    group.abort()
    assert isinstance(group.errored(), quoit.Aborted)
