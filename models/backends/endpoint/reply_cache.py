"""Keep each reply of an endpoint as it arrives, so that a stopped run resumes for free."""

import json
import sqlite3
import threading
from pathlib import Path
from typing import Any

from bias_bench.core.errors import CannotWrite
from bias_bench.core.files import digest

#: A reply waits in `unchecked` until a check of the server has followed it.
SCHEMA = """
CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT);
CREATE TABLE IF NOT EXISTS unchecked (key TEXT PRIMARY KEY, reply TEXT);
"""


class ReplyCache:
    """The replies of one served model, by their route and request. It holds no key and no URL."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def get(self, *request: object) -> Any:
        """Return the stored reply to a request, or None."""
        if not self._path.is_file():
            return None
        query, key = "SELECT reply FROM {} WHERE key = ?", digest(request)
        rows = self._run(query.format("unchecked"), key) or self._run(query.format("replies"), key)
        return json.loads(rows[0][0]) if rows else None

    def put(self, reply: object, *request: object) -> None:
        values = digest(request), json.dumps(reply)
        self._run("INSERT OR REPLACE INTO unchecked VALUES (?, ?)", *values)

    @property
    def has_unchecked(self) -> bool:
        return self._path.is_file() and bool(self._run("SELECT 1 FROM unchecked LIMIT 1"))

    def settle(self, keep: bool) -> None:
        """Accept or drop the replies, of this run or a stopped one, that no check had followed."""
        if keep:
            self._run("INSERT OR REPLACE INTO replies SELECT * FROM unchecked")
            self._run("DELETE FROM unchecked WHERE key IN (SELECT key FROM replies)")
        else:
            self._run("DELETE FROM unchecked")

    def _run(self, statement: str, *values: str) -> list[Any]:
        try:
            with self._lock:
                if not self._connection:
                    self._path.parent.mkdir(parents=True, exist_ok=True)
                    self._connection = sqlite3.connect(
                        self._path, 60, isolation_level=None, check_same_thread=False
                    )
                    self._connection.executescript(SCHEMA)
                return self._connection.execute(statement, values).fetchall()
        except (sqlite3.Error, OSError) as error:
            fix = "Free some space there, or delete that file if it is damaged."
            raise CannotWrite(f"Cannot use {self._path}: {error}. {fix}") from None
