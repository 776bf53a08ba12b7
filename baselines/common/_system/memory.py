"""Refusing, before it is allocated, what the machine cannot hold."""

import psutil

from baselines.common.errors import UsageError


def require_memory(size: int, what: str, mend: str) -> None:
    """Raise unless `size` bytes fit in this machine's memory."""
    total = psutil.virtual_memory().total
    if size > total:
        raise UsageError(
            f"Holding {what} takes {size / 1e9:,.1f} GB, and this machine has {total / 1e9:.1f} GB. {mend}"
        )
