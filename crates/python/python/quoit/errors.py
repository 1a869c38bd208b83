# SPDX-License-Identifier: Apache-2.0
"""quoit's exceptions."""

from collections.abc import Sequence


class Error(RuntimeError):
    """Any error of quoit's.

    Attributes:
        rank: The rank that it is about, if there is just one.
        call: The number of the call that failed, if one did. A communicator counts its collectives from 1.
        cause: What happened, in words.
        ranks: The ranks that were waited for, unless the class says otherwise.
    """

    def __init__(
        self, message: str, rank: int | None = None, call: int | None = None, cause: str = "", ranks: Sequence[int] = ()
    ) -> None:
        super().__init__(message)
        self.rank = rank
        self.call = call
        self.cause = cause or message
        self.ranks = tuple(ranks)

    def _as_class(self) -> type["Error"]:
        """A class that yields this exception, since Python raises only classes in another thread."""
        # A class lives until the next collection of garbage, and must not keep the traceback's frames that long.
        once = [self]
        # Python 3.10 calls the class again as the exception passes a handler, and gives it the exception.
        return type(type(self).__name__, (type(self),), {"__new__": lambda _, *made: made[0] if made else once.pop()})


class InvalidArgument(Error, ValueError):
    """An argument or a setting is bad. The call was refused, and the communicator is unharmed."""


class Unavailable(Error):
    """A device is missing, or cannot do what was asked."""


class OutOfMemory(Error):
    """An allocation failed."""


class Fault(Error):
    """A call or a start-up failed. After a failed call the communicator takes no more, but can still shrink."""


class PeerLost(Fault):
    """A call needed `rank`, which has died, fallen silent or left."""


class Timeout(Fault):
    """A call was still waiting at its deadline."""


class Mismatch(Fault):
    """Ranks made different calls. `cause` says which gave what."""


class Deadlock(Fault):
    """Each of `ranks` was waiting for the next, and the last for the first."""


class Refused(Fault):
    """A call needed one of `rank`'s, which was refused there and has not been made again."""


class Aborted(Fault):
    """`rank` was aborted."""


class Revoked(Fault):
    """`rank` revoked the communicator, as the PyTorch backend does after a fault in another group."""


class Expelled(Fault):
    """The others gave this rank up for lost, or have shrunk without it."""


class Minority(Fault):
    """Only `ranks` can be reached, which are too few to carry on as the job."""


class NetworkFault(Fault):
    """The connection with `rank`, which has not left, failed."""


class SetUpFault(Fault):
    """Ranks could not meet, or make a communicator out of another."""
