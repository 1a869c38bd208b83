# SPDX-License-Identifier: Apache-2.0
"""A worker of recovery.py. It trains with DDP, outlives another worker, and compares its weights with one process's."""

import copy
import faulthandler
import os
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed import distributed_c10d as c10d
from torch.nn.parallel import DistributedDataParallel

from job import choose_device
from proof import Proof

STEPS, FATAL_STEP = 10, 5
# Two workers can share a batch as evenly as three, so a step's gradient does not depend on their number.
ROWS, WIDTH = 12, 512


def note(line: str) -> None:
    """If the next line is long in coming, the worker shows where all its threads are."""
    print(line, flush=True)
    faulthandler.dump_traceback_later(10)


def wait(call: dist.Work) -> None:
    """If the call fails, this aborts the communicator and raises."""
    call.wait()


def poll(call: dist.Work) -> None:
    """This only raises, which leaves the communicator fit to be shrunk."""
    while not call.is_completed():
        time.sleep(0.001)
    # With no watchdog, only a failure sets the result.
    if call.get_future_result().done():
        raise dist.DistBackendError("a collective has failed")


class Training:
    def __init__(self, device: torch.device) -> None:
        torch.manual_seed(0)
        layers = [layer for _ in range(4) for layer in (nn.Linear(WIDTH, WIDTH), nn.Tanh())]
        self.model = nn.Sequential(*layers).to(device, torch.float64)
        self.batches = torch.randn(STEPS, ROWS, WIDTH).to(device, torch.float64)
        self.step = 0

    def backward(self, model: nn.Module, rank: int, size: int) -> Tensor:
        rows = self.batches[self.step].chunk(size)[rank]
        loss = nn.functional.mse_loss(model(rows), rows)
        loss.backward()
        return loss.detach()

    def update(self) -> None:
        with torch.no_grad():
            for parameter in self.model.parameters():
                parameter -= parameter.grad
        self.model.zero_grad()
        self.step += 1

    def run_alone(self) -> None:
        while self.step < STEPS:
            self.backward(self.model, 0, 1)
            self.update()

    def run(self, finish: Callable[[dist.Work], None], is_victim: bool) -> None:
        # The copy has neither the gradients of a failed step nor the hooks of an earlier wrapper.
        self.model = copy.deepcopy(self.model)
        # Survivors may be a step apart. All take rank 0's weights, and its step. Each layer is a bucket.
        wrapped = DistributedDataParallel(self.model, bucket_cap_mb=1)
        step = torch.tensor([self.step], device=self.batches.device)
        finish(dist.broadcast(step, group_src=0, async_op=True))
        self.step = int(step.item())
        while self.step < STEPS:
            if is_victim and self.step == FATAL_STEP:
                self.model[0].weight.register_hook(await_the_kill)
            loss = self.backward(wrapped, dist.get_rank(), dist.get_world_size())
            # DDP never asks how its calls went. This one is behind them, and fails if any of them does.
            finish(dist.all_reduce(loss, async_op=True))
            self.update()
            note(f"completed a step, number {self.step}, with loss {loss.item() / dist.get_world_size():.6f}")


def await_the_kill(_gradient: Tensor) -> None:
    note("in mid-step, with only the later layers' gradients sent")
    time.sleep(60)


def work(shrinks: bool, store_path: str, victim: int) -> None:
    note("has loaded PyTorch")
    proof, device, store = Proof(), choose_device(), dist.FileStore(store_path)
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    training, finish = Training(device), poll if shrinks else wait

    def join(attempt: str, rank: int, size: int) -> None:
        keys = dist.PrefixStore(attempt, store)
        dist.init_process_group("nccl", store=keys, rank=rank, world_size=size, device_id=device)

    join("first", rank, size)
    note("has joined")
    try:
        training.run(finish, is_victim=rank == victim)
    except dist.DistBackendError as error:
        note(f"caught the error in step {training.step + 1}: {str(error).splitlines()}")
    dead = int(input())
    if shrinks:
        dist.shrink_group([dead], shrink_flags=c10d.SHRINK_ABORT)
    else:
        c10d._abort_process_group()
        note("has aborted")
        join("second", rank - (rank > dead), size - 1)
    note(f"has a new group, as rank {dist.get_rank()} of {dist.get_world_size()}")
    training.run(finish, is_victim=False)
    dist.destroy_process_group()

    unharmed = Training(device)
    unharmed.run_alone()
    torch.testing.assert_close(training.model.state_dict(), unharmed.model.state_dict(), rtol=0, atol=1e-12)
    assert proof.collectives() > STEPS
    note("has the weights of an unharmed run")
