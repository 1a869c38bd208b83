# SPDX-License-Identifier: Apache-2.0
"""Faults under torch.distributed, and going on after them."""

import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from workers import die, free_port

import quoit
import quoit.torch

EXAMPLE = Path(__file__).parents[2] / "examples/python/recover.py"


def total(worker, group=None):
    dist.all_reduce(values := worker.full(1), group=group)
    return values[0].item()


def leave_last(worker, name, victim):
    """The victim dies once all the others are past their last call with it."""
    worker.mark(f"{name}-{dist.get_rank()}")
    if dist.get_rank() == victim:
        worker.wait_for(*(f"{name}-{rank}" for rank in range(dist.get_world_size())))
        die()


def a_mesh(worker):
    worker.init()
    rows, _ = dist.new_subgroups_by_enumeration([[0, 1], [2, 3]])
    columns, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])
    assert total(worker, rows) == total(worker, columns) == 2
    leave_last(worker, "first", 3)
    # Rank 0 shares no group with the victim. It must not be given the result of rank 2's failed call.
    with pytest.raises(quoit.PeerLost) as caught:
        dist.all_reduce(values := worker.full(1), group=rows)
        dist.all_reduce(values, group=columns)
        values[0].item()
    assert caught.value.rank == 3
    with pytest.raises(quoit.PeerLost):
        total(worker)

    assert quoit.torch.recover() == [0, 1, 2]
    assert total(worker) == 3
    # Rank 0 has the store.
    leave_last(worker, "second", 0)
    with pytest.raises(quoit.PeerLost):
        total(worker)
    assert quoit.torch.recover() == [1, 2]
    assert (dist.get_rank(), total(worker)) == (worker.rank - 1, 2)
    dist.all_reduce(values := torch.ones(1), group=dist.new_group(backend="gloo"))
    assert values.item() == 2
    dist.destroy_process_group()


def test_every_rank_of_a_mesh_learns_of_each_death_and_goes_on(workers):
    workers.run(a_mesh, 4, victims=[0, 3])


def a_step(worker):
    worker.init()
    model = torch.nn.Linear(4, 4, device=worker.device)
    wrapper, optimizer = torch.nn.parallel.DistributedDataParallel(model), torch.optim.SGD(model.parameters(), lr=1)

    def step():
        wrapper(worker.full(1)).sum().backward()
        optimizer.step()

    # From the third step on, DDP makes no call but the gradients' all-reduce.
    step()
    step()
    before = model.weight.tolist()
    leave_last(worker, "steps", 1)
    with pytest.raises(quoit.PeerLost):
        step()
    assert model.weight.tolist() == before

    # What is left of the old job must not stand in the way.
    old_group = dist.group.WORLD
    quoit.torch.recover()
    wrapper = None
    wrapper = torch.nn.parallel.DistributedDataParallel(model)
    step()
    assert model.weight.tolist() != before
    assert dist.group.WORLD is not old_group


def test_a_failed_step_changes_no_weight(workers):
    workers.run(a_step, 2, victims=[1])


def a_replacement(worker):
    store = dist.FileStore(str(worker.folder / "store"))
    if worker.rank < worker.size:
        worker.init()
        assert total(worker) == 3
        leave_last(worker, "first", 0)
        with pytest.raises(quoit.PeerLost):
            total(worker)
        assert quoit.torch.recover(size=3, store=store) == [1, 2]
    else:
        quoit.torch.join_as_replacement(store)
    assert (dist.get_rank(), total(worker)) == (worker.rank - 1, 3)
    assert total(worker, dist.new_group()) == 3
    dist.destroy_process_group()


def test_a_replacement_is_taken_in(workers):
    workers.run(a_replacement, 3, victims=[0], spares=1)


def faults_of_the_living(worker):
    worker.init()
    group = dist.new_group([1, 2])
    assert total(worker) == 3
    with pytest.raises(quoit.Mismatch if worker.rank else quoit.Revoked) as caught:
        if worker.rank:
            dist.all_reduce(worker.full(1, worker.rank), group=group)
        total(worker)
    assert worker.rank == 0 or "the global ranks [1, 2]" in str(caught.value)
    assert quoit.torch.recover() == [0, 1, 2]

    group = dist.new_group(timeout=timedelta(seconds=1))
    if worker.rank == 2:
        worker.wait_for("0", "1")
    else:
        with pytest.raises(quoit.Timeout) as caught:
            dist.barrier(group)
        assert caught.value.rank == 2
        worker.mark(str(worker.rank))
    assert quoit.torch.recover() == [0, 1, 2]
    assert total(worker) == 3
    dist.destroy_process_group()


def test_a_job_goes_on_after_a_mismatch_and_a_timeout(workers):
    workers.run(faults_of_the_living, 3)


def a_death_before_a_group_is_made(worker):
    worker.init()
    leave_last(worker, "start", 2)
    with pytest.raises(quoit.PeerLost) as caught:
        dist.new_group()
    assert caught.value.rank == 2
    quoit.torch.recover()
    assert total(worker) == 2


def test_making_a_group_does_not_wait_for_the_dead(workers):
    workers.run(a_death_before_a_group_is_made, 3, victims=[2])


def test_there_must_be_a_group_to_recover():
    with pytest.raises(quoit.InvalidArgument, match="no default process group"):
        quoit.torch.recover()


def example_environment():
    return {**os.environ, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}


def check_example(output, survivors):
    print(output)
    assert output.count("lost rank") == output.count("completed a step") == survivors
    assert output.count(f"one of {survivors} survivors") == survivors
    assert "differ" not in output


def test_the_example_by_hand(device):
    command, environment = [sys.executable, EXAMPLE, "--device", device, "--victim", "1"], example_environment()
    processes = [
        subprocess.Popen(command, env={**environment, "RANK": str(rank), "WORLD_SIZE": "4"}, stdout=subprocess.PIPE)
        for rank in range(4)
    ]
    try:
        output = b"".join(process.communicate(timeout=200)[0] for process in processes).decode()
    finally:
        for process in processes:
            process.kill()
    check_example(output, 3)
    assert [process.returncode for process in processes] == [0, -9, 0, 0]


@pytest.mark.only("cpu")
def test_the_example_under_mpirun():
    launcher = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--enable-recovery"]
    command = [*launcher, "--mca", "oob_tcp_if_include", "lo", "-n", "3", sys.executable, EXAMPLE, "--device", "cpu"]
    outcome = subprocess.run(
        command, env=example_environment(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=200
    )
    check_example(outcome.stdout, 2)
