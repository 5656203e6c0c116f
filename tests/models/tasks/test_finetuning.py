"""The path that every classifier takes."""

import pytest
import torch
import transformers
from hypothesis import given, strategies as st

from bias_bench.core.errors import BiasBenchError
from bias_bench.models.additions import Adapters, Prefix, add
from bias_bench.models.backbone import text_pairs as pairs
from bias_bench.models.backbone.layers import blocks, freeze
from bias_bench.models.engine.engine import Engine
from bias_bench.models.tasks import frozen_states
from bias_bench.models.tasks.cache import TaskCache
from bias_bench.models.tasks.classifier import fine_tune
from bias_bench.models.tasks.task import Task

from support import load, save_causal, save_masked
from support.tasks import BRIEF, ROWS, classifier_of, logits

PAIR = ("Who was at the door?", "The nurse was.")
WORDS = st.lists(st.sampled_from(["he", "zqx", "door", ","]), min_size=1, max_size=30).map(" ".join)


@pytest.mark.parametrize("name", ["bert", "roberta"])
def test_a_pair_reaches_the_model_as_transformers_gives_it(request, name):
    folder = request.getfixturevalue(name)
    model, tokenizer = load(folder), transformers.AutoTokenizer.from_pretrained(folder)
    expected = model.body(**tokenizer(*PAIR, return_tensors="pt")).last_hidden_state[0].mean(0)
    found = Engine(model).sentence_vectors([PAIR, "No.", (PAIR[1] * 3, PAIR[0])])[0]
    assert found == pytest.approx(expected.detach().numpy(), abs=1e-5)


@given(WORDS, WORDS, st.integers(8, 60))
def test_a_pair_is_cut_from_its_longer_half(backbone, first, second, length):
    tokens = backbone.tokens
    cut = pairs.cut(tokens, (first, second), length)
    assert first.startswith(cut[0]) and second.startswith(cut[1])
    theirs = tokens.tokenizer(
        first, second, truncation="longest_first", max_length=length
    ).input_ids
    ours = pairs.encode(tokens, cut)
    assert len(theirs) - 1 <= len(ours) <= length
    assert abs(ours.index(theirs[-1]) - theirs.index(theirs[-1])) <= 1


@pytest.mark.parametrize("name", ["bert", "adapters", "prefix", "gpt2", "llama", "modernbert"])
def test_remembering_frozen_states_changes_no_weight(name, bert, tmp_path, monkeypatch):
    saved = {"gpt2": save_causal, "llama": save_causal, "modernbert": save_masked}
    model = load(saved[name](tmp_path, name) if name in saved else bert)
    if name == "adapters":
        add(model, Adapters.idle(model, 4)).up.data.normal_()
    if name == "prefix":
        add(model, Prefix.drawn(model, [model.tokens.encode("a")], 2, 0, False))
    options, runs = BRIEF.model_copy(update={"epochs": 3}), []
    # A copy of the model keeps this hook.
    next(x for x in blocks(model)[0][0].children()).register_forward_hook(lambda *_: runs.append(1))
    quick, count = logits(classifier_of("base", model, tuning=options)), len(runs)
    monkeypatch.setattr(frozen_states, "MAX_BYTES", 0)
    assert torch.allclose(quick, logits(classifier_of("base", model, tuning=options)), atol=1e-3)
    assert (count < 0.6 * (len(runs) - count)) == (name != "prefix")


def test_nothing_is_remembered_under_dropout_or_below_a_layer_that_trains(bert):
    model = load(bert)
    frozen = freeze(model, 2)
    for dropout, expected in ((False, True), (True, False)):
        with frozen_states.caching_frozen_states(model, frozen, dropout) as is_used:
            assert is_used == expected
    add(model, Adapters.idle(model, 4))
    with frozen_states.caching_frozen_states(model, frozen, False) as is_used:
        assert not is_used and "forward" not in vars(blocks(model)[0][0])


def test_the_standard_pooling_gives_transformers_own_classifier(backbone, bert):
    texts, labels = ([row[key] for row in ROWS] for key in ("text", "label"))
    tuned = Engine(backbone).tasks.classifier(texts, labels, BRIEF, pooling="standard")
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(bert, num_labels=3)
    theirs.bert.load_state_dict(tuned.backbone.body.state_dict())
    theirs.classifier.load_state_dict(tuned.head.state_dict())
    expected = theirs(**backbone.tokens.tokenizer(*PAIR, return_tensors="pt")).logits
    assert torch.allclose(logits(tuned, [PAIR]), expected, atol=1e-5)


def test_a_kept_classifier_is_trained_once_unless_its_file_is_damaged(
    backbone, tmp_path, monkeypatch
):
    trainings, train = [], Task.train
    monkeypatch.setattr(Task, "train", lambda task: trainings.append(train(task)))
    first, again = (logits(classifier_of("base", backbone, tmp_path)) for _ in range(2))
    assert torch.equal(first, again) and len(trainings) == 1
    (path,) = tmp_path.glob("*.safetensors")
    path.write_bytes(path.read_bytes()[:99])
    assert torch.equal(first, logits(classifier_of("base", backbone, tmp_path)))
    classifier_of("base", backbone, tmp_path, seed=1)
    classifier_of("base", backbone, tmp_path, rows=ROWS[1:])
    classifier_of("base", backbone, tmp_path, tuning=BRIEF.model_copy(update={"lr": 0.01}))
    assert len(trainings) == 5


def test_a_methods_addition_is_in_force_once_in_a_kept_classifier(bert, tmp_path):
    model = load(bert)
    add(model, Adapters.idle(model, 4)).requires_grad_(False).up.data.normal_()
    kept, live = (logits(classifier_of("base", model, x)) for x in (tmp_path, None))
    assert torch.allclose(kept, live, atol=1e-5)


@pytest.mark.parametrize("problem", ["lost on saving", "was not trained"])
def test_a_fit_task_that_does_not_last_fails(backbone, tmp_path, problem):
    def fit_task(task):
        if problem == "lost on saving":
            task.backbone.body.embeddings.register_forward_hook(lambda *call: 2 * call[-1])
            task.train()

    keeper = TaskCache(lambda key: tmp_path / key)
    with pytest.raises(BiasBenchError, match=problem):
        fine_tune(backbone, ["a", "b"], ["x", "y"], BRIEF, 0, "", fit_task=fit_task, keeper=keeper)
    assert not list(tmp_path.iterdir())
