"""A method whose fits change must raise its `fit_version`, or stored fits would be reused."""

import json

import pytest

import golden


@pytest.mark.parametrize("name", golden.METHODS)
def test_a_method_fits_as_its_version_did(name):
    assert golden.path_of(name).is_file(), f"{name} has no pinned outputs: run `make golden`"
    pinned, current = json.loads(golden.path_of(name).read_text()), golden.compute(name)
    assert (change := golden.unannounced_change(name, pinned, current)) is None, change
    assert current["version"] == pinned["version"], "run `make golden`"
    assert current["outputs"].keys() == pinned["outputs"].keys(), "run `make golden`"


def test_make_golden_changes_numbers_only_under_a_new_version(monkeypatch, tmp_path):
    path = tmp_path / "cda.json"
    pin = {"version": 1, "keys": {"quick": "a"}, "outputs": {"default": [1.0, 2.0]}}
    monkeypatch.setattr(golden, "path_of", lambda name: path)
    monkeypatch.setattr(golden, "compute", lambda name: pin)
    assert golden.update("cda") is None
    written = path.read_text()
    pin["outputs"] = {"default": [1.0, 2.0001]}
    assert golden.update("cda") is None and path.read_text() == written
    pin["keys"] = {"quick": "b"}
    assert "key of cda changed" in golden.update("cda")
    pin["outputs"] = {"default": [1.0, 2.1]}
    assert "raise `fit_version`, then `make golden`" in golden.update("cda")
    assert path.read_text() == written
    pin["version"] = 2
    assert golden.update("cda") is None and json.loads(path.read_text()) == pin
