# SPDX-License-Identifier: Apache-2.0
"""The calls that one operation of `torch.distributed` comes to, from their making to their end."""

import weakref
from contextlib import nullcontext
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import quoit

from .job import Endpoint, Job


class Work(dist.Work):
    """Calls that are queued together.

    On a GPU they run on the current stream or, if they are asynchronous, on the group's own. As with NCCL, `wait` then
    makes the current stream wait, and not the host.
    """

    def __init__(self, job: Job, endpoint: Endpoint, is_async: bool) -> None:
        super().__init__()
        self.endpoint = endpoint
        self._job = job
        self._group = quoit.Group()
        self.calls = self._group.on(endpoint.comm)
        self._own_stream = endpoint.stream if is_async else None
        #: What each of the calls is to be given.
        self.stream: int | None = self._own_stream.cuda_stream if self._own_stream else None
        self.outputs: list[Tensor] = []
        #: Whether `wait` is for the host.
        self.blocks = endpoint.stream is None
        self._completion: quoit.Completion | None = None
        #: Pairs of a tensor and the one that the calls write in its place.
        self._copies: list[tuple[Tensor, Tensor]] = []
        #: What the own stream may be using, unknown to the allocator.
        self._in_use: list[Tensor] = []
        self._callers_stream: torch.Stream | None = None
        self._end: torch.Event | None = None

    def input(self, tensor: Tensor) -> Tensor:
        """`tensor` as a call can read it."""
        if tensor.layout is not torch.strided:
            # The call refuses it, and tells the other ranks.
            return tensor
        if type(tensor) is not Tensor and hasattr(tensor, "trigger_wait"):
            # The result of a functional collective, such as a DTensor's `full_tensor()`, wraps a plain tensor.
            tensor = tensor.trigger_wait()
        tensor = tensor.contiguous()
        if tensor.dtype is torch.bool:
            tensor = tensor.view(torch.uint8)
        if self._own_stream:
            self._in_use.append(tensor)
        return tensor

    def output(self, tensor: Tensor) -> Tensor:
        """`tensor` as a call can read and write it."""
        if tensor.layout is not torch.strided or tensor.is_contiguous():
            return self.input(tensor)
        stand_in = tensor.detach().contiguous()
        self.copy_afterwards(tensor, stand_in)
        return self.input(stand_in)

    def copy_afterwards(self, destination: Tensor, source: Tensor) -> None:
        self._copies.append((destination.detach(), source))
        if self._own_stream:
            self._in_use.append(destination)

    def refuse(self, reason: str) -> quoit.InvalidArgument:
        """Returns the exception, and lets the ranks that wait for the call learn of it."""
        self.endpoint.comm._note_refusal(reason)
        return quoit.InvalidArgument(reason)

    def queue(self) -> None:
        stream = self._own_stream
        if self.endpoint.stream:
            self._job.note_caller()
        if stream:
            self._callers_stream = torch.accelerator.current_stream(stream.device_index)
            # The base class's methods are in C++, where those of `torch.cuda.Stream` are in Python.
            torch.Stream.wait_stream(stream, self._callers_stream)
        try:
            self._completion = self._group.end(wait=False)
        except quoit.Error as error:
            raise self._job.fail(error, self.endpoint.members) from None
        if self._copies and self.endpoint.stream:
            with stream or nullcontext():
                self._copy()
        if stream:
            self._end = torch.Stream.record_event(stream)
            self.endpoint.release(self.endpoint.dropped)
            # Not `__del__`, which would swallow a fault that is raised from outside while it runs.
            self.endpoint.in_use[weakref.ref(self, self.endpoint.dropped.append)] = self._in_use

    def wait(self, timeout: timedelta | None = None) -> bool:
        """A `timeout` makes it wait on the host. If that runs out, the calls go on, and can be waited for again."""
        # C++ callers give zero for none.
        if (self.blocks or timeout or not self._completion) and not self._has_ended(timeout or None):
            late = [self.endpoint.members[rank] for rank in self.endpoint.comm.flight_record().awaited]
            raise TimeoutError(f"the call has not ended after {timeout}, and waits for ranks {late}")
        if self._end:
            stream = torch.accelerator.current_stream(self.endpoint.device.index)
            self._end.wait(stream)
            if stream == self._callers_stream:
                self.endpoint.in_use.pop(weakref.ref(self), None)
                self._in_use = []
        return True

    def block_current_stream(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        return self._has_ended(timedelta())

    def result(self) -> list[Tensor]:
        return self.outputs

    def get_future(self) -> torch.futures.Future[Any]:
        """On the CPU this waits for the calls, since an exception that is set on a future never reaches C++ callers."""
        if self.blocks or not self._completion:
            self.wait()
        stream = self._own_stream
        future: torch.futures.Future[Any] = torch.futures.Future(
            devices=[self.endpoint.device] if self.endpoint.stream else None
        )
        # The future makes its users wait for the stream on which it is given its result.
        with stream or nullcontext():
            future.set_result(self.outputs)
        return future

    def _has_ended(self, timeout: timedelta | None) -> bool:
        if not self._completion:
            raise quoit.InvalidArgument("a batch of calls was waited for before its end")
        try:
            has_ended = self._completion.wait(None if timeout is None else timeout.total_seconds())
        except quoit.Error as error:
            raise self._job.fail(error, self.endpoint.members) from None
        if has_ended:
            self._copy()
        return has_ended

    def _copy(self) -> None:
        for destination, source in self._copies:
            destination.copy_(source.view(destination.shape))
        self._copies = []
