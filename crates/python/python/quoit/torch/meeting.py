# SPDX-License-Identifier: Apache-2.0
"""How ranks come to have a communicator's id: through PyTorch's store at first, and through quoit itself afterwards."""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TypeVar

import torch
from torch.distributed import Store

import quoit

from .job import Endpoint, Job, Settings

T = TypeVar("T")

ID_BYTES = 128
POLL_SECONDS = 0.05


class Cancellation:
    """Ends a start-up from another thread."""

    def __init__(self) -> None:
        self.handle = quoit.AbortHandle()
        self.is_cancelled = False

    def cancel(self) -> None:
        self.is_cancelled = True
        self.handle.abort()


def poll(ask: Callable[[], T | None], timeout: timedelta, awaited: str) -> T:
    """Waits for `ask` to give something. A store's own waits heed neither Ctrl-C nor an abort."""
    began = time.monotonic()
    while (answer := ask()) is None:
        waited = time.monotonic() - began
        if waited > timeout.total_seconds():
            raise quoit.SetUpFault(f"timed out after {timeout} while waiting for {awaited}")
        # A tenth of the wait so far keeps it prompt, and spares a store that thousands of ranks ask.
        time.sleep(min(max(waited / 10, 0.001), 0.2))
    return answer


def start(
    store: Store, rank: int, size: int, timeout: timedelta, settings: Settings, cancellation: Cancellation
) -> quoit.Communicator:
    """Makes a job's first communicator."""
    # torchrun's store outlives its workers, and with it the id of any that were killed as they started.
    key = f"quoit/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/id"

    def read() -> bytes | None:
        if cancellation.is_cancelled:
            raise quoit.Aborted(f"rank {rank} was aborted while waiting for rank 0", rank, ranks=[0])
        return store.get(key) if store.check([key]) else None

    if rank == 0:
        store.set(key, quoit.unique_id(**settings))  # type: ignore[arg-type]
    try:
        id = poll(read, timeout, "rank 0")
        return quoit.Communicator.join(id, rank, size, "cpu", abort_handle=cancellation.handle, **settings)
    finally:
        # The program may start again on the same store. No rank can before rank 0 has come to `connect`.
        if rank == 0:
            store.delete_key(key)


def connect(job: Job, name: str, members: Sequence[int], device: torch.device, settings: Settings) -> Endpoint:
    """Makes the communicator of the group called `name` on `device`. All `members` must call it, and no others."""
    try:
        with job.control_lock:
            id = _share_id(job.control, f"{name} on {device.type}", members, settings)
    except quoit.Error as error:
        raise job.fail(error, range(job.control.size)) from None

    # A start-up would wait until its deadline for a rank that died just before it.
    handle, has_ended = quoit.AbortHandle(), threading.Event()

    def abort_on_a_fault() -> None:
        while not has_ended.wait(POLL_SECONDS):
            if job.fault or job.control._first_lost_rank():
                handle.abort()

    threading.Thread(target=abort_on_a_fault, name="quoit-connect", daemon=True).start()
    try:
        rank = members.index(job.control.rank)
        comm = quoit.Communicator.join(id, rank, len(members), device, abort_handle=handle, **settings)
    except quoit.Error as error:
        raise job.fail(error, members) from None
    finally:
        has_ended.set()
    return job.add(comm, members, device)


def _share_id(control: quoit.Communicator, purpose: str, members: Sequence[int], settings: Settings) -> bytes:
    """The members report up a binary tree what they have come for, and the id comes back down.

    These are ordinary sends and receives, so a rank that is dead, late or busy with another group is named.
    """
    index = members.index(control.rank)
    parent, children = members[(index - 1) // 2], members[2 * index + 1 : 2 * index + 3]
    label = hashlib.sha256(f"{purpose} of {list(members)}".encode()).digest()
    for child in children:
        if receive(control, len(label), child) != label:
            cause = f"rank {control.rank} came to make process group {purpose}, and rank {child} to make another"
            raise quoit.Mismatch(cause)
    if index == 0:
        id = quoit.unique_id(**settings)
    else:
        control.send(as_tensor(bytearray(label)), parent)
        id = receive(control, ID_BYTES, parent)
    for child in children:
        control.send(as_tensor(bytearray(id)), child)
    return id


def receive(control: quoit.Communicator, length: int, peer: int) -> bytes:
    message = bytearray(length)
    control.recv(as_tensor(message), peer)
    return bytes(message)


def as_tensor(message: bytearray) -> torch.Tensor:
    return torch.frombuffer(message, dtype=torch.uint8)
