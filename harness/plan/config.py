"""`RunConfig` holds what a user asks of a run, from flags, an experiment file or Python."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StringConstraints, field_validator

from bias_bench.core.errors import InputError
from bias_bench.core.options import Options
from bias_bench.models.files.checkpoint import DEFAULT_MODEL
from bias_bench.models.runtime.context import CHECKPOINT_MINUTES
from bias_bench.plugins.registry import Plugin
from bias_bench.suites.suite import Suite

Names = str | Iterable[str]
Plugins = Plugin | Iterable[Plugin]
BiasType = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=1)]
MAX_SEED = 2**32 - 1


def names_in(given: Any, flag: str, required: bool = True) -> list[str]:
    """Return a list of names, from one or from comma-separated text."""
    parts = given.split(",") if isinstance(given, str) else given
    parts = list(parts) if isinstance(parts, Iterable) else [parts]
    if not all(isinstance(part, str | Path) for part in parts):
        raise InputError(f"Bad value {given!r} for {flag}: give names.")
    names = list(dict.fromkeys(filter(None, (str(part).strip() for part in parts))))
    if required and not names:
        raise InputError(f"{flag} is empty. Name one at least.")
    return names


def seeds_in(given: Any) -> list[int]:
    many = isinstance(given, Iterable) and not isinstance(given, str)
    texts = names_in([str(seed) for seed in given] if many else str(given), "--seeds")
    if not all(text.isdecimal() and len(text) <= 10 and int(text) <= MAX_SEED for text in texts):
        raise InputError(
            f"Bad value {given!r} for --seeds: give whole numbers from 0 to {MAX_SEED}, like 0,1,2."
        )
    return list(dict.fromkeys(map(int, texts)))


def plugins_in(given: Plugins) -> Iterable[Plugin]:
    return [given] if isinstance(given, str | Path | type | Suite) else given


def _names(flag: str, required: bool = True) -> BeforeValidator:
    return BeforeValidator(lambda given: names_in(given, flag, required))


class SuiteOptions(Options, frozen=True):
    """The options `suite.NAME`, for which `--bias-type` and `--baselines` are short.

    With `transfer`, a method may use its English words though a metric is in another language.
    """

    bias_type: BiasType | None = None
    baselines: bool = False
    transfer: bool = False


class Execution(Options, frozen=True):
    """How a run is spread over processes and machines. None of this is part of any key."""

    executor: Literal["local", "slurm"] = "local"
    jobs: int | None = Field(None, ge=1, le=1000, strict=True)
    processes: int = Field(1, ge=1, le=64, strict=True)
    checkpoint_minutes: float = Field(CHECKPOINT_MINUTES, ge=0)


class RunConfig(Execution, frozen=True):
    """The checked arguments of `bias_bench.run`, which documents them.

    Do not add to them: a new setting is a key of `options`, as `damage.lm` and `slurm.time` are.
    """

    method: Annotated[list[str], _names("--method", required=False)] = []
    suite: Annotated[list[str], _names("--suite")] = ["gender"]
    #: A list of names, or one model in memory.
    model: Any = [DEFAULT_MODEL]
    tokenizer: Any = None
    seeds: Annotated[list[int], BeforeValidator(seeds_in)] = [0]
    budget: str = "quick"
    metrics: Annotated[list[str], _names("--metrics")] | None = None
    options: dict[str, Any] = {}
    variants: dict[str, Any] = {}
    data: dict[str, str | Path] = {}
    limit: int | None = Field(None, ge=1, strict=True)
    device: Annotated[str, BeforeValidator(str)] | None = None
    plugins: Annotated[Any, BeforeValidator(plugins_in)] = ()
    out: str | Path = "results"
    dry_run: bool | None = False
    control: bool | None = False
    mixed_precision: str | None = None
    checkpoints: dict[str, str | Path] = {}
    only: dict[str, Annotated[list[str], _names("only")]] = {}

    @field_validator("options", "variants", "data", "checkpoints", "only", mode="before")
    @classmethod
    def _none_is_empty(cls, given: Any) -> Any:
        return {} if given is None else given

    @field_validator("model")
    @classmethod
    def _model_names(cls, given: Any) -> Any:
        is_object = not isinstance(given, str | Path | list | tuple | int | float)
        return given if is_object else names_in(given, "--model")

    @property
    def execution(self) -> Execution:
        return Execution(**self.model_dump(include=set(Execution.model_fields)))
