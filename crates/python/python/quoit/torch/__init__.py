# SPDX-License-Identifier: Apache-2.0
"""The backend `"quoit"` for `torch.distributed`, which importing this module registers.

PyTorch 2.14 and later find it with no import.
"""

from .backend import register
from .guard import guard_optimizers, synchronize
from .process_group import ProcessGroup
from .recovery import join_as_replacement, recover

__all__ = ["ProcessGroup", "guard_optimizers", "join_as_replacement", "recover", "register", "synchronize"]

register()
