# SPDX-License-Identifier: Apache-2.0
"""The communicators behind a default process group and its subgroups, which fail together.

After a fault in one group, ranks may be waiting in any other for a rank that has stopped to recover. So the first fault
revokes all of a rank's communicators, and spreads in that way to every rank.
"""

import copy
import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import torch

import quoit
from quoit._native import _raise_in_thread

Settings: TypeAlias = Mapping[str, object]


@dataclass(frozen=True, eq=False)
class Endpoint:
    """A process group's communicator on one device."""

    comm: quoit.Communicator
    #: The job's rank of each of its ranks.
    members: Sequence[int]
    device: torch.device
    #: Where asynchronous calls run, on a GPU.
    stream: torch.cuda.Stream | None
    #: The tensors that each asynchronous operation may be using there, unknown to PyTorch's allocator.
    in_use: dict[weakref.ref[Any], list[torch.Tensor]] = field(default_factory=dict)
    #: The keys of those operations that were dropped with no wait.
    dropped: list[weakref.ref[Any]] = field(default_factory=list)

    def release(self, keys: list[weakref.ref[Any]]) -> None:
        """Leaves it to the allocator to wait for the stream, and empties `keys`."""
        while keys:
            for tensor in self.in_use.pop(keys.pop(), ()):
                tensor.record_stream(self.stream)  # type: ignore[arg-type]


class Job:
    """A rank's part in the process groups of one set of ranks."""

    def __init__(self, control: quoit.Communicator, settings: Settings, global_ranks: Sequence[int] = ()) -> None:
        #: It has all ranks, on the CPU. It carries the ids of the other communicators, and none of the program's calls.
        self.control = control
        self.control_lock = threading.Lock()
        self.settings = settings
        self.endpoints: list[Endpoint] = []
        #: The first one. Only copies are raised, since a traceback would keep the failed step's model wrapper alive.
        self.fault: quoit.Fault | None = None
        self._global_ranks = global_ranks or range(control.size)
        self._fault_lock = threading.Lock()
        #: The threads that could consume a failed result on a GPU, by their ids, and the latest of them to make a call.
        self._callers: dict[int, threading.Thread] = {}
        self._latest_caller: int | None = None
        self.holds_streams = settings.get("on_fault") != "continue"

    def add(self, comm: quoit.Communicator, members: Sequence[int], device: torch.device) -> Endpoint:
        # A high priority keeps it apart from the streams that programs take from PyTorch's pool.
        stream = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None
        endpoint = Endpoint(comm, members, device, stream)
        comm._set_owner(id(self), partial(self.fail, members=members))
        self.endpoints.append(endpoint)
        return endpoint

    def remove(self, endpoint: Endpoint) -> None:
        self.endpoints = [other for other in self.endpoints if other is not endpoint]
        endpoint.comm.close()
        endpoint.release(list(endpoint.in_use))

    def note_caller(self) -> None:
        """Notes that this thread has made a call on a GPU, unless it is one of those on which autograd runs."""
        if self.holds_streams and not _is_in_backward():
            self._latest_caller = threading.get_ident()
            self._callers[self._latest_caller] = threading.current_thread()

    def fail(self, error: quoit.Error, members: Sequence[int]) -> quoit.Error:
        """Takes an error of a communicator of `members`, and returns what to raise for it."""
        if not isinstance(error, quoit.Fault):
            return error
        with self._fault_lock:
            is_first, self.fault = self.fault is None, self.fault or self._explain(error, members)
            # An exception in a backward pass comes out in the thread that began it.
            informed = self._latest_caller if _is_in_backward() else threading.get_ident()
            for id, thread in list(self._callers.items()):
                if id == informed:
                    # It is about to get the fault from its own call, and must not get it again in its handler.
                    _raise_in_thread(id, None)
                elif is_first and thread.is_alive():
                    # It may be waiting for a held stream, and must not see what that gives once it goes on.
                    _raise_in_thread(id, copy.copy(self.fault)._as_class())
        self._revoke()
        return copy.copy(self.fault)

    def give_up(self) -> None:
        """Ends all calls, for a caller who needs no telling that they have failed."""
        with self._fault_lock:
            rank = self._global_ranks[self.control.rank]
            self.fault = self.fault or quoit.Aborted(f"rank {rank} was aborted", rank)
        self._revoke()

    def check(self) -> None:
        """Raises the job's fault, if any call has failed."""
        if self.fault:
            raise self.fail(self.fault, ())
        for endpoint in self.endpoints:
            try:
                endpoint.comm.check()
            except quoit.Error as error:
                raise self.fail(error, endpoint.members) from None

    def close(self) -> None:
        for endpoint in self.endpoints:
            self.remove(endpoint)
        self.control.close()

    def _revoke(self) -> None:
        quoit.Communicator._revoke_together([self.control, *(endpoint.comm for endpoint in self.endpoints)])

    def _explain(self, error: quoit.Fault, members: Sequence[int]) -> quoit.Fault:
        """Gives the cause of a fault that has come by way of another group, and the ranks as the program knows them."""
        lost = self.control._first_lost_rank()
        if lost and isinstance(error, quoit.Revoked | quoit.Aborted):
            rank, cause = self._global_ranks[lost[0]], lost[1]
            return quoit.PeerLost(f"rank {rank} is gone: {cause}", rank, error.call, cause)
        names, message = [self._global_ranks[member] for member in members], str(error)
        if names != list(range(len(names))):
            message += f" (in a group whose ranks, counted from 0, have the global ranks {names})"
        named = None if error.rank is None else names[error.rank]
        return type(error)(message, named, error.call, error.cause, [names[rank] for rank in error.ranks])


def _is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1
