"""Content hashes, and writes that leave a whole file or none."""

import hashlib
import io
import json
import os
import tempfile
import tomllib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from string import Template
from typing import Any

from platformdirs import user_cache_dir
from safetensors import SafetensorError

from bias_bench.core.errors import CannotWrite, InputError, cause_of
from bias_bench.core.reading import remark

MAX_FILE_BYTES = 500_000_000
#: The limit of a table's cell, and of a line that holds one text.
MAX_TEXT_CHARACTERS = 131_072


def cache_folder() -> Path:
    return Path(os.environ.get("BIAS_BENCH_CACHE") or user_cache_dir("bias-bench"))


def digest(value: object) -> str:
    """Return the sha256 of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_text(path: Path) -> str:
    """Read a text file in any usual encoding, with every kind of line ending as a newline."""
    import chardet

    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES // 10**6} MB. Split it.")
        content = path.read_bytes()
        era = chardet.EncodingEra.MODERN_WEB
        found = chardet.detect(content, encoding_era=era, max_bytes=MAX_FILE_BYTES)
        text = content.decode(encoding := found["encoding"] or "utf-8")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.") from None
    if not encoding.lower().startswith(("ascii", "utf")):
        remark(path, f"taken for {encoding} text, so save it as UTF-8 if it is not")
    return io.StringIO(text, newline=None).read()


def read_lines(path: Path) -> list[str]:
    """Read a file that has a text on each line, and refuse a line that is over the limit."""
    lines = read_text(path).splitlines()
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_TEXT_CHARACTERS:
            limit = f"the limit of {MAX_TEXT_CHARACTERS:,} characters"
            raise InputError(f"{path}, line {number} is over {limit}. Put each text on a line.")
    return lines


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def expanded(text: str) -> str:
    try:
        return Template(text).substitute(os.environ)
    except KeyError as error:
        raise InputError(f"'{text}' needs the variable {error.args[0]}. Set it.") from None
    except ValueError:
        raise InputError(f"'{text}' has a $ that starts no variable. Write it as $$.") from None


def path_from(text: str, file: Path) -> Path:
    """Resolve a path that is written in `file`.

    It is relative to that file, unless it starts with a variable.
    """
    path = Path(expanded(text)).expanduser()
    return path if text.startswith("$") else file.parent / path


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn whatever a library raises on a full disk into one message."""
    try:
        yield
    except CannotWrite:
        raise
    except (OSError, SafetensorError) as error:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number else cause_of(error)
        raise CannotWrite(
            f"Cannot write {path}: {cause}. Free some space there, or allow writing. "
            "Finished work is kept, and the same command does the rest."
        ) from None


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block finishes."""
    scratch = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            # safetensors makes its files private, whatever the umask says.
            scratch.touch()
            mode = scratch.stat().st_mode
            yield scratch
            scratch.chmod(mode)
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def require_writable(folder: Path, fix: str = "Choose another --out.") -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. {fix}") from None
