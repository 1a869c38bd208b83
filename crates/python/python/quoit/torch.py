# SPDX-License-Identifier: Apache-2.0
"""The backend for `torch.distributed`."""


def register() -> None:
    """Registers the backend."""
