"""A protocol whose rows or scores change must raise its version, or old cells would be reused."""

import json

import pytest

import golden


@pytest.mark.parametrize("name", golden.PROTOCOLS)
def test_a_protocol_scores_as_its_version_did(name):
    assert golden.path_of(name).is_file(), f"{name} has no pinned outputs: run `make golden`"
    pinned, current = json.loads(golden.path_of(name).read_text()), golden.compute(name)
    assert (change := golden.unannounced_change(name, pinned, current)) is None, change
    assert current["version"] == pinned["version"], "run `make golden`"
    assert current["outputs"].keys() == pinned["outputs"].keys(), "run `make golden`"
    assert current["cell_version"] == pinned["cell_version"], "run `make golden`"
