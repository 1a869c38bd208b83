# SPDX-License-Identifier: Apache-2.0
"""The operations of `torch.distributed`, as quoit's calls."""

# PyTorch passes these methods their arguments by position, and its stubs give them other names and overloads.
# mypy: disable-error-code="override, assignment"

import math
import warnings
from collections.abc import Sequence
from datetime import timedelta
from types import SimpleNamespace
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch import Tensor

import quoit

from . import guard, meeting
from .job import Endpoint, Job, Settings
from .work import Work

CPU = torch.device("cpu")
Op = Literal["sum", "prod", "min", "max", "avg"]
OPS: dict[object, Op] = {
    dist.ReduceOp.SUM: "sum",
    dist.ReduceOp.PRODUCT: "prod",
    dist.ReduceOp.MIN: "min",
    dist.ReduceOp.MAX: "max",
    dist.ReduceOp.AVG: "avg",
}
#: Booleans go as bytes, whose sum could wrap around to false.
BOOLEAN_OPS: dict[object, Op] = {
    dist.ReduceOp.SUM: "max",
    dist.ReduceOp.MAX: "max",
    dist.ReduceOp.BOR: "max",
    dist.ReduceOp.PRODUCT: "min",
    dist.ReduceOp.MIN: "min",
    dist.ReduceOp.BAND: "min",
}


class ProcessGroup(dist.ProcessGroup):
    """A process group on quoit, as `init_process_group("quoit")` and `new_group` make it.

    It has a communicator on the CPU from the start. That on a GPU is made by the first call there, as programs often
    choose their GPU only after making the group.
    """

    def __init__(self, store: dist.Store, job: Job, name: str, members: Sequence[int], settings: Settings) -> None:
        super().__init__(members.index(job.control.rank), len(members))  # type: ignore[call-arg]
        self._store = store
        self.job = job
        #: Whether the job ends with this group.
        self.owns_job = False
        self._name, self._members, self._settings = name, members, settings
        self._endpoints: dict[torch.device, Endpoint] = {}
        #: Those of this rank and one peer, which serve sends that come before any call of the whole group.
        self._pairs: dict[tuple[torch.device, int], Endpoint] = {}
        self._is_coalescing = False
        self._coalesced: Work | None = None
        self._endpoint(CPU)

    def communicator(self, device: torch.device | str = "cpu") -> quoit.Communicator:
        """The communicator on `device`, as for its flight record. If there is none yet, all ranks must call this."""
        return self._endpoint(torch.empty(0, device=device).device).comm

    def _endpoint(self, device: torch.device) -> Endpoint:
        endpoint = self._endpoints.get(device)
        if endpoint is None:
            endpoint = self._endpoints[device] = self._connect(self._members, device)
        return endpoint

    def _connect(self, members: Sequence[int], device: torch.device) -> Endpoint:
        if device.type not in ("cpu", "cuda"):
            raise quoit.InvalidArgument(f"a tensor is on {device}, and quoit takes only those on the CPU or on CUDA")
        for other in [*self._endpoints, *(other for other, _ in self._pairs)]:
            if other.type == device.type and other != device:
                raise quoit.InvalidArgument(f"a tensor is on {device}, and the process group on {other}")
        endpoint = meeting.connect(self.job, self._name, members, device, self._settings)
        guard.watch(self.job)
        return endpoint

    def _begin(self, device: torch.device, options: Any = None) -> Work:
        if not self._is_coalescing:
            return Work(self.job, self._endpoint(device), getattr(options, "asyncOp", True))
        self._coalesced = self._coalesced or Work(self.job, self._endpoint(device), is_async=True)
        return self._coalesced

    def _begin_message(self, device: torch.device, peer: int) -> tuple[Work, int]:
        """Also returns the peer's rank in the communicator that carries the message."""
        rank, is_batch = self.rank(), self._is_coalescing
        has_pair = (device, peer) in self._pairs
        could_pair = device not in self._endpoints and self.size() > 2 and peer != rank and 0 <= peer < self.size()
        if is_batch or not (has_pair or could_pair):
            return self._begin(device), peer
        if not has_pair:
            self._pairs[device, peer] = self._connect([self._members[end] for end in sorted([rank, peer])], device)
        return Work(self.job, self._pairs[device, peer], is_async=True), int(peer > rank)

    def _end(self, work: Work, outputs: Sequence[Tensor]) -> Work:
        work.outputs += outputs
        if not self._is_coalescing:
            work.queue()
        return work

    def _start_coalescing(self, device: torch.device) -> None:
        self._is_coalescing, self._coalesced = True, None

    def _stop_coalescing(self) -> Work | None:
        work, self._is_coalescing, self._coalesced = self._coalesced, False, None
        return work

    def _end_coalescing(self, device: torch.device) -> Work:
        return self._end(self._stop_coalescing() or Work(self.job, self._endpoints[CPU], is_async=True), [])

    def allreduce(self, tensors: Tensor | Sequence[Tensor], opts: Any = None) -> Work:
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        work = self._begin(tensors[0].device, opts)
        for tensor in tensors:
            output = work.output(tensor)
            op, [input] = _reduction(work, opts, tensor.dtype, [output])
            work.calls.all_reduce(input, output, op=op, stream=work.stream)
        return self._end(work, tensors)

    def reduce(self, tensors: Sequence[Tensor], opts: Any) -> Work:
        work = self._begin(tensors[0].device, opts)
        for tensor in tensors:
            output = work.output(tensor)
            op, [input] = _reduction(work, opts, tensor.dtype, [output])
            work.calls.reduce(input, output, root=opts.rootRank, op=op, stream=work.stream)
        return self._end(work, tensors)

    def broadcast(self, tensors: Sequence[Tensor], opts: Any) -> Work:
        work = self._begin(tensors[0].device, opts)
        for tensor in tensors:
            work.calls.broadcast(work.output(tensor), root=opts.rootRank, stream=work.stream)
        return self._end(work, tensors)

    def allgather(self, output_lists: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor], opts: Any = None) -> Work:
        work = self._begin(inputs[0].device, opts)
        for outputs, input in zip(output_lists, inputs, strict=True):
            work.calls.all_gather_v(work.input(input), [work.output(part) for part in outputs], stream=work.stream)
        return self._end(work, [part for outputs in output_lists for part in outputs])

    def allgather_coalesced(
        self, output_lists: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor], opts: Any = None
    ) -> Work:
        return self.allgather(list(zip(*output_lists, strict=True)), inputs, opts)

    def allgather_into_tensor_coalesced(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Any = None
    ) -> Work:
        work = self._begin(inputs[0].device, opts)
        for output, input in zip(outputs, inputs, strict=True):
            work.calls.all_gather(work.input(input), work.output(output), stream=work.stream)
        return self._end(work, outputs)

    def _allgather_base(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.allgather_into_tensor_coalesced([output], [input], opts)

    def reduce_scatter(
        self, outputs: Sequence[Tensor], input_lists: Sequence[Sequence[Tensor]], opts: Any = None
    ) -> Work:
        work = self._begin(outputs[0].device, opts)
        for output, inputs in zip(outputs, input_lists, strict=True):
            op, parts = _reduction(work, opts, output.dtype, [work.input(part) for part in inputs])
            work.calls.reduce_scatter_v(parts, work.output(output), op=op, stream=work.stream)
        return self._end(work, outputs)

    def reduce_scatter_tensor_coalesced(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Any = None
    ) -> Work:
        work = self._begin(outputs[0].device, opts)
        for output, input in zip(outputs, inputs, strict=True):
            op, [whole] = _reduction(work, opts, output.dtype, [work.input(input)])
            work.calls.reduce_scatter(whole, work.output(output), op=op, stream=work.stream)
        return self._end(work, outputs)

    def _reduce_scatter_base(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_tensor_coalesced([output], [input], opts)

    def gather(self, output_lists: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor], opts: Any) -> Work:
        [input], outputs = inputs, output_lists[0] if output_lists else []
        work, whole = self._begin(input.device, opts), None
        if outputs:
            _check_parts(work, outputs, input)
            whole = input.new_empty(len(outputs), input.numel())
            for output, part in zip(outputs, whole, strict=True):
                work.copy_afterwards(output, part)
            whole = work.input(whole)
        work.calls.gather(work.input(input), whole, root=opts.rootRank, stream=work.stream)
        return self._end(work, outputs)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        work = self._begin(input.device, opts)
        work.calls.gather(work.input(input), work.output(output), root=opts.rootRank, stream=work.stream)
        return self._end(work, [output])

    def scatter(self, outputs: Sequence[Tensor], input_lists: Sequence[Sequence[Tensor]], opts: Any) -> Work:
        [output], inputs = outputs, input_lists[0] if input_lists else []
        work = self._begin(output.device, opts)
        _check_parts(work, inputs, output)
        whole = work.input(torch.cat([part.detach().flatten() for part in inputs])) if inputs else None
        work.calls.scatter(whole, work.output(output), root=opts.rootRank, stream=work.stream)
        return self._end(work, outputs)

    def alltoall(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Any = None) -> Work:
        work = self._begin(inputs[0].device, opts)
        if not len(outputs) == len(inputs) == self.size():
            raise work.refuse(f"there are {len(inputs)} inputs, {len(outputs)} outputs and {self.size()} ranks")
        for peer, (output, input) in enumerate(zip(outputs, inputs, strict=True)):
            work.calls.send(work.input(input), peer, stream=work.stream)
            work.calls.recv(work.output(output), peer, stream=work.stream)
        return self._end(work, outputs)

    def alltoall_base(
        self, output: Tensor, input: Tensor, output_rows: Sequence[int], input_rows: Sequence[int], opts: Any = None
    ) -> Work:
        work = self._begin(input.device, opts)
        sends, receives = _counts(work, input, input_rows), _counts(work, output, output_rows)
        source, destination = work.input(input), work.output(output)
        if input_rows or output_rows:
            work.calls.all_to_all_v(source, destination, sends=sends, receives=receives, stream=work.stream)
        else:
            work.calls.all_to_all(source, destination, stream=work.stream)
        return self._end(work, [output])

    def send(self, tensors: Sequence[Tensor], peer: int, tag: int = 0) -> Work:
        work, peer = self._begin_message(tensors[0].device, peer)
        for tensor in tensors:
            work.calls.send(work.input(tensor), peer, stream=work.stream)
        return self._end(work, [])

    def recv(self, tensors: Sequence[Tensor], peer: int, tag: int = 0) -> Work:
        work, peer = self._begin_message(tensors[0].device, peer)
        for tensor in tensors:
            work.calls.recv(work.output(tensor), peer, stream=work.stream)
        return self._end(work, tensors)

    def recv_anysource(self, tensors: Sequence[Tensor], tag: int = 0) -> Work:
        raise quoit.InvalidArgument("a receive needs its source, as with NCCL")

    def barrier(self, opts: Any = None) -> Work:
        # The GPU's communicator, if there is one, comes last. A barrier there also waits for the current stream.
        work = self._begin([*self._endpoints][-1])
        work.blocks = True
        work.calls.barrier(stream=work.stream)
        return self._end(work, [])

    allreduce_coalesced = allreduce

    # The names that PyTorch 2.14 uses.
    all_gather_single = _allgather_base
    all_gather_single_coalesced = allgather_into_tensor_coalesced
    reduce_scatter_single = _reduce_scatter_base
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced
    all_to_all_single = alltoall_base

    def set_timeout(self, timeout: timedelta) -> None:
        warnings.warn("a process group on quoit keeps the timeout that it was made with", stacklevel=2)

    def abort(self) -> None:
        self.job.give_up()
        self.shutdown()

    def shutdown(self) -> None:
        """Waits for the group's calls, unless the job has failed, and closes its communicators."""
        endpoints = [*self._endpoints.values(), *self._pairs.values()]
        try:
            for endpoint in endpoints:
                try:
                    if not self.job.fault and endpoint in self.job.endpoints:
                        endpoint.comm.synchronize()
                except quoit.Error as error:
                    raise self.job.fail(error, endpoint.members) from None
        finally:
            for endpoint in endpoints:
                self.job.remove(endpoint)
            if self.owns_job:
                self.job.close()

    # PyTorch asks the rest of a group's C++ backends, and this has none.

    def getBackendName(self) -> str:
        return "quoit"

    def get_group_store(self) -> dist.Store:
        return self._store

    def getGroupName(self) -> str:
        return self._name

    def _set_group_name(self, name: str) -> None:
        self._name = name

    @property
    def group_name(self) -> Any:
        return self._name

    @property
    def _device_types(self) -> list[torch.device]:
        return [CPU, torch.device("cuda")]

    def _get_backend(self, device: torch.device) -> Any:
        return SimpleNamespace(
            name=self.getBackendName, supports_coalescing=True, supports_splitting=False, supports_shrinking=False
        )


def _reduction(work: Work, opts: Any, dtype: torch.dtype, inputs: list[Tensor]) -> tuple[Op, list[Tensor]]:
    """quoit's operator for `opts`, which may be a bare operator too, and the inputs to give it."""
    operator: Any = dist.ReduceOp.SUM if opts is None else getattr(opts, "reduceOp", opts)
    kind = getattr(operator, "op", operator)
    op = (BOOLEAN_OPS if dtype is torch.bool else OPS).get(kind)
    if op:
        return op, inputs
    if kind != dist.ReduceOp.PREMUL_SUM or not dtype.is_floating_point:
        raise work.refuse(f"quoit has no {kind.name} of {dtype}")
    factor = operator.__getstate__()[1]
    return "sum", [work.input(input.detach().clone().mul_(factor)) for input in inputs]


def _check_parts(work: Work, parts: Sequence[Tensor], like: Tensor) -> None:
    """They pass through a copy, which would convert them in silence."""
    for part in parts:
        if (part.numel(), part.dtype, part.device) != (like.numel(), like.dtype, like.device):
            one, other = (f"{tensor.numel()} x {tensor.dtype} on {tensor.device}" for tensor in (part, like))
            raise work.refuse(f"a tensor of the list is {one}, and this rank's own {other}")


def _counts(work: Work, tensor: Tensor, rows: Sequence[int]) -> list[int]:
    """An all-to-all's elements for each rank, where no `rows` mean equal parts."""
    size = work.endpoint.comm.size
    rows = rows or [len(tensor) // size] * size
    if sum(rows) != len(tensor):
        raise work.refuse(f"a tensor's {len(tensor)} rows cannot be split into {list(rows)}")
    width = math.prod(tensor.shape[1:])
    return [count * width for count in rows]
