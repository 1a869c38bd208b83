# SPDX-License-Identifier: Apache-2.0
"""Makes process groups when `torch.distributed` asks for them."""

import functools
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

import quoit

from . import meeting
from .job import Job, Settings
from .process_group import ProcessGroup

NAME = "quoit"


@functools.cache
def register() -> None:
    """Registers the backend. Importing `quoit.torch` does that."""
    dist.Backend.register_backend(NAME, _create, extended_api=True, devices=["cpu", "cuda"])
    if torch.__version__ < "2.14":
        dist.batch_isend_irecv = distributed_c10d.batch_isend_irecv = _coalescing(dist.batch_isend_irecv)


def _create(request: Any, options: Job | Settings | None) -> ProcessGroup:
    """`options` are what the program gave as `pg_options`, or the job that a recovery has made."""
    members, name = request.global_ranks_in_group, request.group_id
    if isinstance(options, Job):
        return first_group(request.store, options, name)
    if options is not None and not isinstance(options, dict):
        raise quoit.InvalidArgument(f"pg_options is a {type(options).__name__}, and must be a dict of quoit's settings")

    world = dist.group.WORLD
    # A subgroup joins the default group's job, unless that is of another backend.
    if members and isinstance(world, ProcessGroup):
        settings = {**world.job.settings, **timeout_setting(request.timeout), **(options or {})}
        return ProcessGroup(request.store, world.job, name, members, settings)
    settings = {**timeout_setting(request.timeout), **(options or {})}
    rank, size = request.group_rank, request.group_size
    control = meeting.start(request.store, rank, size, request.timeout, settings, meeting.Cancellation())
    return first_group(request.store, Job(control, settings, members), name)


def first_group(store: dist.Store, job: Job, name: str) -> ProcessGroup:
    group = ProcessGroup(store, job, name, range(job.control.size), job.settings)
    group.owns_job = True
    return group


def timeout_setting(timeout: timedelta) -> Settings:
    """PyTorch gives its default as if the program had asked for it, so quoit's variable comes first."""
    return {} if os.environ.get("QUOIT_TIMEOUT", "").strip() else {"timeout": timeout}


def _coalescing(plain: Callable[[list[dist.P2POp]], list[dist.Work]]) -> Any:
    """Before 2.14, PyTorch gives a Python backend the calls of a batch one by one, and they could then deadlock."""

    @functools.wraps(plain)
    def batch_isend_irecv(p2p_op_list: list[dist.P2POp]) -> list[dist.Work]:
        group = getattr(next(iter(p2p_op_list), None), "group", None)
        if not isinstance(group, ProcessGroup):
            return plain(p2p_op_list)
        device = p2p_op_list[0].tensor.device
        group._start_coalescing(device)
        try:
            plain(p2p_op_list)
            return [group._end_coalescing(device)]
        finally:
            group._stop_coalescing()

    return batch_isend_irecv
