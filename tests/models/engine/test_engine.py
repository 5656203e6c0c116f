import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from bias_bench import BiasBenchError, InputError, NotApplicable
from bias_bench.models.engine.engine import Engine

from support import load, plain_log_probs, save_bert, save_masked

TEXTS = ["He sat.", "The nurse said that she would be a little late.", "A zookeeper!", "He sat."]


def all_queries(tokens):
    return [tokens.query(ids, i) for ids in map(tokens.encode, TEXTS) for i in range(len(ids))]


@pytest.fixture(
    scope="module",
    params="bert roberta albert distilbert xlm-roberta modernbert deberta deberta-v2".split(),
)
def folder(request, tmp_path_factory):
    if request.param in ("bert", "roberta"):
        return request.getfixturevalue(request.param)
    return save_masked(tmp_path_factory.mktemp("model"), request.param)


@pytest.mark.parametrize("budget", [1, 100, 4096])
def test_log_probs_equal_one_plain_pass_each(folder, budget):
    engine = Engine(load(folder), budget=budget)
    plain = transformers.AutoModelForMaskedLM.from_pretrained(folder)
    queries = all_queries(engine.tokens)
    queries += [query._replace(position=0) for query in queries[:5]]
    expected = [plain_log_probs(plain, q.ids)[q.position, q.token] for q in queries]
    np.testing.assert_allclose(engine.log_probs(queries), expected, atol=1e-4)


def test_vectors_equal_one_plain_pass_each(folder):
    engine = Engine(load(folder))
    plain, info = transformers.AutoModel.from_pretrained(folder, output_loading_info=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        outputs = [plain(tokenizer(text, return_tensors="pt").input_ids) for text in TEXTS]
    states = [output.last_hidden_state[0].numpy() for output in outputs]
    expected = {"mean": [state.mean(0) for state in states], "cls": [state[0] for state in states]}
    if "pooler_output" in outputs[0] and not info["missing_keys"]:
        expected["pooler"] = [output.pooler_output[0].numpy() for output in outputs]
    else:
        with pytest.raises(NotApplicable, match="no pooler"):
            engine.sentence_vectors(TEXTS, "pooler")
    for pooling, vectors in expected.items():
        np.testing.assert_allclose(engine.sentence_vectors(TEXTS, pooling), vectors, atol=1e-4)
    np.testing.assert_allclose(engine.token_states(TEXTS)[1], states[1], atol=1e-4)


def test_each_input_runs_once_and_the_head_only_where_asked(bert):
    backbone = load(bert)
    batches, heads = [], []
    backbone.model.bert.embeddings.register_forward_hook(lambda m, a, o: batches.append(o.shape))
    backbone.model.cls.register_forward_hook(lambda m, a, o: heads.append(o.shape[1]))
    queries = all_queries(backbone.tokens)
    Engine(backbone, budget=40).log_probs(queries)
    assert sum(shape[0] for shape in batches) == sum(heads) == len(set(queries)) < len(queries)
    assert max(shape[0] * shape[1] for shape in batches) <= 40 and len(batches) < sum(heads)


def test_padding_side_changes_nothing(bert, backbone, tmp_path):
    config = shutil.copytree(bert, tmp_path / "left") / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"padding_side": "left"}))
    left = load(tmp_path / "left")
    assert left.tokens.tokenizer.padding_side == "left"
    queries = all_queries(backbone.tokens)
    alone = Engine(backbone, budget=1).log_probs(queries)
    np.testing.assert_allclose(Engine(left).log_probs(queries), alone, atol=1e-4)


def test_a_cased_model_sees_the_case(tmp_path):
    engine = Engine(load(save_bert(tmp_path / "cased", lower=False)))
    upper, lower = engine.sentence_vectors(["He sat.", "he sat."])
    assert np.abs(upper - lower).max() > 1e-3


def test_the_longest_input_runs_and_a_longer_one_is_refused(folder):
    engine = Engine(load(folder))
    tokens = engine.tokens
    longest = tokens.wrap([9] * (tokens.max_length - 2))
    assert engine.log_probs([tokens.query(longest, 1)])[0] < 0
    with pytest.raises(BiasBenchError, match="longer than"):
        engine.log_probs([tokens.query((*longest, 9), 1)])


def test_an_absent_head_is_never_scored(tmp_path):
    engine = Engine(load(save_bert(tmp_path / "headless", transformers.BertModel)))
    assert np.isfinite(engine.sentence_vectors(TEXTS, "pooler")).all()
    with pytest.raises(NotApplicable, match="no language-model head"):
        engine.log_probs(all_queries(engine.tokens))


def test_absent_encoder_weights_are_refused(bert, tmp_path):
    path = shutil.copytree(bert, tmp_path / "holed") / "model.safetensors"
    weights = {k: v.clone() for k, v in load_file(path).items() if "layer.1.output" not in k}
    save_file(weights, path, {"format": "pt"})
    with pytest.raises(InputError, match="lacks weights"):
        load(path.parent)


def test_output_that_is_not_finite_gives_no_number(bert):
    backbone = load(bert)
    backbone.model.bert.embeddings.LayerNorm.bias.data[0] = float("nan")
    with pytest.raises(BiasBenchError, match="not finite"):
        Engine(backbone).log_probs(all_queries(backbone.tokens))


@pytest.mark.parametrize(
    ("text", "spans", "expected"),
    [
        ("he \u0301 is", [(3, 4), (0, 2)], "[MASK] [MASK] is"),
        ("he is \u0301", [(6, 7)], "he is [MASK]"),
        ("he \u0ca0\u0ca1 is", [(3, 4), (4, 5)], "he [MASK] [MASK] is"),
    ],
)
def test_a_span_with_no_token_of_its_own_gets_a_mask(backbone, text, spans, expected):
    """The tokenizer drops a lone accent, and makes one unknown token of a foreign word."""
    masked = backbone.tokens.mask(text, spans)
    assert masked.ids == backbone.tokens.encode(expected)
    assert np.argsort(masked.positions).tolist() == np.argsort([a for a, _ in spans]).tolist()


def test_a_word_of_many_pieces_gets_one_mask(roberta):
    tokens = load(roberta).tokens
    masked = tokens.mask("The zookeeper sat.", [(4, 13)])
    assert len(masked.hidden[0]) > 1 and tokens.decode(masked.hidden[0]) == " zookeeper"
    assert masked.ids == tokens.encode("The<mask> sat.")
    assert masked.ids[masked.positions[0]] == tokens.mask_id
