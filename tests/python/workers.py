# SPDX-License-Identifier: Apache-2.0
"""Runs a function in a process for each rank."""

import faulthandler
import multiprocessing
import os
import signal
import socket
import time
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist

import quoit
import quoit.torch

LIMIT = 120

# Forking from one process that has imported these spares each worker several seconds.
context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(
    ["torch._dynamo", "torch.distributed.fsdp", "torch.distributed.pipelining", "torch.distributed.tensor.parallel"]
)


@dataclass
class Worker:
    rank: int
    size: int
    device: torch.device
    id: bytes
    port: int
    folder: Path

    def join(self, **settings):
        return quoit.Communicator.join(self.id, self.rank, self.size, self.device, **settings)

    def init(self, backend="quoit", **options):
        address = f"tcp://127.0.0.1:{self.port}"
        dist.init_process_group(backend, address, rank=self.rank, world_size=self.size, **options)

    def full(self, value, count=4, dtype=torch.float32):
        return torch.full([count], value, dtype=dtype, device=self.device)

    def mark(self, name):
        (self.folder / name).touch()

    def wait_for(self, *names):
        while not all((self.folder / name).exists() for name in names):
            time.sleep(0.005)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _main(function, worker, arguments):
    faulthandler.dump_traceback_later(LIMIT - 10)
    function(worker, *arguments)


class Workers:
    def __init__(self, device, folder):
        self.device = torch.device("cuda:0" if device == "cuda" else "cpu")
        self.folder = folder
        self.processes = []

    def run(self, function, size, *arguments, victims=(), spares=0):
        """All must end well, but for the victims, who must be killed. Spares have the ranks from `size` on."""
        shared = (size, self.device, quoit.unique_id(), free_port(), self.folder)
        self.processes = [
            context.Process(target=_main, args=(function, Worker(rank, *shared), arguments))
            for rank in range(size + spares)
        ]
        for process in self.processes:
            process.start()
        expected = [-signal.SIGKILL if rank in victims else 0 for rank in range(size + spares)]
        deadline = time.monotonic() + LIMIT
        while time.monotonic() < deadline and None in self._codes():
            # After a failure the others get a moment to tell their side.
            if any(code not in (None, wanted) for code, wanted in zip(self._codes(), expected, strict=True)):
                deadline = min(deadline, time.monotonic() + 3)
            time.sleep(0.01)
        assert self._codes() == expected

    def _codes(self):
        return [process.exitcode for process in self.processes]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.join()
