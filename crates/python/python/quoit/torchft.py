# SPDX-License-Identifier: Apache-2.0
"""A process group for torchft, which forms it anew whenever the replicas change."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.futures import Future
from torchft.process_group import ProcessGroupWrapper

import quoit

from .torch import backend, meeting
from .torch.job import Job

__all__ = ["ProcessGroupQuoit"]


class ProcessGroupQuoit(ProcessGroupWrapper):
    """Serves a torchft `Manager` as its `pg`, for tensors on the CPU or on a GPU.

    A failed call holds no stream, and a failed all-reduce raises nothing, since the manager asks `errored` before it
    commits a step. A fault here leaves all other process groups alone.

    Args:
        timeout: For a call, and for forming the group.
        settings: quoit's, as for a `Communicator`.
    """

    def __init__(self, timeout: timedelta = timedelta(seconds=60), **settings: object) -> None:
        super().__init__(timeout)
        self._settings = settings
        self._start_up = meeting.Cancellation()
        self._job: Job | None = None

    def _create_pg(self, store: dist.Store, rank: int, world_size: int) -> dist.ProcessGroup:
        settings = {"timeout": self._timeout, **self._settings, "on_fault": "continue"}
        self._job = Job(meeting.start(store, rank, world_size, self._timeout, settings, self._start_up), settings)
        return backend.first_group(store, self._job, "torchft")

    def allreduce(self, tensors: list[Tensor], opts: object) -> dist.Work:  # type: ignore[override]
        """Leaves a fault to `errored`, since torchft's hook for DDP outlives none that is raised here or by `wait`."""
        try:
            return _QuietWork(super().allreduce(tensors, opts), tensors)
        except quoit.Error:
            if not self.errored():
                raise
            return _QuietWork(None, tensors)

    def abort(self, errored: bool = True) -> None:
        """Ends the calls, and a `configure` that is under way. Any thread may call it."""
        start_up, self._start_up = self._start_up, meeting.Cancellation()
        if self._job:
            self._job.give_up()
        start_up.cancel()
        super().abort(errored)

    def shutdown(self) -> None:
        if self._pg:
            self._pg.shutdown()
        super().shutdown()

    def errored(self) -> Exception | None:
        try:
            if self._job:
                self._job.check()
        except quoit.Error as error:
            return error
        return None

    def getBackendName(self) -> str:
        return "torchft-quoit"


class _QuietWork(dist.Work):
    """Its `wait` returns false for a fault, and its future gives the tensors all the same."""

    def __init__(self, work: dist.Work | None, tensors: list[Tensor]) -> None:
        super().__init__()
        self._work, self._tensors = work, tensors

    def wait(self, timeout: timedelta = timedelta()) -> bool:
        with suppress(quoit.Fault):
            return self._work is not None and self._work.wait(timeout)
        return False

    def block_current_stream(self) -> None:
        self.wait()

    def get_future(self) -> Future[Any]:
        with suppress(quoit.Fault):
            if self._work:
                return self._work.get_future()
        # Callbacks may then return tensors of the same GPU.
        future: Future[Any] = Future(devices=[tensor.device for tensor in self._tensors[:1] if tensor.is_cuda])
        future.set_result(self._tensors)
        return future
