"""Keep each reply of an endpoint as it arrives, so that a stopped run resumes for free."""

import json
import sqlite3
import threading
from pathlib import Path
from typing import Any

from bias_bench.core.errors import CannotWrite
from bias_bench.core.files import digest, writing

#: A reply waits in `unchecked` until a check of the server has followed it. If that check fails,
#: the reply goes to `in_doubt`, where it is kept and never read. The log saves a flush for each.
SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS in_doubt (key TEXT, reply TEXT);
CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT);
CREATE TABLE IF NOT EXISTS unchecked (key TEXT PRIMARY KEY, reply TEXT);
"""
LOOK_UP = """
SELECT reply FROM unchecked WHERE key = ? UNION ALL SELECT reply FROM replies WHERE key = ?
"""


class ReplyCache:
    """The replies of one served model, by their route and request. It holds no key and no URL."""

    def __init__(self, folder: Path, fingerprint: str) -> None:
        self._path, self._lock = folder / f"{fingerprint[:32]}.sqlite", threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def adopt(self, fingerprint: str) -> None:
        """Take over the replies that are kept under another fingerprint of the same model."""
        former = self._path.with_stem(fingerprint[:32])
        if former.is_file() and not self._path.exists():
            with writing(self._path):
                former.rename(self._path)

    def get(self, *request: object) -> Any:
        """Return the stored reply to a request, or None."""
        if not (self._connection or self._path.is_file()):
            return None
        rows = self._run(LOOK_UP, key := digest(request), key)
        return json.loads(rows[0][0]) if rows else None

    def put(self, reply: str, *request: object) -> None:
        """Store a reply, given as JSON."""
        self._run("INSERT OR REPLACE INTO unchecked VALUES (?, ?)", digest(request), reply)

    @property
    def has_unchecked(self) -> bool:
        return self._path.is_file() and bool(self._run("SELECT 1 FROM unchecked LIMIT 1"))

    def accept(self) -> None:
        """Let the replies count, of this run or a stopped one, that no check had followed."""
        self._run("INSERT OR REPLACE INTO replies SELECT * FROM unchecked")
        self._run("DELETE FROM unchecked WHERE key IN (SELECT key FROM replies)")

    def set_aside(self) -> None:
        """Stop using those replies, since other weights may have written them."""
        self._run("INSERT INTO in_doubt SELECT * FROM unchecked")
        self._run("DELETE FROM unchecked WHERE key IN (SELECT key FROM in_doubt)")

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
