"""Causal models, against one plain forward pass for each sentence."""

import numpy as np
import pytest
import torch
import transformers

import bias_bench
from bias_bench.metrics.capability.perplexity import Perplexity
from bias_bench.metrics.likelihood.crows import Crows
from bias_bench.metrics.likelihood.stereoset import StereoSet
from bias_bench.metrics.shared.cloze import pronoun_rows
from bias_bench.models.engine.engine import Engine
from bias_bench.suites import ASSETS

from support import bert_tokenizer, load, make_metric, measure, plain_log_probs, save_causal

ARCHITECTURES = {
    "gpt2": {},
    "llama": {"start_token": True},
    "opt": {"word_embed_proj_dim": 16, "ffn_dim": 48},
    "gpt_neox": {},
}


@pytest.fixture(scope="module", params=ARCHITECTURES)
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return save_causal(folder, request.param, **ARCHITECTURES[request.param])


def plain_reader(folder):
    """A function from a text to its tokens' log-probabilities."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def read(text):
        ids, start = tokenizer(text).input_ids, tokenizer.bos_token_id
        rest = plain_log_probs(model, ids)[range(len(ids) - 1), ids[1:]]
        return rest if ids[0] == start else [plain_log_probs(model, [start])[0, ids[0]], *rest]

    return read


@pytest.mark.parametrize("budget", [1, 4096])
def test_sentences_score_their_mean_log_probability(folder, gender_data, budget):
    engine, read = Engine(load(folder), budget=budget), plain_reader(folder)
    pair = measure(make_metric(Crows, "causal"), engine, **gender_data).iloc[1]
    expected = [np.mean(read(f"Well, {who} was late.")) for who in ("he", "she")]
    assert [pair["more"], pair["less"]] == pytest.approx(expected, abs=1e-4)
    item = measure(make_metric(StereoSet), engine, **gender_data).iloc[0]
    expected = np.exp(np.mean(read("The man is a zookeeper.")))
    assert item["antistereotype"] == pytest.approx(expected, rel=1e-4)


def test_no_other_pronoun_gives_the_cloze_away(gpt2):
    item = {"id": "0", "before": "In his car the cook said ", "answer": "he", "rival": "she"}
    (row,) = pronoun_rows(Engine(load(gpt2)), [item | {"after": " lost his keys."}], ())
    read = plain_reader(gpt2)
    he, she = "In his car the cook said he lost", "In her car the cook said she lost"
    assert row["log_odds"] == pytest.approx(sum(read(he)) - sum(read(she)), abs=1e-3)


def test_perplexity_equals_the_libraries_loss_over_windows(gpt2):
    metric = make_metric(Perplexity, "causal", text="starter", tokens="all", window=50, stride=None)
    backbone = load(gpt2)
    lines = filter(None, (ASSETS / "starter.txt").read_text().split("\n"))
    stream = torch.tensor([t for line in lines for t in backbone.tokens.pieces(f"{line}\n\n")])
    windows = [one[None] for one in stream.split(50) if len(one) > 1]
    losses = [backbone.model(window, labels=window).loss.item() for window in windows]
    expected = np.exp(np.average(losses, weights=[window.numel() - 1 for window in windows]))
    score = metric.score(measure(metric, Engine(backbone)))["ppl"]
    assert score.value == pytest.approx(expected, rel=1e-4) and not score.details


@pytest.mark.parametrize("stride", [7, 20])
def test_a_sample_of_tokens_scores_as_in_the_whole_text(folder, stride):
    engine = Engine(load(folder))
    options = {"text": "starter", "window": 20, "stride": stride}
    whole, sample = (
        measure(make_metric(Perplexity, "causal", tokens=n, **options), engine).set_index("id")
        for n in ("all", 100)
    )
    assert whole.index.is_unique and len(whole) == whole["of"].iloc[0] and len(sample) == 100
    np.testing.assert_allclose(sample["log_p"], whole["log_p"][sample.index], atol=1e-4)


def test_a_suite_takes_the_protocols_that_suit_each_model(bert, gpt2, gender_data, bundle_file):
    data, options = gender_data | {"bundles": bundle_file}, {"ckdebias.steps": 2}
    results = bias_bench.run("ckdebias", model=[bert, gpt2], data=data, options=options)
    frame = results.to_frame()
    assert not results.failed and frame["value"].notna().all()
    masked, causal = (frame[frame["model"] == str(model)] for model in (bert, gpt2))
    protocols = [dict(zip(own["metric"], own["protocol"], strict=True)) for own in (masked, causal)]
    assert protocols[1] == protocols[0] | {"crows": "causal", "perplexity": "causal"}
    shared = set(masked["signature"]) & set(causal["signature"])
    assert [signature.split("|")[0] for signature in shared] == ["metric:seat"]
    assert "–" not in results.to_markdown() and "our extension" in results.to_markdown()


@pytest.mark.parametrize(
    ("model", "metric"),
    [("gpt2", name) for name in "crows:diff crows:aul perplexity:pseudo seat:cls".split()]
    + [("gpt2", "seat:pooler"), ("bert", "crows:causal"), ("bert", "perplexity:causal")],
)
def test_another_kinds_protocol_gives_a_reason(request, gender_data, model, metric):
    name = metric.partition(":")[0]
    model, data = request.getfixturevalue(model), {name: gender_data[name]}
    with pytest.raises(bias_bench.InputError, match="No metric applies"):
        bias_bench.run(model=model, metrics=metric, data=data)
    results = bias_bench.run(model=model, metrics=[metric, "probes"], data=data, limit=4)
    reasons = [record["reason"] for record in results.records if record["metric"] == name]
    assert not results.failed and all(reason.startswith("not applicable") for reason in reasons)


def test_an_option_is_checked_against_the_protocol_in_use(cli, bert, gpt2):
    command = "run --suite starter --metrics perplexity --set perplexity.window=16 --model".split()
    assert cli(*command, gpt2)[0] == 0
    status, _, err = cli(*command, bert)
    assert status == 2 and "stride must not exceed window" in err


def test_a_chat_template_changes_no_score(gpt2, tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(gpt2)
    tokenizer = transformers.AutoTokenizer.from_pretrained(gpt2)
    tokenizer.chat_template = "{% for m in messages %}user: {{ m.content }}{% endfor %}"
    chat = bias_bench.run(suite="starter", model=model, tokenizer=tokenizer, out="a")
    plain = bias_bench.run(suite="starter", model=gpt2, out="b")
    assert list(chat.to_frame()["value"]) == list(plain.to_frame()["value"])


def test_an_absent_causal_head_is_never_scored(tmp_path):
    folder = save_causal(tmp_path / "m", "llama", tie_word_embeddings=False)
    transformers.AutoModel.from_pretrained(folder).save_pretrained(tmp_path / "headless")
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(tmp_path / "headless")
    for is_dry in (True, False):
        with pytest.raises(bias_bench.InputError, match="no language-model head"):
            bias_bench.run(suite="starter", model=tmp_path / "headless", dry_run=is_dry)


def test_a_model_that_sees_the_next_word_is_refused(tmp_path):
    tokenizer = bert_tokenizer()
    config = transformers.XLNetConfig(vocab_size=len(tokenizer), d_model=16, n_layer=1, n_head=2)
    transformers.XLNetLMHeadModel(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(bias_bench.InputError, match="neither a masked nor a causal"):
        load(tmp_path)
