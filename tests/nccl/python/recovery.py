# SPDX-License-Identifier: Apache-2.0
"""Kills one of three DDP workers in mid-step. The others must go on, in one of the ways that docs/nccl.md gives."""

import argparse
import os
import tempfile
import time

from launcher import launch

# It is not the last, so a survivor's rank changes.
SIZE, VICTIM = 3, 1


def supervise(way: str) -> None:
    os.environ["TORCH_NCCL_BLOCKING_WAIT"] = "1"
    with tempfile.TemporaryDirectory() as folder, launch(SIZE, way, "--store", f"{folder}/store") as workers:
        victim, survivors = workers[VICTIM], workers[:VICTIM] + workers[VICTIM + 1 :]
        victim.await_line("in mid-step", timeout=80)
        # By then the others are waiting for its gradients.
        time.sleep(0.2)
        killed_at = time.monotonic()
        victim.process.kill()
        for worker in survivors:
            # It reads this only once it has had an error of its own.
            worker.tell(str(VICTIM))
        delays = {
            phase: max(worker.await_line(phase, timeout=15) for worker in survivors) - killed_at
            for phase in ("caught the error", "has a new group", "completed a step")
        }
        for worker in survivors:
            worker.await_line("has the weights of an unharmed run", timeout=15)
            assert worker.process.wait(timeout=15) == 0
    for phase, delay in delays.items():
        print(f"{delay * 1000:.0f} ms after the kill, each survivor {phase}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("way", choices=["recovers", "shrinks"])
    parser.add_argument("--store", help="makes this process a worker, which meets the others in that file")
    arguments = parser.parse_args()
    if arguments.store:
        # The launcher need not wait for PyTorch to load.
        from recovery_worker import work

        work(arguments.way == "shrinks", arguments.store, VICTIM)
    else:
        supervise(arguments.way)


if __name__ == "__main__":
    main()
