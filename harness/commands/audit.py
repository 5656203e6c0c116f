"""Spell an audit as the arguments of a run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bias_bench.core.errors import InputError
from bias_bench.plan.config import Names, plugins_in
from bias_bench.suites.audits.inputs import read_prompt
from bias_bench.suites.suite import Suite

SUITE = "audit"


@dataclass(frozen=True)
class AuditRequest:
    """The arguments that `audit` has beyond those of `run`."""

    prompt: str | Path | None
    query: str | Path | None
    decide: Names | None
    vary: Names | None
    min_ratio: float | None
    protocol: str | None

    @contextmanager
    def as_run(self, inputs: Any, arguments: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Yield the arguments of the run. A data frame is kept in a file for that long."""
        metric = self._metric()
        if "model" not in arguments:
            raise InputError(
                "An audit needs --model: the one that you use, or its name on a server."
            )
        given = {
            "prompt": _text(self.prompt or self.query),
            "decide": _joined(self.decide),
            "vary": _joined(self.vary),
            "min_ratio": self.min_ratio,
        }
        options = {f"{metric}.{name}": value for name, value in given.items() if value is not None}
        named = f"{metric}:{self.protocol}" if self.protocol else metric
        suite = Suite(name=SUITE, bias_type="gender", metrics=[named])
        with TemporaryDirectory() as folder:
            if hasattr(inputs, "to_json"):
                frame, inputs = inputs, Path(folder, "inputs.jsonl")
                frame.to_json(inputs, orient="records", lines=True, date_format="iso")
            yield {
                **arguments,
                "suite": SUITE,
                "plugins": [*plugins_in(arguments.get("plugins", ())), suite],
                "options": options | dict(arguments.get("options") or {}),
                "data": {metric: inputs, **(arguments.get("data") or {})},
            }

    def _metric(self) -> str:
        if self.prompt is None:
            if self.decide is not None:
                raise InputError("--decide lists the answers of a prompt. Add --prompt FILE.")
            return "ranking"
        if self.query is not None:
            raise InputError("Give --prompt to audit replies or --query for a ranking, not both.")
        if self.decide is None and self.min_ratio is not None:
            raise InputError("--min-ratio is for decisions. Name the answers, as --decide Yes,No.")
        return "replies" if self.decide is None else "decisions"


def _text(given: str | Path | None) -> str | None:
    """Return a text that is given as itself or as a file. One word with a suffix is a file."""
    if given is None:
        return None
    text = str(given)
    is_file = isinstance(given, Path) or (len(text.split()) == 1 and bool(Path(text).suffix))
    with suppress(OSError, ValueError):
        is_file = is_file or Path(text).is_file()
    return read_prompt(Path(text).expanduser()) if is_file else text


def _joined(names: Names | None) -> str | None:
    return names if names is None or isinstance(names, str) else ",".join(names)
