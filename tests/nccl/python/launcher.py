# SPDX-License-Identifier: Apache-2.0
"""Starts the workers of a job and, unlike torchrun, lets the others live when one dies."""

import os
import socket
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from queue import Queue
from subprocess import PIPE, STDOUT, Popen


class Worker:
    """A process that runs this program again. What it prints is passed on, with its rank and the time."""

    def __init__(self, rank: int, size: int, port: int, arguments: list[str]) -> None:
        place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        variables = os.environ | {name: str(value) for name, value in place.items()}
        command = [sys.executable, sys.argv[0], *arguments]
        self.process = Popen(command, env=variables, stdin=PIPE, stdout=PIPE, stderr=STDOUT, text=True)
        self.rank = rank
        self._lines: Queue[tuple[float, str] | None] = Queue()

    def relay(self, start: float) -> None:
        for line in self.process.stdout or []:
            now = time.monotonic()
            print(f"{now - start:7.3f} s, worker {self.rank}: {line}", end="", flush=True)
            self._lines.put((now, line))
        self._lines.put(None)

    def await_line(self, *words: str, timeout: float) -> float:
        """Returns when it printed its next line with all the `words`."""
        deadline = time.monotonic() + timeout
        while printed := self._lines.get(timeout=max(0, deadline - time.monotonic())):
            when, line = printed
            if all(word in line for word in words):
                return when
        raise AssertionError(f"worker {self.rank} ended without printing {words}")

    def tell(self, line: str) -> None:
        print(line, file=self.process.stdin, flush=True)


@contextmanager
def launch(size: int, *arguments: str) -> Iterator[list[Worker]]:
    """Workers that are still there at the end are killed."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    start, workers = time.monotonic(), [Worker(rank, size, port, list(arguments)) for rank in range(size)]
    with ThreadPoolExecutor(size) as pool:
        try:
            for worker in workers:
                pool.submit(worker.relay, start)
            yield workers
        finally:
            for worker in workers:
                worker.process.kill()
                worker.process.wait()
