# SPDX-License-Identifier: Apache-2.0
"""Keeps the results of a failed call out of a model's weights.

The host runs ahead of the GPU, so an optimizer's step could be queued behind an all-reduce that then fails. To recover,
the stream must go on, and it would take that step. So each step first waits for its stream to pass the calls before it.
"""

import os
import weakref

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.hooks import RemovableHandle

from .job import Job

_jobs: weakref.WeakSet[Job] = weakref.WeakSet()
_is_enabled = True
_hook: RemovableHandle | None = None


def synchronize() -> None:
    """Waits for the current stream, and raises the fault if a call of any process group has failed.

    Optimizers of `torch.optim` do this before each step. Call it before changing weights in any other way.
    """
    # A job that was closed has no endpoints, and its fault has been dealt with.
    for job in [job for job in _jobs if job.endpoints]:
        for device in {endpoint.device for endpoint in job.endpoints if endpoint.stream}:
            job.note_caller()
            stream = torch.accelerator.current_stream(device)
            # The driver's own wait would not heed Ctrl-C.
            while not stream.query():
                os.sched_yield()
        job.check()


def guard_optimizers(enabled: bool) -> None:
    """Says whether optimizers call `synchronize` before each step, as they do by default.

    Without it the host can run further ahead of the GPU, and after a fault the weights must come from a checkpoint.
    """
    global _is_enabled
    _is_enabled = enabled


def watch(job: Job) -> None:
    global _hook
    if job.holds_streams and any(endpoint.stream for endpoint in job.endpoints):
        _jobs.add(job)
        _hook = _hook or register_optimizer_step_pre_hook(torch._disable_dynamo(_before_step))


def _before_step(*_: object) -> None:
    if _is_enabled and not torch.cuda.is_current_stream_capturing():
        synchronize()
