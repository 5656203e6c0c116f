"""The settings of fine-tuning that depend on the model."""

import pytest

import bias_bench

from support import save_masked


@pytest.mark.parametrize(
    ("architecture", "flags", "expected"),
    [
        ("distilbert", {}, 1e-4),
        ("albert", {}, 2e-5),
        ("albert", {"options": {"bios.lr": 1e-4}}, 1e-4),
        ("albert", {"budget": "paper"}, 1e-5),
    ],
)
def test_a_repeated_block_trains_more_gently(tmp_path, bios_file, architecture, flags, expected):
    model = save_masked(tmp_path / "model", architecture)
    results = bias_bench.run(model=model, metrics="bios", data={"bios": bios_file}, **flags)
    assert [entry.cell.signature.options["lr"] for entry in results.entries] == [expected]
