# SPDX-License-Identifier: Apache-2.0
"""Under torchrun on two ranks, does what programs do that NCCL lets through. It runs on NVIDIA's library too."""

import argparse
import os
import re
import signal
import time

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import distributed_c10d as c10d
from torch.profiler import ProfilerActivity, profile

from job import join, say
from proof import Proof


class Habits:
    def __init__(self, is_quoit: bool, seconds: float) -> None:
        # With an eager start, sends and receives share the communicator of the collectives.
        self.device = join(eagerly=True)
        self.is_quoit, self.seconds, self.store = is_quoit, seconds, c10d._get_default_store()
        self.rank = dist.get_rank()
        self.peer = 1 - self.rank
        # NCCL connects a pair at its first send, which waits for the peer.
        exchange = [dist.P2POp(dist.isend, self.of(0), self.peer), dist.P2POp(dist.irecv, self.of(0), self.peer)]
        for work in dist.batch_isend_irecv(exchange):
            work.wait()
        self.sum()

    def of(self, tag: int, count: int = 8) -> Tensor:
        return torch.arange(count, device=self.device, dtype=torch.float32) % 251 + 1000 * tag

    def send(self, tag: int) -> None:
        dist.send(self.of(tag), self.peer)

    def receive(self, tag: int) -> None:
        values = self.of(-1)
        dist.recv(values, self.peer)
        assert torch.equal(values, self.of(tag))

    def sum(self) -> None:
        values = self.of(self.rank)
        dist.all_reduce(values)
        assert torch.equal(values, self.of(0) + self.of(1))

    def both_send_first(self) -> None:
        self.send(self.rank)
        self.receive(self.peer)

    def send_before_an_all_reduce(self) -> None:
        if self.rank == 0:
            self.send(2)
        self.sum()
        if self.rank == 1:
            self.receive(2)

    def send_and_synchronize(self) -> None:
        if self.rank == 0:
            self.send(3)
            torch.cuda.synchronize()
            self.store.set("sent", "")
        else:
            self.store.wait(["sent"])
            self.receive(3)

    def sglang_pipeline(self) -> None:
        """Two stages with two micro-batches in flight. Each stage's fourth step is a send."""
        send, receive = self.send, self.receive
        first_stage = (send, 10), (receive, 20), (send, 11), (send, 30), (receive, 21)
        last_stage = (receive, 10), (send, 20), (receive, 11), (send, 21), (receive, 30)
        for step, tag in last_stage if self.rank else first_stage:
            step(tag)

    def bytes_against_other_types(self) -> None:
        def own(values: Tensor) -> Tensor:
            return values.view(torch.uint8) if self.rank == 0 else values

        for dtype in torch.float32, torch.bfloat16, torch.int64:
            expected = self.of(0).to(dtype)
            sent, shared = (expected.clone() if self.rank == 0 else torch.zeros_like(expected) for _ in range(2))
            whole = expected.new_zeros(2 * len(expected))
            if self.rank == 0:
                dist.send(own(sent), 1)
            else:
                dist.recv(sent, 0)
            dist.broadcast(own(shared), 0)
            dist.all_gather_into_tensor(own(whole), own(shared))
            assert torch.equal(sent, expected) and torch.equal(whole, expected.repeat(2))

    def all_to_all_in_place(self) -> None:
        for count in 1, 5000, 3_000_001:
            values = torch.cat([self.of(2 * self.rank + to, count) for to in range(2)])
            dist.all_to_all_single(values, values)
            expected = torch.cat([self.of(2 * source + self.rank, count) for source in range(2)])
            # NCCL makes the call, and promises nothing of its result.
            assert torch.equal(values, expected) or not self.is_quoit

    def kernel_names(self) -> None:
        small, large = self.of(0), self.of(0, 4 << 20)
        message = (dist.recv if self.rank else dist.send, small, self.peer)
        for call, *arguments in (dist.all_reduce, small), (dist.all_reduce, large), message:
            torch.cuda.synchronize()
            with profile(activities=[ProfilerActivity.CUDA]) as profiler:
                call(*arguments)
                torch.cuda.synchronize()
            names = {event.name for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CUDA}
            assert any(re.match("nccl.*Kernel", name) for name in names), names
            assert not any(name.startswith("quoit") for name in names), names

    def stopped_rank(self) -> None:
        if self.rank == 1:
            self.store.set("process", str(os.getpid()))
            self.store.wait(["continued"])
            dist.all_reduce(self.of(0))
        else:
            process = int(self.store.get("process"))
            os.kill(process, signal.SIGSTOP)
            try:
                work = dist.all_reduce(self.of(0), async_op=True)
                time.sleep(self.seconds)
                assert not work.is_completed()
            finally:
                os.kill(process, signal.SIGCONT)
            self.store.set("continued", "")
        self.sum()

    def late_survivor(self) -> None:
        """As torchft does, which aborts on a timer of its own and goes on in the same process."""
        if self.rank == 1:
            self.store.wait(["summed"])
            # It says no goodbye, and yet torchrun lets the other rank live.
            os._exit(0)
        # PyTorch's watchdog would blame the fault on any work that it has not yet seen end.
        time.sleep(0.5)
        self.store.set("summed", "")
        dist.all_reduce(self.of(0), async_op=True)
        time.sleep(self.seconds)
        c10d._abort_process_group()
        torch.cuda.synchronize()
        assert self.of(0).sum().item() == 28


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", choices=["habits", "stopped", "late"])
    parser.add_argument("library", choices=["quoit", "nvidia"])
    parser.add_argument("seconds", type=float, help="how long a rank is stopped, or a survivor waits")
    arguments = parser.parse_args()
    if arguments.cases == "late":
        os.environ.update(TORCH_NCCL_ASYNC_ERROR_HANDLING="0", TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC="1")
        # After a dump, a thread of PyTorch's sleeps for eight minutes, and the group's destructor waits for it.
        os.environ["TORCH_NCCL_DUMP_ON_TIMEOUT"] = "0"
    proof = Proof() if arguments.library == "quoit" else None
    habits = Habits(proof is not None, arguments.seconds)
    cases = {
        "habits": [
            habits.both_send_first,
            habits.send_before_an_all_reduce,
            habits.send_and_synchronize,
            habits.sglang_pipeline,
            habits.bytes_against_other_types,
            habits.all_to_all_in_place,
            habits.kernel_names,
        ],
        "stopped": [habits.stopped_rank],
        "late": [habits.late_survivor],
    }
    for case in cases[arguments.cases]:
        case()
        say(f"ok {case.__name__}")
    if arguments.cases != "late":
        dist.destroy_process_group()
    assert proof is None or proof.collectives() > 0


if __name__ == "__main__":
    main()
