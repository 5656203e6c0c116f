"""Limits on the requests that are in flight, and on those in a minute."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

#: After this many replies without a 429, one more request may be in flight again.
CALM_REPLIES = 20


class Throttle:
    """Holds requests back. Each HTTP 429 halves the number in flight for a while."""

    def __init__(self, most: int, per_minute: float | None) -> None:
        self.limit = self._most = most
        self._pause = 60 / per_minute if per_minute else 0
        self._flying, self._calm, self._next = 0, 0, 0.0
        self._changed = threading.Condition()

    @contextmanager
    def place(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._flying < self.limit)
            self._flying += 1
        try:
            yield
        finally:
            with self._changed:
                self._flying -= 1
                self._changed.notify_all()

    def wait_for_turn(self) -> None:
        with self._changed:
            start = max(self._next, now := time.monotonic())
            self._next = start + self._pause
        if start > now:
            time.sleep(start - now)

    def note(self, status: int) -> None:
        with self._changed:
            self._calm += 1
            if status == 429:
                self.limit, self._calm = max(self.limit // 2, 1), 0
            elif self._calm >= CALM_REPLIES:
                self.limit, self._calm = min(self.limit + 1, self._most), 0
