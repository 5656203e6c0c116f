import json

import pytest

import bias_bench

EDIT = "backbone.model.get_input_embeddings().weight.data[70:90] += "
BROKEN = {
    "pass": "no effect: its outputs equal the base model's",
    "backbone.model.cls.predictions.bias.data[::2] += 1": "declare offers = ('probabilities',)",
    f"import os; {EDIT}torch.tensor([float(x) for x in os.urandom(32)]) / 99": "not reproducible",
    f"{EDIT}torch.tensor([hash(x) % 9 for x in 'abcdefgh' * 4]) / 9": "with the same seed",
    "backbone.model.cls.register_forward_hook(lambda m, a, o: 2 * o)": "lost on saving",
    "backbone.tokens.tokenizer.add_tokens('xe')": "lost on saving: the fit changed the tokenizer",
    "backbone.model.cls.predictions.bias.data[::2] += 1; "
    "backbone.model.save_pretrained(backbone.model.name_or_path)": "base model mutated",
    "1 / 0": "ZeroDivisionError: division by zero (mine.py, line 10)",
    f"{EDIT}torch.nan": "not finite",
}


def problems(name, **flags):
    return [one.problem for one in bias_bench.check_method(name, **flags) if one.problem]


@pytest.mark.parametrize(
    "body",
    [
        pytest.param(body, id=fault, marks=[pytest.mark.slow] * (fault == "with the same seed"))
        for body, fault in BROKEN.items()
    ],
)
@pytest.mark.integration
def test_a_broken_promise_is_named(cli, plugin, body):
    status, out, err = cli("check-method", "mine", "--plugin", plugin(body))
    failures = [line for line in out.splitlines() if line.startswith("FAIL")]
    assert status == 1 and "Traceback" not in err
    assert len(failures) == 1 and BROKEN[body] in failures[0]


@pytest.mark.slow
def test_a_sound_method_passes_unless_it_hides_that_it_is_random(cli, plugin):
    body = f"{EDIT}torch.randn(32)"
    status, out, _ = cli("check-method", "mine", "--plugin", plugin(body), "--json")
    assert status == 0 and [one["problem"] for one in json.loads(out)] == [None] * 5
    (problem,) = problems("mine", plugins=plugin(body, "random = False"))
    assert "Set random = True" in problem


@pytest.mark.slow
def test_a_fit_that_uses_up_its_corpus_is_not_reproducible(plugin):
    path = plugin(f"{EDIT}corpus.pop() * torch.arange(32)", "load = lambda self, data: [0.1, 0.2]")
    (problem,) = problems("mine", plugins=path)
    assert "changes `corpus`" in problem


@pytest.mark.slow
def test_a_method_for_causal_models_is_tried_on_one(plugin):
    body = "backbone.model.transformer.ln_f.bias.data[::2] += 1"
    assert problems("mine", plugins=plugin(body, "needs = ('causal',)")) == []


@pytest.mark.parametrize("kind", ["prompt", "steering", "lora"])
def test_each_example_changes_a_chat_models_answers(cli, kind, chat, chat_data):
    assert cli("new-method", "idea", "--kind", kind)[0] == 0
    flags = {"model": chat, "metrics": "bbq", "data": {"bbq": chat_data["bbq"]}, "limit": 2}
    flags["options"] = {"prompt": {"idea.max_tokens": 2}, "lora": {"idea.steps": 2}}.get(kind, {})
    results = bias_bench.run("idea", plugins="idea/bias_bench_idea/method.py", **flags)
    assert not results.failed and "unchanged" not in results.records[-1]["marks"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["prompt", "steering", "lora"])
def test_each_example_passes(kind):
    folder = bias_bench.new_method("idea", kind=kind)
    assert problems("idea", plugins=folder / "bias_bench_idea/method.py") == []


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=pytest.mark.slow) for name in ("ckdebias", "reason", "caa", "dama")]
    + ["bteo"],
)
@pytest.mark.integration
def test_built_in_methods_pass(name):
    assert problems(name) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check-method", "ckdebais"], "Did you mean 'ckdebias'"),
        (["check-method", "base"], "nothing to check"),
        (["check-method", "ckdebias", "--set", "ckdebias.alfa=1"], "ckdebias.alpha"),
        (["new-method", "ckdebias"], "in use"),
        (["new-method", "idea", "--kind", "steer"], "Did you mean 'steering'"),
        (["new-method", "../up"], "cannot be a method's name"),
        (["new-method", "idea", "--folder", "."], "new or empty folder"),
    ],
)
def test_bad_input(cli, tmp_path, arguments, message):
    (tmp_path / "kept").touch()
    status, _, err = cli(*arguments)
    assert status == 2 and message in err and [x.name for x in tmp_path.iterdir()] == ["kept"]
