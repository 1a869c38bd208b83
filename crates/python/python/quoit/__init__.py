# SPDX-License-Identifier: Apache-2.0
"""GPU collective communication that never hangs, names the cause, and is fast."""

from ._native import __version__

__all__ = ["__version__"]
