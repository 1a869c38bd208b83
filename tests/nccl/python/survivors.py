# SPDX-License-Identifier: Apache-2.0
"""Under torchrun, the last rank stays away from a call. The others shrink their group without it, and later abort."""

import time

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from job import join, say
from proof import Proof


def let_the_watchdog_look() -> None:
    """PyTorch's watchdog would blame a fault on any work that it has not yet seen end."""
    time.sleep(0.5)


def main() -> None:
    proof, device = Proof(), join(eagerly=True)
    rank, last, store = dist.get_rank(), dist.get_world_size() - 1, c10d._get_default_store()
    values, stuck = torch.ones(5, device=device), torch.ones(5, device=device)
    dist.all_reduce(values)
    assert values.tolist() == [last + 1] * 5
    let_the_watchdog_look()
    if rank == 0:
        dist.all_reduce(stuck, async_op=True)
    if rank != last:
        group = dist.shrink_group([last], shrink_flags=c10d.SHRINK_ABORT)
        dist.all_reduce(values, group=group)
        assert values.tolist() == [(last + 1) * last] * 5
        say("ok shrink")
        let_the_watchdog_look()
    if rank == 0:
        dist.all_reduce(stuck, async_op=True)
    else:
        store.wait(["aborted"])
    c10d._abort_process_group()
    torch.cuda.synchronize()
    store.set("aborted", "")
    say("ok abort")
    assert proof.collectives() == (1 if rank == last else 2)


if __name__ == "__main__":
    main()
