"""What fitting and measuring share: the lock on a key, and the record of where work was done."""

import platform
import time
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version

from bias_bench.leaderboard.store.entries import Provenance
from bias_bench.leaderboard.store.store import Store
from bias_bench.models.runtime.context import current_context

LIBRARIES = ("bias-bench", "torch", "transformers", "tokenizers", "numpy", "pandas")


def lock(store: Store, key: str) -> AbstractContextManager[object]:
    """Lock a key in the store. Of several processes that train together, only the first does so."""
    return nullcontext() if current_context().rank else store.lock(key)


def provenance_since(started: float, device: str) -> Provenance:
    """Describe work that began at the monotonic time `started`, and has just ended."""
    count, precisions = current_context().processes, current_context().precisions
    return Provenance(
        versions=_versions(),
        device=f"{device} in {count} processes" if count > 1 else device,
        mixed_precision=precisions.pop() if precisions else None,
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        seconds=round(time.monotonic() - started, 2),
    )


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
