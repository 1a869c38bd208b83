# SPDX-License-Identifier: Apache-2.0
"""Starts PyTorch workers, and kills one. The rest must print quoit's message naming it in a second."""

import sys
import time

from launcher import launch

SIZE, VICTIM = 3, 2


def work() -> None:
    import torch
    import torch.distributed as dist

    from job import join

    values = torch.zeros(1 << 16, device=join(eagerly=False))
    dist.all_reduce(values)
    print("at work", values.sum().item(), flush=True)
    while True:
        dist.all_reduce(values)
        values.sum().item()


def main() -> None:
    with launch(SIZE, "work") as workers:
        for worker in workers:
            worker.await_line("at work", timeout=90)
        time.sleep(0.2)
        killed_at = time.monotonic()
        workers[VICTIM].process.kill()
        survivors = workers[:VICTIM] + workers[VICTIM + 1 :]
        # Only quoit says this, so it is also the proof of who served the calls.
        told = [worker.await_line("quoit: ", f"rank {VICTIM} is gone", timeout=10) for worker in survivors]
    delay = max(told) - killed_at
    print(f"all survivors named rank {VICTIM} after {delay * 1000:.0f} ms")
    assert delay < 1


if __name__ == "__main__":
    if sys.argv[1:] == ["work"]:
        work()
    else:
        main()
