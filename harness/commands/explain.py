"""`explain`: what a score measures, how its protocols differ, and what it cannot tell you."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from bias_bench.core.errors import BiasBenchError, InputError, unknown
from bias_bench.core.options import validated
from bias_bench.core.score import ScoreSpec, ideal_sentence
from bias_bench.leaderboard.tables.headings import as_title, score_phrase
from bias_bench.metrics.shared.metric import Metric
from bias_bench.plugins.registry import Registry

WIDTH = 100
#: A name that more metrics have is refused, with the choices.
MOST_METRICS = 2


class Declared(NamedTuple):
    """A score as one protocol of a metric declares it."""

    cls: type[Metric]
    part: Metric
    spec: ScoreSpec

    @property
    def name(self) -> str:
        return f"{self.cls.name}.{self.spec.name}"


def explanation(name: str, registry: Registry) -> str:
    """Explain the score or the metric that `name` stands for."""
    scores = _scores_meant(name, registry)
    metrics = dict.fromkeys(score.cls for score in scores)
    return "\n\n\n".join(_of_metric([s for s in scores if s.cls is cls]) for cls in metrics)


def _of_metric(scores: Sequence[Declared]) -> str:
    cls, parts = scores[0].cls, []
    for score_name in dict.fromkeys(score.name for score in scores):
        parts.append(_on_score([score for score in scores if score.name == score_name]))
    protocols = [f"{name}: {text}" for name, text in cls.protocol_meanings.items()]
    choice = f"Protocols, as in --metrics {cls.name}:{next(iter(cls.protocols))}"
    sections = {
        choice: protocols or (list(cls.protocols) if len(cls.protocols) > 1 else []),
        "What it cannot tell you": [cls.limitation or "Its author does not say."],
        "An example item, made up for this page": cls.example.splitlines(),
        "Source": cls.citation.splitlines(),
    }
    parts += (_section(title, lines) for title, lines in sections.items() if lines)
    return "\n\n".join(parts)


def _scores_meant(name: str, registry: Registry) -> list[Declared]:
    """Find the scores that a name means: SCORE, METRIC[:PROTOCOL], or that with .SCORE."""
    known = [score for cls in registry.metrics.working() for score in _declared(cls)]
    wanted = name.strip().lower()
    of_metric = [s for s in known if s.cls.name.lower() == re.split("[.:]", wanted)[0]]
    matches = [
        score for score in of_metric if score.spec.headline and wanted in _metric_names(score)
    ] or [score for score in known if wanted in _score_names(score)]
    matches = matches or list(_named_by_data(wanted, of_metric))
    if not matches:
        names = {score.name for score in known} | {score.cls.name for score in known}
        raise unknown("score", name, names)
    if len({score.cls for score in matches}) > MOST_METRICS:
        choices = ", ".join(dict.fromkeys(score.name for score in matches))
        raise InputError(f"Several metrics have a score '{name}'. Choose from: {choices}.")
    return matches


def _metric_names(score: Declared) -> list[str]:
    return [name.lower() for name in (score.cls.name, f"{score.cls.name}:{score.part.protocol}")]


def _score_names(score: Declared) -> list[str]:
    starts = (metric + sign for metric in _metric_names(score) for sign in ".:")
    title = as_title(score_phrase(score.cls.name, score.spec))
    return [title.lower(), *(start + score.spec.name.lower() for start in ("", *starts))]


def _named_by_data(wanted: str, of_metric: Sequence[Declared]) -> Iterator[Declared]:
    """Yield a score that only the data or an option gives, such as bios.gap_nurse."""
    name = wanted.partition(".")[2]
    for cls, part, _ in of_metric[:1]:
        if any(fnmatchcase(name, pattern) for pattern in part.meanings if pattern != "*"):
            yield Declared(cls, part, ScoreSpec(name=name, ideal=0, ranked=False))


def _declared(cls: type[Metric]) -> Iterator[Declared]:
    """Yield each score of each protocol, at the default options."""
    bias_type = (cls.bias_types or ("gender",))[0]
    for protocol in cls.protocols:
        # A plugin may have options without defaults.
        options = cls.Options.model_construct()
        with suppress(BiasBenchError):
            options = validated(cls.Options, cls.defaults("quick", bias_type), "")
        for part in cls(options, bias_type, protocol).cell_parts():
            yield from (Declared(cls, part, spec) for spec in part.scores)


def _on_score(by_protocol: Sequence[Declared]) -> str:
    cls, _, spec = by_protocol[0]
    protocols: dict[str, list[str]] = {}
    for score in by_protocol:
        protocols.setdefault(score.part.meaning(spec.name), []).append(score.part.protocol)
    lines = [
        meaning if len(protocols) == 1 else f"Under {', '.join(names)}: {meaning}"
        for meaning, names in protocols.items()
    ]
    role = f"It measures {spec.role}. " if spec.role else ""
    if spec.ranked:
        lines.append(role + ideal_sentence(spec))
    return _section(f"{as_title(score_phrase(cls.name, spec))} ({by_protocol[0].name})", lines)


def _section(title: str, lines: Sequence[str]) -> str:
    wrapper = textwrap.TextWrapper(WIDTH, "  ", "    ", break_on_hyphens=False)
    return "\n".join([title, *map(wrapper.fill, lines)])
