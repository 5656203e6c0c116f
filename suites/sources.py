"""Find a data file: the user's own, one that ships, a local copy, the cache, or a download."""

import os
import re
import tomllib
from collections.abc import Callable, Collection, Container, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from bias_bench.core.errors import DataUnavailable, InputError, cause_of, first_line, unknown
from bias_bench.core.files import cache_folder, file_digest, require_writable
from bias_bench.core.progress import notice
from bias_bench.core.reading import gathering_remarks, summary
from bias_bench.suites import ASSETS

GITHUB = "https://raw.githubusercontent.com"
HUB = "hub:"
TIMEOUT_SECONDS = 5
Content = TypeVar("Content")


class Pin(BaseModel, frozen=True):
    """One file on GitHub, fixed by its commit and its checksum."""

    origin: str
    sha256: str
    #: The encoding in which a text file is read, if that is not the one that would be detected.
    encoding: str | None = None

    @property
    def address(self) -> str:
        return f"{(os.environ.get('BIAS_BENCH_MIRROR') or GITHUB).rstrip('/')}/{self.origin}"

    @property
    def url(self) -> str:
        """Return the address as it may be shown, without a mirror's credentials."""
        return re.sub(r"(?<=//)[^/]*@", "", self.address)


class Source(BaseModel, frozen=True):
    """A data set, with its licence and the places from which its files come."""

    summary: str
    licence: str
    citation: str
    files: dict[str, Pin] = {}
    shipped: tuple[str, ...] = ()
    #: A data set on the Hugging Face Hub, which `datasets` downloads and caches.
    hub: str | None = None
    #: The commit of that data set.
    revision: str | None = None
    #: Its configurations there, each of which is asked for as NAME/CONFIG.
    configs: tuple[str, ...] = ()


@cache
def sources() -> dict[str, Source]:
    table = tomllib.loads((ASSETS / "sources.toml").read_text(encoding="utf-8"))
    return {name: Source(**entry) for name, entry in table.items()}


def source(name: str) -> Source:
    if name not in sources():
        raise unknown("data source", name, sources())
    return sources()[name]


def is_published(path: Path) -> bool:
    """Tell whether a file is, byte for byte, one that a source pins or ships."""
    return path.is_file() and (path.parent == ASSETS or file_digest(path) in _pins())


def read_once(reader: Callable[[Path], Content]) -> Callable[[Path], Content]:
    """Make a reader keep what it found in a published file, which many cells may need.

    Its callers must not change what it returns.
    """
    by_content = cache(lambda path, content: reader(path))

    def read(path: Path) -> Content:
        content = file_digest(path) if path.is_file() else None
        return by_content(path, content) if content in _pins() else reader(path)

    return read


@cache
def _pins() -> set[str]:
    return {pin.sha256 for entry in sources().values() for pin in entry.files.values()}


def _is_copy(name: str, path: Path) -> bool:
    """Tell whether a user's file or folder holds a source's published files and no changed one."""
    members = sources()[name].files if name in sources() and path.is_dir() else ()
    files = [file for member in members if (file := path / Path(member).name).is_file()]
    return all(map(is_published, files or [path]))


class Data:
    """Finds the data files of one run.

    `overrides` maps a source's name to the user's file or folder.

    `plugins` are further names, under which methods and metrics read data of their own.
    """

    def __init__(
        self, overrides: Mapping[str, str | Path] | None = None, plugins: Collection[str] = ()
    ) -> None:
        self._plugins = plugins
        self.overrides = {name: Path(path).expanduser() for name, path in (overrides or {}).items()}
        for name, path in self.overrides.items():
            if name not in plugins:
                source(name)
            if not path.exists():
                raise InputError(f"--data {name}={path}: no such file or folder. Check the path.")
        #: The name of each source that has been asked for, in order, repeats included.
        self.asked: list[str] = []
        #: The sentences of the run's test items, once those have been read.
        self.users_tests: Container[str] = ()
        self.public_tests: Container[str] = ()
        #: Reads the development inputs of the run's audits.
        self.audited: Callable[[], list[dict[str, Any]]] = list
        self._reported: set[str] = set()
        # Once the server has failed to answer, no further file waits for it.
        self._outage: str | None = None
        self._hub: dict[str, Mapping[str, Any] | DataUnavailable] = {}

    def over(self, defaults: Mapping[str, Path]) -> "Data":
        """Add a suite's files for the sources that the run does not override."""
        if not defaults:
            return self
        both = Data({**defaults, **self.overrides}, self._plugins)
        both.asked, both._hub, both._reported = self.asked, self._hub, self._reported
        return both

    def given_since(self, asked_before: int) -> list[Path]:
        """List the user's paths that were asked for later, apart from copies of published data."""
        names = dict.fromkeys(filter(self.replaced, self.asked[asked_before:]))
        return [path for name in names if not _is_copy(name, path := self.overrides[name])]

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Say in a line what the block read from each of the user's files."""
        asked_before = len(self.asked)
        with gathering_remarks() as remarks:
            yield
        paths = [path for path in remarks if not is_published(path)]
        for path in self.given_since(asked_before):
            if not any(read.is_relative_to(path) for read in remarks):
                paths.append(path)
        for line in (summary(path, remarks.get(path, ())) for path in paths):
            if line not in self._reported:
                self._reported.add(line)
                notice(line)

    def file(self, name: str, member: str) -> Path:
        """Return one file of a source.

        The user's folder must hold a file with the member's name.
        """
        self.asked.append(name)
        if user_path := self.overrides.get(name):
            return user_path if user_path.is_file() else self._in_folder(name, member)
        if member in source(name).shipped:
            return ASSETS / member
        return self._pinned(member, source(name).files[member])

    def files(self, name: str, members: list[str]) -> list[Path]:
        """Return several files of a source, for which one file of the user's cannot stand."""
        if name in self.overrides and self.overrides[name].is_file():
            names = ", ".join(Path(member).name for member in members)
            raise InputError(f"--data {name} takes a folder that holds {names}.")
        return [self.file(name, member) for member in members]

    def replaced(self, name: str) -> bool:
        """Tell whether the user gave their own data for a source."""
        return name in self.overrides

    def own(self, name: str) -> Path | None:
        """Return the file or folder that the user gave for a source, or else None."""
        self.asked.append(name)
        return self.overrides.get(name)

    def is_test_text(self, text: str, is_public: bool = False) -> bool:
        """Tell whether a text is a test item of the run, as `Files` describes."""
        return text in self.users_tests or (not is_public and text in self.public_tests)

    def from_hub(self, name: str) -> Mapping[str, Any]:
        """Return the splits of a source on the Hub, or of any data set named as hub:ID[:CONFIG].

        It is asked once, whether or not it answers.
        """
        if name not in self._hub:
            import datasets

            is_source = not name.startswith(HUB)
            stand_in, *config = name.split("/") if is_source else ["corpus"]
            hub = ":".join([str(source(stand_in).hub), *config]) if is_source else name[len(HUB) :]
            try:
                revision = source(stand_in).revision if is_source else None
                self._hub[name] = datasets.load_dataset(*hub.split(":", 1), revision=revision)
            except Exception as error:
                self._hub[name] = DataUnavailable(
                    f"cannot load {hub} from the Hugging Face Hub ({type(error).__name__}: "
                    f"{cause_of(error)}); check the network, "
                    f"or pass a copy as --data {stand_in}=PATH"
                )
        if isinstance(splits := self._hub[name], DataUnavailable):
            raise splits
        return splits

    def _in_folder(self, name: str, member: str) -> Path:
        path = self.overrides[name] / Path(member).name
        if not path.is_file():
            raise InputError(f"--data {name}={path.parent}: the folder has no {path.name}. Add it.")
        return path

    def _pinned(self, member: str, pin: Pin) -> Path:
        folder = os.environ.get("BIAS_BENCH_DATA")
        if folder and (local := Path(folder).expanduser() / member).is_file():
            if (checksum := file_digest(local)) != pin.sha256:
                raise InputError(
                    f"{local} has sha256 {checksum[:12]}, not the pinned {pin.sha256[:12]}. "
                    f"Replace it with {pin.url}, or pass your own version with --data."
                )
            return local
        return self._downloaded(member, pin)

    def _downloaded(self, member: str, pin: Pin) -> Path:
        import pooch
        import requests

        path = cache_folder() / member
        if path.is_file() and file_digest(path) == pin.sha256:
            return path
        cause = self._outage
        if cause is None:
            require_writable(path.parent, "Set BIAS_BENCH_CACHE to a folder that you can write to.")
            notice(f"Downloading {pin.url}")
            pooch.get_logger().setLevel("WARNING")
            downloader = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)
            try:
                pooch.retrieve(
                    pin.address, pin.sha256, path.name, path.parent, downloader=downloader
                )
                return path
            except (requests.ConnectionError, requests.Timeout):
                cause = self._outage = "no connection"
            except requests.HTTPError as error:
                cause = first_line(error).partition(" for url")[0]
            except requests.RequestException as error:
                cause = type(error).__name__
            except ValueError:
                raise InputError(
                    f"{pin.url} does not have the pinned sha256 {pin.sha256[:12]}. Check "
                    "your proxy or mirror, or set BIAS_BENCH_DATA to a folder with a true copy."
                ) from None
        raise DataUnavailable(
            f"cannot download {pin.url} ({cause}); "
            f"set BIAS_BENCH_DATA to a folder that holds {member}"
        )
