"""A method with its data read, its content key, and its label in tables."""

from dataclasses import replace
from typing import Any

from pydantic_core import to_jsonable_python

from bias_bench.core.errors import BiasBenchError, DataUnavailable, InputError, describe
from bias_bench.core.files import digest
from bias_bench.core.progress import notice
from bias_bench.core.reading import first_few
from bias_bench.core.work import texts_in
from bias_bench.leaderboard.store.entries import BASE
from bias_bench.metrics.shared.metric import Metric
from bias_bench.models.interfaces.method import Method
from bias_bench.models.methods.control import Control, MatchedControl, control_of
from bias_bench.plan import keys
from bias_bench.plan.jobs import Recipe
from bias_bench.suites.sources import Data

LONGEST_TEXT = 80


def make_recipe(method: Method, data: Data, budget: str) -> Recipe:
    """Read a method's data and compute its key."""
    if method.name == BASE or method.is_reference:
        return Recipe(method, None, None, method.name, method.name, {})
    asked_before = len(data.asked)
    corpus, unavailable = load_data(method, data)
    if not type(method).__module__.startswith("bias_bench."):
        _refuse_test_texts(method, corpus, data, is_public=not data.given_since(asked_before))
    options = method.options.to_dict()
    by_budget = method.defaults(budget, method.bias_type)
    fields = method.Options.model_fields.items()
    defaults = {f.alias or name: f.get_default(call_default_factory=True) for name, f in fields}
    defaults = to_jsonable_python(defaults | by_budget, fallback=str)
    changed = {name: value for name, value in options.items() if value != defaults[name]}
    implied = defaults | method.preset_options(options)
    shown = [(name, value) for name, value in options.items() if value != implied[name]]
    shown += [
        (n, path.name) for n, path in data.overrides.items() if n in data.asked[asked_before:]
    ]
    if by_budget != method.defaults("quick", method.bias_type):
        shown.append(("budget", budget))
    details = ",".join(f"{name}={_in_label(value)}" for name, value in shown)
    label = f"{method.name}[{details}]" if details else method.name
    return Recipe(method, corpus, unavailable, keys.recipe_key(method, corpus), label, changed)


def _refuse_test_texts(method: Method, corpus: Any, data: Data, is_public: bool) -> None:
    if leaked := next((t for t in texts_in(corpus) if data.is_test_text(t, is_public)), None):
        raise InputError(
            f"{method.name} would train on {first_few([leaked])}, which this run tests on. Remove "
            "it from the data, or have `load` leave out each text for which `data.is_test_text`."
        )


def _in_label(value: object) -> str:
    """Shorten a long text, such as a prompt. Its hash still tells it from others."""
    is_long = isinstance(value, str) and (len(value) > LONGEST_TEXT or "\n" in value)
    if not is_long or " " not in (text := " ".join(str(value).split())):
        return str(value)
    return f"{text[: LONGEST_TEXT // 3].rstrip()}…{digest(value)[:6]}"


def control_recipe(recipe: Recipe, data: Data, budget: str) -> Recipe | None:
    """Return the row that `--control` adds for another."""
    control, label = control_of(recipe.method), f"{Control.name}({recipe.label})"
    if control and (control.is_control or isinstance(control, MatchedControl)):
        return replace(recipe, method=control, label=label, key=keys.control_key(recipe.key))
    if control:
        return replace(make_recipe(control, data, budget), label=label)
    if recipe.method.name not in (BASE, Control.name):
        notice(f"{recipe.label} has no control, since it declares no training text.")
    return None


def load_data(owner: Method | Metric, data: Data) -> tuple[Any, str | None]:
    """Return the data of a method or a metric, or else the reason why it is out of reach."""
    try:
        with data.reporting():
            return owner.load(data), None
    except DataUnavailable as error:
        return None, str(error)
    except BiasBenchError:
        raise
    except Exception as error:
        raise InputError(f"{owner.name}.load failed: {describe(error)}") from error
