# SPDX-License-Identifier: Apache-2.0
"""GPU collective communication that never hangs, names the cause, and is fast.

A `Communicator` works on the arrays of PyTorch, CuPy, NumPy and any other library that has DLPack or the CUDA array
interface. `quoit.torch` is a backend for `torch.distributed`, and `quoit.torchft` a process group for torchft.
"""

from ._native import (
    AbortHandle,
    Calls,
    Communicator,
    Completion,
    FlightRecord,
    Group,
    Lineage,
    __version__,
    unique_id,
)
from .errors import (
    Aborted,
    Deadlock,
    Error,
    Expelled,
    Fault,
    InvalidArgument,
    Minority,
    Mismatch,
    NetworkFault,
    OutOfMemory,
    PeerLost,
    Refused,
    Revoked,
    SetUpFault,
    Timeout,
    Unavailable,
)

__all__ = [
    "AbortHandle",
    "Aborted",
    "Calls",
    "Communicator",
    "Completion",
    "Deadlock",
    "Error",
    "Expelled",
    "Fault",
    "FlightRecord",
    "Group",
    "InvalidArgument",
    "Lineage",
    "Minority",
    "Mismatch",
    "NetworkFault",
    "OutOfMemory",
    "PeerLost",
    "Refused",
    "Revoked",
    "SetUpFault",
    "Timeout",
    "Unavailable",
    "__version__",
    "unique_id",
]
