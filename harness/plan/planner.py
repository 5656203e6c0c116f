"""Turn a `RunConfig` into jobs: resolve its names, read its data and list its rows."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from bias_bench.core.capabilities import ModelInfo, as_info
from bias_bench.core.errors import InputError
from bias_bench.core.options import Options
from bias_bench.leaderboard.store.entries import CHECKPOINT
from bias_bench.models.backends.source import ModelSource
from bias_bench.models.files.options import EndpointOptions, ModelOptions
from bias_bench.plan.config import RunConfig, SuiteOptions
from bias_bench.plan.inputs import Inputs, make_jobs, read_inputs, restricted
from bias_bench.plan.jobs import Job
from bias_bench.plan.selection import Request, Settings, read_variants
from bias_bench.plugins.registry import Registry
from bias_bench.suites.sources import Data


def request_of(config: RunConfig) -> Request:
    """Load the run's plugins, and gather the names and options that select its work."""
    if twice := config.checkpoints.keys() & config.variants.keys():
        raise InputError(f"'{twice.pop()}' names both a variant and a checkpoint. Rename one.")
    checkpoints = config.checkpoints.items()
    external = {row: {"method": CHECKPOINT, "model": str(model)} for row, model in checkpoints}
    settings, variants = Settings(config.options), read_variants(config.variants | external)
    names = config.suite, config.method, variants, config.metrics, config.budget
    flags = config.limit, bool(config.control), config.mixed_precision
    files = [name for name, path in config.data.items() if Path(path).expanduser().is_file()]
    suite = suite_options(settings)
    user_data = suite.bias_type, list(config.data), files
    model_options(settings)
    registry = Registry(config.plugins)
    chosen_sources(config, registry, settings)
    request = Request(registry, *names, settings, *flags, *user_data)
    return replace(request, transfer=suite.transfer)


def suite_options(settings: Settings) -> SuiteOptions:
    """Return what `--bias-type` and `--baselines` have set."""
    options: SuiteOptions = settings.options("suite", SuiteOptions, {}, {})
    return options


def model_options(settings: Settings) -> tuple[ModelOptions, EndpointOptions]:
    """Return what flags such as `--dtype` and `--endpoint` have set."""
    model = settings.options("model", ModelOptions, {}, {})
    endpoint = settings.options("endpoint", EndpointOptions, {}, {})
    for name in () if endpoint.url is not None else endpoint.model_fields_set - {"url"}:
        raise InputError(f"--{name.replace('_', '-')} needs --endpoint URL. Add that flag.")
    return model, endpoint


def chosen_sources(
    config: RunConfig, registry: Registry, settings: Settings
) -> list[tuple[type[ModelSource], Options, list[str]]]:
    """Return the source of each model that a run names, with its options and its models' names."""
    names = config.model if isinstance(config.model, list) else []
    if model_options(settings)[1].url is not None:
        parts = [("endpoint", name) for name in names]
    else:
        parts = [_source_and_model(name) for name in names]
    chosen = []
    for name, together in groupby(parts, itemgetter(0)):
        cls = registry.sources.get(name)
        has_options = cls.Options.model_fields
        options = settings.options(name, cls.Options, {}, {}) if has_options else cls.Options()
        chosen.append((cls, options, [model for _, model in together]))
    return chosen


def _source_and_model(name: str) -> tuple[str, str]:
    """Split SOURCE:MODEL. A Hub id holds no colon, and a Windows drive has only one letter."""
    match = re.fullmatch(r"(\w[\w-]+):(.+)", name)
    return (match[1], match[2]) if match and not Path(name).exists() else ("local", name)


class Planner:
    """Plans one run. It reads the data once for each kind of model, and loads no model."""

    def __init__(self, config: RunConfig) -> None:
        self.config, self.request = config, request_of(config)
        self.data = Data(config.data, self.request.registry.data_names())
        self._inputs: dict[ModelInfo, Inputs] = {}

    def check(self) -> None:
        """Refuse bad data, and options that suit no kind of model, before a model is fetched."""
        refusals = []
        for kind in (as_info("masked"), as_info("causal")):
            try:
                self.request.select(kind)
            except InputError as error:
                refusals.append(error)
            else:
                self._read(kind)
                return
        raise refusals[0]

    def jobs(self, sources: Sequence[ModelSource]) -> list[Job]:
        """List the jobs of the run, given its models."""
        inputs = restricted({model: self._read(model.info) for model in sources}, self.config.only)
        return make_jobs(inputs, self.config.seeds, self.config.budget)

    def _read(self, model: ModelInfo) -> Inputs:
        kind = replace(model, name="", fingerprint="")
        if kind not in self._inputs:
            selections, budget = self.request.select(kind), self.config.budget
            self._inputs[kind] = read_inputs(selections, self.data, budget, kind)
        return self._inputs[kind]
