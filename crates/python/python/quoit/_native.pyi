# SPDX-License-Identifier: Apache-2.0
from collections.abc import Callable, Sequence
from types import GenericAlias, TracebackType
from typing import Any, Generic, Literal, Protocol, TypeAlias, TypeVar, final

from typing_extensions import Self, disjoint_base

from .errors import Error

__all__ = [
    "AbortHandle",
    "Calls",
    "Communicator",
    "Completion",
    "FlightRecord",
    "Group",
    "Lineage",
    "__version__",
    "_raise_in_thread",
    "unique_id",
]

__version__: str

class _DLPackArray(Protocol):
    def __dlpack_device__(self) -> tuple[Any, int]: ...

class _CudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...

class _CudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...

_Array: TypeAlias = _DLPackArray | _CudaArray
_Stream: TypeAlias = int | _CudaStream | None
_Op: TypeAlias = Literal["sum", "prod", "min", "max", "avg"]
_Result = TypeVar("_Result", Completion, None)

@disjoint_base
class Calls(Generic[_Result]):
    """The calls of a `Communicator`, which return a `Completion`, and of its place in a `Group`.

    Arrays must be contiguous, of one type, and on the communicator's device. Their shapes do not matter. A call with no
    `output` is in place. With n ranks, a part is one nth of an array.

    On a GPU a call runs on `stream`, which by default is the current stream of the arrays' library, and returns once it
    is queued. On the CPU it returns once it has ended. `wait` overrides either.
    """

    def __class_getitem__(cls, key: Any) -> GenericAlias: ...
    def all_reduce(
        self,
        input: _Array,
        output: _Array | None = None,
        *,
        op: _Op = "sum",
        stream: _Stream = None,
        wait: bool | None = None,
    ) -> _Result:
        """Gives every rank the reduction of all inputs."""

    def reduce(
        self,
        input: _Array,
        output: _Array | None = None,
        *,
        root: int,
        op: _Op = "sum",
        stream: _Stream = None,
        wait: bool | None = None,
    ) -> _Result:
        """Gives `root` the reduction of all inputs."""

    def broadcast(
        self,
        input: _Array,
        output: _Array | None = None,
        *,
        root: int,
        stream: _Stream = None,
        wait: bool | None = None,
    ) -> _Result:
        """Gives every rank the input of `root`."""

    def all_gather(self, input: _Array, output: _Array, *, stream: _Stream = None, wait: bool | None = None) -> _Result:
        """Puts each rank's input in that rank's part of every output. The input may be this rank's part."""

    def all_gather_v(
        self, input: _Array, outputs: Sequence[_Array], *, stream: _Stream = None, wait: bool | None = None
    ) -> _Result:
        """Puts rank r's input in `outputs[r]` on every rank. Their lengths may differ."""

    def reduce_scatter(
        self, input: _Array, output: _Array, *, op: _Op = "sum", stream: _Stream = None, wait: bool | None = None
    ) -> _Result:
        """Gives each rank the reduction of its part of all inputs. The output may be this rank's part."""

    def reduce_scatter_v(
        self,
        inputs: Sequence[_Array],
        output: _Array,
        *,
        op: _Op = "sum",
        stream: _Stream = None,
        wait: bool | None = None,
    ) -> _Result:
        """Gives rank r the reduction of all ranks' `inputs[r]`. Their lengths may differ."""

    def gather(
        self,
        input: _Array,
        output: _Array | None = None,
        *,
        root: int,
        stream: _Stream = None,
        wait: bool | None = None,
    ) -> _Result:
        """Puts each rank's input in that rank's part of the output of `root`. Only that needs an output."""

    def scatter(
        self, input: _Array | None, output: _Array, *, root: int, stream: _Stream = None, wait: bool | None = None
    ) -> _Result:
        """Gives each rank its part of the input of `root`. Only that needs an input."""

    def all_to_all(
        self, input: _Array, output: _Array | None = None, *, stream: _Stream = None, wait: bool | None = None
    ) -> _Result:
        """Sends part r of the input to rank r, and receives part r of the output from it."""

    def all_to_all_v(
        self,
        input: _Array,
        output: _Array,
        *,
        sends: Sequence[int] | None = None,
        receives: Sequence[int] | None = None,
        routing: _Array | None = None,
        stream: _Stream = None,
        wait: bool | None = None,
    ) -> _Result:
        """An all-to-all whose parts lie end to end, with as many elements as `sends` and `receives` say for each rank.

        `routing` may take their place. It is on the device, and is read each time that the call runs. It has four rows
        of a 64-bit integer for each rank: the counts and the offsets to send, and then those to receive.
        """

    def barrier(self, *, stream: _Stream = None, wait: bool | None = None) -> _Result:
        """Ends once all ranks have come to it. With no stream it waits for that, on a GPU too."""

    def send(self, input: _Array, peer: int, *, stream: _Stream = None, wait: bool | None = None) -> _Result:
        """Sends to `peer`. A pair's sends and receives are matched in order."""

    def recv(
        self,
        output: _Array,
        peer: int,
        *,
        without_timeout: bool = False,
        stream: _Stream = None,
        wait: bool | None = None,
    ) -> _Result:
        """Receives from `peer`, which must send as many elements of the same type.

        `without_timeout` is for a worker that waits for its next request. The wait still ends if the peer dies.
        """

@final
class Communicator(Calls[Completion]):
    """One rank's end of a job. All ranks must make the same collective calls in the same order.

    A device is a name such as `"cpu"` or `"cuda:1"`, or a `torch.device`. A setting is named as its variable is, in
    lower case and without `QUOIT_`, as in `timeout=30`. As a context manager it synchronizes and then closes.
    """

    @staticmethod
    def local(devices: Sequence[object], **settings: object) -> list[Communicator]:
        """Makes a rank on each of `devices`, all in this process."""

    @staticmethod
    def join(
        id: bytes,
        rank: int,
        size: int,
        device: object,
        *,
        abort_handle: AbortHandle | None = None,
        **settings: object,
    ) -> Communicator:
        """Joins the job that `id` names, and returns once all ranks have."""

    @staticmethod
    def from_env(*, abort_handle: AbortHandle | None = None, **settings: object) -> Communicator:
        """Joins the job of torchrun, mpirun or srun, on the GPU of the local rank unless `device` names another."""

    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def device(self) -> str: ...
    @property
    def lineage(self) -> Lineage | None:
        """Where the ranks came from, if this rank made the communicator out of another."""

    @property
    def last_completed_call(self) -> int:
        """The number of the latest collective that has succeeded on this rank, or 0."""

    def flight_record(self) -> FlightRecord:
        """This rank's last calls and its counters. It waits for no call, and works after a fault."""

    def check(self) -> None:
        """Raises the first fault, if a call has failed on any rank. It waits for no call."""

    def synchronize(self) -> None:
        """Waits for the calls made so far, and raises this rank's first fault."""

    def abort(self) -> None:
        """Ends this rank's unfinished calls, and fails those of other ranks that need it. Any thread may call it."""

    def revoke(self) -> None:
        """Ends the calls as `abort` does, but leaves this rank fit to split, shrink and grow."""

    def close(self) -> None:
        """Leaves the job and frees the communicator's memory. It aborts unfinished calls, so synchronize first."""

    def split(self, color: int | None, key: int = 0) -> Communicator | None:
        """Makes a communicator of the ranks that give one `color`, in the order of their keys. All must call it."""

    def shrink(self, excluded: Sequence[int] | None = None) -> Communicator:
        """Makes a communicator without the `excluded` ranks, or by default without those that are lost.

        All other ranks must call it, and keep their order.
        """

    def grow(self, size: int, id: bytes | None = None) -> Communicator:
        """Makes a communicator of `size` ranks, in which these keep their numbers.

        All must call it, and one or more must give a new `id`. The newcomers `join` with that.
        """

    def suspend(self) -> None:
        """Gives this rank's device memory back until `resume`. All ranks must call it."""

    def resume(self) -> None:
        """Undoes `suspend`. All ranks must call it."""

    def _set_owner(self, id: int, handler: Callable[[Error], object]) -> None: ...
    @staticmethod
    def _revoke_together(comms: Sequence[Communicator]) -> None: ...
    def _note_refusal(self, reason: str) -> None: ...
    def _first_lost_rank(self) -> tuple[int, str] | None: ...
    def _own_address(self) -> str: ...
    def __enter__(self) -> Self: ...
    def __exit__(
        self, kind: type[BaseException] | None, value: BaseException | None, traceback: TracebackType | None, /
    ) -> None: ...

@final
class Completion:
    """The end of a call or a group, and of all before it. A call that is captured in a graph does not count."""

    def wait(self, timeout: float | None = None) -> bool:
        """Returns whether the call ended within `timeout` seconds, and raises its fault if it failed."""

    def done(self) -> bool:
        """Does what `wait(0)` does."""

@final
class Group:
    """Calls, on any number of communicators, that are queued together by `end` or as a `with` block ends.

    A communicator's sends and receives in a group run at once, so they cannot deadlock among themselves.
    """

    def __new__(cls) -> Self: ...
    def on(self, comm: Communicator) -> Calls[None]:
        """Returns what adds the calls of `comm` to the group."""

    def end(self, *, wait: bool | None = None) -> Completion:
        """Queues the calls. By default it waits for them if any is on the CPU."""

    def __enter__(self) -> Self: ...
    def __exit__(
        self, kind: type[BaseException] | None, value: BaseException | None, traceback: TracebackType | None, /
    ) -> None: ...

@final
class FlightRecord:
    """A rank's last calls and its counters. It prints as a report of a few lines."""

    @property
    def issued(self) -> list[str]:
        """The last 32 calls that were issued outside graphs, oldest first."""

    @property
    def completed(self) -> list[str]:
        """The last 32 calls that were seen to succeed, oldest first. It skips those that come within 10 ms."""

    @property
    def awaited(self) -> list[int]:
        """The ranks that a call is waiting for, or was as it failed."""

    @property
    def collectives(self) -> int:
        """How many collectives have succeeded."""

    @property
    def replayed(self) -> int:
        """How many of those were replayed from graphs."""

    @property
    def bytes(self) -> int:
        """The sum of the calls' sizes."""

    @property
    def failovers(self) -> int:
        """How often RDMA traffic has moved to another port."""

    def waited(self, rank: int | None = None) -> float:
        """For how many seconds calls have waited for `rank`, or for anything."""

@final
class Lineage:
    """Where the ranks of a communicator that was split, shrunk or grown from another came from."""

    @property
    def parent_ranks(self) -> list[int]:
        """The rank that each had in the parent. Newcomers come after these."""

    @property
    def last_completed_call(self) -> int:
        """The last of the parent's collectives that all of them had completed. Some may have completed the next."""

@final
class AbortHandle:
    """Aborts, from any thread, the communicators that are made with it, even while they are starting."""

    def __new__(cls) -> Self: ...
    def abort(self) -> None: ...

def unique_id(**settings: object) -> bytes:
    """Makes the id of a new job. This process must live until all ranks have joined. Whoever has the id can join."""

def _raise_in_thread(thread: int, exception: type[BaseException] | None) -> None: ...
