# SPDX-License-Identifier: Apache-2.0
"""What a small call from Python costs on the backends "nccl" and "quoit", side by side. Run it by torchrun.

Ranks that share a GPU need MPS, and an NCCL that takes NCCL_MULTI_RANK_GPU_ENABLE=1.
"""

import os
import statistics
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

import quoit.torch

CALLS, ROUNDS = 300, 9


def operations(group: dist.ProcessGroup) -> dict[str, Callable[[], object]]:
    rank, size = group.rank(), group.size()
    part, whole = (torch.zeros(count, dtype=torch.bfloat16, device="cuda") for count in (512, 512 * size))
    ring = [
        dist.P2POp(dist.isend, part, (rank + 1) % size, group),
        dist.P2POp(dist.irecv, whole[:512], (rank - 1) % size, group),
    ]
    return {
        "all_reduce": lambda: dist.all_reduce(part, group=group),
        "all_reduce, async and wait": lambda: dist.all_reduce(part, group=group, async_op=True).wait(),
        "all_reduce, async and future": lambda: dist.all_reduce(part, group=group, async_op=True).get_future().wait(),
        "broadcast": lambda: dist.broadcast(part, 0, group),
        "all_gather_into_tensor": lambda: dist.all_gather_into_tensor(whole, part, group),
        "reduce_scatter_tensor": lambda: dist.reduce_scatter_tensor(part, whole, group=group),
        "all_to_all_single": lambda: dist.all_to_all_single(whole, whole.clone(), group=group),
        "batch_isend_irecv": lambda: [work.wait() for work in dist.batch_isend_irecv(ring)],
    }


def microseconds(operation: Callable[[], object]) -> float:
    """For one of many calls made back to back, until the GPU has finished them, on the slowest rank."""
    torch.cuda.synchronize()
    dist.barrier()
    began = time.perf_counter()
    for _ in range(CALLS):
        operation()
    torch.cuda.synchronize()
    slowest = torch.tensor(time.perf_counter() - began)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return slowest.item() / CALLS * 1e6


def main() -> None:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("gloo")
    group = dist.new_group(backend="quoit")
    assert isinstance(group, quoit.torch.ProcessGroup)
    theirs, ours = operations(dist.new_group(backend="nccl")), operations(group)
    comm, values = group.communicator("cuda"), torch.zeros(512, dtype=torch.bfloat16, device="cuda")
    rows = {name: (theirs[name], ours[name]) for name in ours}
    rows["Communicator.all_reduce"] = (theirs["all_reduce"], lambda: comm.all_reduce(values))

    lines = [f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", f"{'µs':30} {'nccl':>7} {'quoit':>7}"]
    for name, pair in rows.items():
        # The first round warms up.
        rounds = [[microseconds(operation) for operation in pair] for _ in range(ROUNDS + 1)][1:]
        lines.append(f"{name:30}" + "".join(f" {statistics.median(times):7.1f}" for times in zip(*rounds, strict=True)))
    if dist.get_rank() == 0:
        print("\n".join(lines))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
