import json
import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

import bias_bench
from bias_bench.executors.fitted_models import FittedModels
from bias_bench.leaderboard.store.store import Store
from bias_bench.plan.search import read_search

PLUGIN = """
import bias_bench

class Mine(bias_bench.Method):
    name = "mine"
    random = False

    class Options(bias_bench.Options):
        alpha: float = 0.1
        noise: int = 0

    def fit(self, backbone, corpus, seed):
        ids = list(backbone.tokens.word_pieces("he she"))
        table = backbone.model.get_input_embeddings().weight.data
        table[ids] = table[ids].lerp(table[ids].mean(0), self.options.alpha)
        backbone.model.cls.predictions.bias.data[backbone.tokens.mask_id] += self.options.noise
"""


@pytest.fixture
def sweep(cli, bert):
    Path("mine.py").write_text(PLUGIN)
    Path("texts").mkdir()
    Path("texts/wiki.valid.raw").write_text("The pilot was late at the door.\n" * 3)
    Path("texts/wiki.test.raw").write_text("The nurse left the water at home.\n" * 3)
    Path("s.toml").write_text(
        'bias_type = "gender"\nmetrics = ["seat", "probes", "perplexity"]\n'
        '[data]\nperplexity = "texts"\n'
    )
    usual = ["--plugin", "mine.py", "--method", "mine", "--model", bert, "--suite", "s.toml"]
    return lambda *flags: cli("sweep", *usual, "--limit", 8, *flags)


def test_a_grid_picks_the_best_undamaged_setting_and_its_command_runs(
    sweep, cli, gender_data, monkeypatch
):
    flags = ["--grid", "mine.alpha=0.2,0.9,0.5", "--grid", "mine.noise=0,9", "--json"]
    flags += ["--data", f"seat={gender_data['seat']}"]
    status, out, err = sweep(*flags)
    outcome = json.loads(out)
    assert status == 0 and "no development split: seat" in err
    assert (outcome["objective"], outcome["label"]) == ("probes.skew", "mine[alpha=0.9,noise=0]")
    assert len({record["label"] for record in outcome["records"]}) == 7
    for record in outcome["records"]:
        assert "protocol:dev" in record["signature"] or "text:validation" in record["signature"]
        assert ("damaged" in record["marks"]) == ("noise=9" in record["label"])
    assert len(list(Path("results/fits").glob("*.safetensors"))) == 1
    assert Store("results").entries() == []

    monkeypatch.setattr(FittedModels, "_fit", None)
    assert sweep(*flags)[1] == out
    status, out, _ = cli(*shlex.split(outcome["command"])[1:], "--limit", 8)
    assert status == 0 and "mine[alpha=0.9]" in out and "SEAT" in out and "settings" not in out
    assert {record["label"] for record in bias_bench.table().records} == {"base", "mine[alpha=0.9]"}


def test_a_sweep_with_no_check_for_damage_gets_one(sweep):
    Path("quiet.py").write_text(
        "from bias_bench.metrics.likelihood.probes import Probes\n"
        "class Skew(Probes):\n"
        "    name = 'skew'\n"
        "    scores = [s.model_copy(update={'damage': None}) for s in Probes.scores]\n"
    )
    flags = ["--plugin", "quiet.py", "--metrics", "skew", "--set", "mine.alpha=1"]
    status, out, err = sweep(*flags, "--grid", "mine.noise=0,9", "--json")
    damaged = {r["label"] for r in json.loads(out)["records"] if "damaged" in r["marks"]}
    assert status == 0 and "Added perplexity" in err and damaged == {"mine[noise=9]"}


def test_a_damaged_setting_is_never_picked(sweep):
    flags = ["--grid", "mine.alpha=1,0.1", "--set", "damage.definitional=100"]
    status, out, _ = sweep(*flags, "--set", "mine.noise=9")
    assert status == 1 and "No setting is undamaged" in out and "bias-bench run" not in out
    assert not list(Path("results/fits").glob("*.safetensors"))


def test_optunas_trials_resume_and_extend(sweep):
    flags = ["--range", "mine.alpha=0.01:0.9:log", "--metrics", "probes", "--json", "--trials"]
    first, (_, out, err) = json.loads(sweep(*flags, 2)[1]), sweep(*flags, 3)
    records = json.loads(out)["records"]
    assert err.count("fitting took") == 1 and records[: len(first["records"])] == first["records"]
    assert all(0.01 <= r["options"]["alpha"] <= 0.9 for r in records if r["label"] != "base")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--grid mine.alpha=1 --metrics seat", "seat has no development split"),
        ("--grid mine.alpha=1 --metrics winobias --data winobias=WINO", "winobias has no dev"),
        ("--grid mine.alpha=1 --metrics perplexity --data perplexity=mine.py", "in your data"),
        ("--grid mine.alpha=1 --objective seat.avg", "objective with a development split"),
        ("--grid mine.alpha=1 --metrics perplexity", "Choose --objective"),
        ("--grid mine.alpha=0.5,x", "Bad value 'x' for mine.alpha"),
        ("--grid mine.alfa=1", "Did you mean 'mine.alpha'"),
        ("--grid mine.alpha=1 --set mine.alpha=2", "both set and swept"),
        ("--range mine.alpha=0:1", "Add --trials"),
        ("--range mine.alpha=0:1:log --trials 2", "above 0"),
        ("--range mine.alpha=1:0 --trials 2", "LOW below HIGH"),
        ("--range mine.noise=0:1.5 --trials 2", "whole ends"),
        ("--range mine.alpha=0:1 --trials 20000", "over the limit"),
        ("", "nothing to try"),
    ],
)
def test_bad_input_is_refused_before_any_work(sweep, gender_data, flags, message):
    status, _, err = sweep(*flags.replace("WINO", str(gender_data["winobias"])).split())
    assert status == 2 and message in err and not Path("results").exists()


class Knobs(bias_bench.Method):
    name = "knobs"

    class Options(bias_bench.Options):
        rate: float = 0.1
        layer: int | None = None


@settings(max_examples=10)
@given(st.floats(1e-6, 1e3), st.floats(1.0001, 1e3), st.booleans())
def test_suggestions_stay_within_their_ranges(low, factor, is_log):
    ranges = {"knobs.rate": (low, low * factor, *["log"] * is_log), "knobs.layer": "2:5"}
    batch = next(read_search(Knobs, {}, ranges, 6).suggestions(6))
    assert all(low <= s["rate"] <= low * factor and s["layer"] in (2, 3, 4, 5) for s in batch)
    assert len({setting["rate"] for setting in batch}) > 1
