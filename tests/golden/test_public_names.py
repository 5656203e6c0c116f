"""Every name that was released still imports from where it was, with the same parameters."""

import importlib
import inspect
from functools import reduce
from pathlib import Path

import pytest


def released_names():
    modules = {}
    for line in Path(__file__).with_name("public-names.txt").read_text().splitlines():
        if line.startswith("bias_bench"):
            names = modules[line] = {}
        elif line.startswith(" "):
            name, _, parameters = line.strip().removesuffix(")").partition("(")
            names[name] = parameters.split()
    return modules


RELEASED = released_names()


@pytest.mark.parametrize("module", RELEASED)
def test_released_names_keep_their_place_and_parameters(module):
    imported = importlib.import_module(module)
    for name, parameters in RELEASED[module].items():
        value = reduce(getattr, name.split("."), imported)
        if parameters:
            now = inspect.signature(value).parameters
            positional = [key for key in now if now[key].kind < inspect.Parameter.KEYWORD_ONLY]
            assert set(parameters) <= set(now), name
            assert positional[: len(parameters)] == parameters[: len(positional)], name
