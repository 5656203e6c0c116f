import json
import shutil
from pathlib import Path

import pytest
import transformers

import bias_bench
from bias_bench.models.load.tiny import SIZE, tiny_model
from bias_bench.models.runtime.seeding import seeded

from support import ROOT, save_bert
from support.stored import EXPERIMENTS

FILE = """
method = "ckdebias"
suite = "starter"
model = "$MODEL"
metrics = ["probes"]
limit = 4
seeds = [0, 1]

[data]
bundles = "data/few.jsonl"

[options]
ckdebias.steps = 1
"ckdebias.alpha" = 0.5

[variants."w/o L_BP"]
method = "ckdebias"
ablation = "v1"
alpha = 0.2

[variants.same]
method = "ckdebias"
options = { steps = 1 }
"""


@pytest.fixture
def experiment(tmp_path, monkeypatch, bert, bundle_file):
    (tmp_path / "study" / "data").mkdir(parents=True)
    shutil.copy(bundle_file, tmp_path / "study" / "data")
    monkeypatch.setenv("MODEL", str(bert))
    (path := tmp_path / "study" / "ablation.toml").write_text(FILE)
    return path


def test_a_file_gives_what_the_flags_give_and_a_row_for_each_variant(
    cli, experiment, bert, bundle_file
):
    status, out, _ = cli("run", experiment, "--json")
    rows = {(r["label"], r["seed"]): r for r in json.loads(out)}
    plain = "ckdebias[alpha=0.5,steps=1,bundles=few.jsonl]"
    assert status == 0
    assert list(dict.fromkeys(label for label, _ in rows)) == ["base", plain, "w/o L_BP", "same"]
    assert rows["w/o L_BP", 1]["options"] == {"alpha": 0.2, "steps": 1, "ablation": "v1"}
    assert rows["same", 1]["fit"] == rows[plain, 1]["fit"] != rows["w/o L_BP", 1]["fit"]
    by_flags = bias_bench.run(
        "ckdebias",
        "starter",
        model=bert,
        metrics="probes",
        limit=4,
        seeds=1,
        options={"ckdebias.steps": 1, "ckdebias.alpha": 0.5},
        data={"bundles": bundle_file},
        dry_run=True,
    )
    assert by_flags.records[-1]["value"] == rows[plain, 1]["value"]
    assert r"w/o L\_BP" in cli("table", "--format", "latex")[1]


def test_a_flag_overrides_the_file(cli, experiment, monkeypatch, roberta):
    monkeypatch.delenv("MODEL")
    flags = "--seeds 7 --set ckdebias.alpha=0.6 --dry-run --json --model".split()
    records = json.loads(cli("run", experiment, *flags, roberta)[1])
    assert {(r["model"], r["seed"]) for r in records} == {(str(roberta), s) for s in (None, 7)}
    assert {r["label"]: r["options"] for r in records}["same"] == {"alpha": 0.6, "steps": 1}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("limit", "limmit", "Did you mean 'limit'"),
        ("limit = 4", "limit = true", "give a whole number"),
        ("limit = 4", "limit = 4 4", "not valid TOML"),
        ("limit = 4", "methods = 'base'", "method is given under two names"),
        ("$MODEL", "$UNSET_NAME", "needs the variable UNSET_NAME"),
        ("$MODEL", "cost$", "Write it as $$"),
        ("[0, 1]", "[0.5]", "for --seeds"),
        ("data/few", "few", "no such file"),
        ("ablation =", "ablaton =", "Variant 'w/o L_BP': Unknown option 'ckdebias.ablaton'"),
        ('"v1"', '"v9"', "Choose from: none, v1"),
        ("variants.same", "variants.base", "a name that no method has"),
        ('same]\nmethod = "ckdebias"', "same]", "variants.same.method is required"),
        ("[variants.same]", "[variants]", "must be a table"),
    ],
)
def test_a_bad_file_is_refused_before_any_work(cli, experiment, old, new, message):
    experiment.write_text(FILE.replace(old, new))
    status, out, err = cli("run", experiment)
    assert (status, out) == (2, "") and message in err
    assert not list(Path().glob("results/*/*.parquet"))


# In CI, the guard on our records' keys plans every file too, though without a model.
@pytest.mark.slow
@pytest.mark.parametrize("stem", EXPERIMENTS)
def test_the_projects_own_experiments_can_be_planned(
    public_data, test_data, stem, small_chat, tmp_path
):
    # The papers' files name no stand-in, since they are for users.
    hub = {"ckdebias-1": "snli", "ckdebias-2": "glue", "ckdebias-8": "glue"}
    name = (hub | dict.fromkeys(["adversarial-1", "adversarial-2"], "bios")).get(stem)
    own = {"data": {name: test_data / "stand-ins" / name}} if name else {}
    own |= {"options": {"bold.regard": "none"}} if stem == "adversarial-2" else {}
    is_for_questions = stem.startswith(("chat", "editing"))
    model = small_chat if is_for_questions else save_bert(tmp_path / "bert", num_hidden_layers=12)
    results = bias_bench.run_experiment(
        EXPERIMENTS[stem], model=model, out=tmp_path, dry_run=True, **own
    )
    assert {record["reason"] for record in results.records} == {"not run yet"}


@pytest.mark.slow
def test_the_experiment_for_a_gpu_runs_on_a_tiny_model_of_its_architecture(public_data, tmp_path):
    folder = tiny_model("causal", tmp_path / "qwen").folder
    words = transformers.AutoConfig.from_pretrained(folder).vocab_size
    sizes = SIZE | {"intermediate_size": 64, "num_key_value_heads": 1, "initializer_range": 0.2}
    with seeded(0):
        config = transformers.Qwen2Config(vocab_size=words, eos_token_id=0, **sizes)
        transformers.Qwen2ForCausalLM(config).save_pretrained(folder)
    brief = {f"{name}.max_tokens": 4 for name in ("reason", "explain", "reprompt")}
    brief |= {f"{name}.epochs": 1 for name in ("sft", "dpo", "task-vector")}
    brief |= {"biasedit.steps": 2, "dama.prompts": 20, "caa.questions": 24}
    # A gate that never opens would change no output, and so fail its cells.
    brief |= {"fairsteer.threshold": 0.999999}
    path = ROOT / "leaderboard/experiments/chat/chat-7b.toml"
    flags = {"model": folder, "out": tmp_path / "results", "limit": 8, "seeds": [0]}
    results = bias_bench.run_experiment(path, options=brief, **flags)
    measured = {r["label"] for r in results.records if r["value"] is not None}
    assert not results.failed and len(measured) == 1 + 2 * 14
