"""Keep each reply of an endpoint as it arrives, so that a stopped run resumes for free."""

import json
import sqlite3
import threading
from pathlib import Path
from typing import Any

from bias_bench.core.errors import CannotWrite
from bias_bench.core.files import digest

SCHEMA = "CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT)"


class ReplyCache:
    """The replies of one served model, by their route and request. It holds no key and no URL."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._recent: list[str] = []

    def get(self, *request: object) -> Any:
        """Return the stored reply to a request, or None."""
        if not self._path.is_file():
            return None
        rows = self._run("SELECT reply FROM replies WHERE key = ?", digest(request))
        return json.loads(rows[0][0]) if rows else None

    def put(self, reply: object, *request: object) -> None:
        self._recent.append(key := digest(request))
        self._run("INSERT OR REPLACE INTO replies VALUES (?, ?)", key, json.dumps(reply))

    @property
    def has_recent(self) -> bool:
        return bool(self._recent)

    def settle_recent(self, keep: bool) -> None:
        """Keep the replies that came since the last call, or delete them."""
        for key in () if keep else self._recent:
            self._run("DELETE FROM replies WHERE key = ?", key)
        self._recent = []

    def _run(self, statement: str, *values: str) -> list[Any]:
        try:
            with self._lock:
                if not self._connection:
                    self._path.parent.mkdir(parents=True, exist_ok=True)
                    self._connection = sqlite3.connect(
                        self._path, 60, isolation_level=None, check_same_thread=False
                    )
                    self._connection.execute(SCHEMA)
                return self._connection.execute(statement, values).fetchall()
        except (sqlite3.Error, OSError) as error:
            fix = "Free some space there, or delete that file if it is damaged."
            raise CannotWrite(f"Cannot use {self._path}: {error}. {fix}") from None
