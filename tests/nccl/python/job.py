# SPDX-License-Identifier: Apache-2.0
"""A rank of a PyTorch job that a launcher's variables describe."""

import os

import torch
import torch.distributed as dist


def choose_device() -> torch.device:
    """Ranks take the GPUs in turn."""
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    # Otherwise a device mesh would choose again, and take a GPU for each rank for granted.
    torch.cuda.init()
    return device


def join(eagerly: bool) -> torch.device:
    """If `eagerly`, PyTorch makes its communicator now, and splits it for subgroups."""
    device = choose_device()
    dist.init_process_group("nccl", device_id=device if eagerly else None)
    return device


def say(line: str) -> None:
    if os.environ["RANK"] == "0":
        print(line, flush=True)
