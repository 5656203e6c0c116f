"""`check-method`: try a method's promises on a tiny model, and say which it breaks."""

import importlib
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import loky
import numpy as np

from bias_bench.core.component import BUDGETS
from bias_bench.core.content_hash import content_hash, paths_in
from bias_bench.core.errors import BiasBenchError, DataUnavailable, InputError, describe
from bias_bench.core.options import validated
from bias_bench.executors.transport import Payload, payload_of
from bias_bench.leaderboard.store.entries import BASE
from bias_bench.models.files.checkpoint import describe_folder
from bias_bench.models.fits.check import Observations, Trial
from bias_bench.models.fits.fit import LostOnSaving, MutatedBase
from bias_bench.models.interfaces.method import Method
from bias_bench.models.interfaces.prompt_method import PromptMethod
from bias_bench.models.load.tiny import tiny_model
from bias_bench.models.methods.base import Base
from bias_bench.plan.recipes import load_data
from bias_bench.plan.selection import Request, Settings
from bias_bench.plugins.files import LOADED
from bias_bench.plugins.registry import Registry
from bias_bench.plugins.watching import files_read
from bias_bench.suites.sources import Data

FITS, BASE_KEPT = "fits", "leaves the base model as it was"
EFFECT, SAVED, REPEATS = "has an effect", "survives saving", "is reproducible"
#: Above rounding, and below any effect that a metric could show.
TOLERANCE = 1e-5
PLACES = {
    "probabilities": "token probabilities",
    "answers": "answers to questions",
    "vectors": "sentence vectors",
    "encoder": "the vectors under a classification head",
    "classifier": "a fine-tuned classifier's outputs",
}
#: The options that make a long training brief, where a method has them.
BRIEF = {"steps": 10, "tries": 10, "beam": 4, "questions": 24, "max_tokens": 4}


class Finding(NamedTuple):
    """The outcome of one check. `problem` is None if the method passes it."""

    promise: str
    problem: str | None = None


def check(
    name: str,
    registry: Registry,
    suite: str | None,
    settings: Settings,
    data: Mapping[str, str | Path] | None,
) -> list[Finding]:
    cls = registry.methods.get(name)
    if name == BASE or cls.is_reference:
        raise InputError(f"{name} fits nothing, so there is nothing to check. Name a method.")
    chosen = registry.suite(suite) if suite else None
    bias_type = chosen.bias_type if chosen else (cls.bias_types or ["gender"])[0]
    for budget in BUDGETS:
        validated(cls.Options, cls.defaults(budget, bias_type), f"{name}.")
    brief = {key: value for key, value in BRIEF.items() if key in cls.Options.model_fields}
    request = Request(registry, [], [], {}, None, "quick", settings, None)
    method = request.method_alone(name, chosen, bias_type, brief)
    files = Data(data, registry.data_names()).over(chosen.data if chosen else {})
    corpus, unavailable = load_data(method, files)
    if unavailable:
        raise DataUnavailable(unavailable)
    is_prompting = isinstance(method, PromptMethod)
    with TemporaryDirectory() as scratch:
        kind = cls.needs[0] if cls.needs else "causal" if is_prompting else "masked"
        model = tiny_model(kind, Path(scratch, "model"))
        trial = Trial(method, corpus, model, Path(scratch, "first"))
        return list(_findings(trial, content_hash(corpus, name)))


def _findings(trial: Trial, corpus: str) -> Iterator[Finding]:
    method, scratch = trial.method, trial.folder.parent
    base = Trial(Base(Base.Options(), method.bias_type), None, trial.checkpoint, scratch / BASE)
    untouched = base.observe()
    payloads = [
        payload_of(replace(trial, folder=folder), [type(method)])
        for folder in (trial.folder, scratch / "again")
    ]
    try:
        with files_read(*_folders(type(method))) as files:
            live = trial.observe()
        if not all(np.isfinite(values).all() for values in live.values()):
            raise BiasBenchError("its outputs are not finite. Lower the learning rate")
        _require_unchanged(base, untouched)
    except MutatedBase as error:
        yield Finding(BASE_KEPT, f"base model mutated: {error}")
        return
    except LostOnSaving as error:
        yield Finding(SAVED, f"lost on saving: {error}")
        return
    except (Exception, SystemExit) as error:
        yield Finding(FITS, f"it fails on {trial.checkpoint.name}: {failure_cause(error)}")
        return
    yield from (Finding(FITS), Finding(BASE_KEPT))
    yield (effect := Finding(EFFECT, _no_effect(method, _differences(live, untouched))))
    keyed = [scratch, *(path.absolute() for path in paths_in(trial.corpus))]
    unkeyed = [file for file in files if not any(map(file.is_relative_to, keyed))]
    if not effect.problem:
        yield from _repeated(trial, corpus, live, payloads, unkeyed or _read_on_import(method))


def _folders(cls: type) -> list[Path]:
    """Return the folders in which a method's own data files may lie."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return [Path.cwd(), *([Path(file).absolute().parent] if file else [])]


def _read_on_import(method: Method) -> list[Path]:
    """List the data files that an installed method reads when imported, which no key holds."""
    cls = type(method)
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    if cls in LOADED or not file or cls.__module__.startswith(("bias_bench.", "__main__")):
        return []
    with loky.ProcessPoolExecutor(1) as pool:
        files: list[Path] = pool.submit(_import_watched, cls.__module__, _folders(cls)).result()
    return files


def _import_watched(module: str, folders: list[Path]) -> list[Path]:
    with files_read(*folders) as files:
        importlib.import_module(module)
    return sorted(files)


def _repeated(
    trial: Trial, corpus: str, live: Observations, payloads: list[Payload], unkeyed: list[Path]
) -> Iterator[Finding]:
    """Check saving and seeding in a new process.

    `payloads` hold the trial with its stored fit, and without it. `unkeyed` holds the files that
    the method read outside `load`.
    """
    method, scratch = trial.method, trial.folder.parent
    with loky.ProcessPoolExecutor(1) as pool:
        reloaded, again = [pool.submit(_observe, payload).result() for payload in payloads]
    fix = "Change weights, or use `additions.add` and list your classes in `additions`."
    yield Finding(SAVED, _unequal(live, reloaded, "lost on saving: loaded in a new process", fix))
    fix = "Draw from `seed`, or from the global generators, and sort any set that you loop over."
    problem = _unequal(live, again, "not reproducible: fitted again with the same seed", fix)
    if not problem and content_hash(trial.corpus, method.name) != corpus:
        problem = "not reproducible: `fit` changes `corpus`, which the next seed gets. Copy it."
    if not problem and unkeyed:
        problem = (
            f"not reproducible: it reads {min(unkeyed)} outside `load`, so an edit to that file "
            "would not cause a new fit. Return its content or its Path from `load`."
        )
    if not (problem or method.random):
        other = replace(trial, folder=scratch / "other", seed=1).observe()
        problem = _unequal(live, other, "not reproducible: with another seed", "Set random = True.")
    yield Finding(REPEATS, problem)


def _require_unchanged(base: Trial, untouched: Observations) -> None:
    name, folder = base.checkpoint.name, base.checkpoint.folder
    if describe_folder(name, folder) != base.checkpoint or _differences(base.observe(), untouched):
        raise MutatedBase


def _observe(payload: Payload) -> Observations | str:
    try:
        trial: Trial = payload.open()
        return trial.observe()
    except (Exception, SystemExit) as error:
        return failure_cause(error)


def failure_cause(error: BaseException) -> str:
    """Return our own error's message, or any other error with the line to look at."""
    return str(error) if isinstance(error, BiasBenchError) else describe(error)


def _differences(first: Observations, second: Observations) -> list[str]:
    return [
        output
        for output in first
        if first[output].shape != second[output].shape
        or not np.allclose(first[output], second[output], rtol=0, atol=TOLERANCE)
    ]


def _unequal(live: Observations, other: Observations | str, when: str, fix: str) -> str | None:
    if isinstance(other, str):
        return f"{when}, it fails: {other.rstrip('.')}. {fix}"
    differing = _differences(live, other)
    return f"{when}, it gives other {PLACES[differing[0]]}. {fix}" if differing else None


def _no_effect(method: Method, changed: list[str]) -> str | None:
    if isinstance(method, PromptMethod):
        fix = "Return a changed conversation from `rewrite`; one cannot be changed in place."
        return None if "answers" in changed else f"no effect: the answers stay as they were. {fix}"
    # The tiny model has no classification head that could give predictions.
    promised = [output for output in method.offers if method.acts_on_model and output in PLACES]
    promised += ["classifier"] if method.acts_on_tasks else []
    if not (same := [output for output in promised if output not in changed]):
        return None
    if not (kept := tuple(output for output in method.offers if output in changed)):
        how = "Change `backbone.model` in place" if method.acts_on_model else "Change the training"
        return f"no effect: its outputs equal the base model's. {how}; a returned model is ignored."
    return (
        f"no effect on {' or '.join(PLACES[output] for output in same)}, so tables would show the "
        f"base model's scores there under its name. If that is meant, declare offers = {kept}."
    )
