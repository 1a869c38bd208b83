# SPDX-License-Identifier: Apache-2.0
"""Trains with DDP, loses a worker in mid-step, goes on with the others, and ends with the loss of an unharmed run.

The launcher must let the survivors live, which torchrun does not:

    MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 mpirun --enable-recovery -n 4 python recover.py

Workers that are started by hand need RANK and WORLD_SIZE too.
"""

import argparse
import copy
import math
import os
import signal
import time
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import quoit
import quoit.torch

STEPS = 20
BATCH = 48
FATAL_STEP = 8


class Training:
    """A model and its optimizer, which can go back one step."""

    def __init__(self, device: torch.device) -> None:
        torch.manual_seed(0)
        self.device = device
        self.model = nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 1)).to(device, torch.float64)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=0.01)
        self.saved: dict[int, Any] = {}
        self.save(0)

    @property
    def steps_done(self) -> int:
        return max(self.saved)

    def save(self, steps_done: int) -> None:
        self.saved[steps_done] = copy.deepcopy((self.model.state_dict(), self.optimizer.state_dict()))
        self.saved.pop(steps_done - 2, None)
        self.saved_at = time.monotonic()

    def go_back_to(self, steps_done: int) -> None:
        self.saved = {steps_done: self.saved[steps_done]}
        weights, moments = copy.deepcopy(self.saved[steps_done])
        self.model.load_state_dict(weights)
        self.optimizer.load_state_dict(moments)

    def loss(self, model: nn.Module, rank: int = 0, size: int = 1) -> torch.Tensor:
        """The ranks share out one batch, so the mean of their losses does not depend on how many they are."""
        generator = torch.Generator().manual_seed(self.steps_done)
        inputs = torch.randn(BATCH, 32, dtype=torch.float64, generator=generator)[rank::size].to(self.device)
        errors: torch.Tensor = model(inputs) - inputs[:, :4].sum(1, keepdim=True).sin()
        return errors.square().sum() * size / BATCH

    def step(self, model: nn.Module, rank: int = 0, size: int = 1) -> None:
        self.optimizer.zero_grad()
        torch.autograd.backward(self.loss(model, rank, size))
        # A failed all-reduce raises its fault before this changes a weight.
        self.optimizer.step()
        self.save(self.steps_done + 1)


def train(training: Training, is_victim: bool, is_resuming: bool) -> None:
    # The wrapper holds the process group, so it must be made anew after a recovery, and the old one must be gone.
    model = DistributedDataParallel(training.model)
    while training.steps_done < STEPS:
        if is_victim and training.steps_done == FATAL_STEP:
            next(model.parameters()).register_hook(lambda _: os.kill(os.getpid(), signal.SIGKILL))
        previous_step_ended = training.saved_at
        training.step(model, dist.get_rank(), dist.get_world_size())
        if is_resuming:
            print(f"completed a step {training.saved_at - previous_step_ended:.3f} s after the last before the death")
            is_resuming = False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--victim", type=int, default=0, help="the worker that dies (default: 0)")
    arguments = parser.parse_args()
    try:
        worker = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["RANK"])
        workers = int(os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ["WORLD_SIZE"])
    except (KeyError, ValueError):
        parser.error("start it by mpirun, or set RANK and WORLD_SIZE")
    device = (
        torch.device("cuda", worker % torch.cuda.device_count()) if arguments.device == "cuda" else torch.device("cpu")
    )

    dist.init_process_group("quoit", rank=worker, world_size=workers)
    training = Training(device)
    while training.steps_done < STEPS:
        try:
            train(training, worker == arguments.victim, is_resuming=dist.get_world_size() < workers)
        except quoit.PeerLost as error:
            print(f"worker {worker} lost rank {error.rank} in step {training.steps_done}: {error.cause}")
            quoit.torch.recover()
            # A call that was running at the death may have succeeded on some ranks only, which are then a step ahead.
            steps_done = torch.tensor(training.steps_done)
            dist.all_reduce(steps_done, dist.ReduceOp.MIN)
            training.go_back_to(int(steps_done))
    survivors = dist.get_world_size()
    dist.destroy_process_group()

    unharmed = Training(device)
    while unharmed.steps_done < STEPS:
        unharmed.step(unharmed.model)
    loss, expected = (run.loss(run.model).item() for run in (training, unharmed))
    print(f"worker {worker}, one of {survivors} survivors, ends with loss {loss:.9f}; unharmed, {expected:.9f}")
    if not math.isclose(loss, expected, rel_tol=1e-9):
        raise SystemExit("the losses differ")


if __name__ == "__main__":
    main()
