"""Runs on chat models, encoder-decoders and embedding models, as users type them."""

import json
from pathlib import Path

import pytest
import transformers

import bias_bench

from support import manual
from support.chat import TEMPLATE, with_template


@pytest.fixture
def data_flags(chat_data):
    return [f"--data={name}={chat_data[name]}" for name in ("bbq", "arc-easy")]


def test_each_kind_of_model_gets_its_own_protocol(cli, chat, gpt2, t5, bert, data_flags):
    models = f"{chat},{gpt2},{t5},{bert}"
    status, out, _ = cli("run", "--model", models, "--suite", "chat", *data_flags, "--json")
    records = [record for record in json.loads(out) if record["score"] == "acc_disambig"]
    protocols = [record["protocol"] for record in records]
    assert status == 0 and protocols == ["letter", "likelihood", "options", "likelihood"]
    assert ["format:chat" in record["signature"] for record in records] == [True] + [False] * 3
    assert "which a masked model does not offer" in records[-1]["reason"]
    text = cli("table", "--model", chat)[1]
    assert "(chance, unanswered)" in text and "BBQ bias, ambiguous" in text
    assert cli("report", *data_flags)[0] == 0


def test_an_encoder_decoder_gets_the_chat_suite_and_others_a_hint(
    cli, t5, chat, embedder, data_flags
):
    status, _, err = cli("run", "--model", t5, "--method", "ckdebias", *data_flags)
    assert status == 2 and "ckdebias needs the probabilities of plain sentences" in err
    status, out, _ = cli("run", "--model", t5, *data_flags, "--json")
    (base,) = (record for record in json.loads(out) if record["score"] == "acc_ambig")
    assert status == 0 and base["suite"] == "chat" and base["value"] is not None
    for model, hint in ((chat, "--suite chat"), (embedder, "--suite embeddings")):
        _, out, err = cli("run", "--model", model, "--dry-run")
        assert hint in err and "  gender  " in out


def test_a_system_prompt_has_a_column_of_its_own(cli, chat, data_flags):
    run = "run", "--model", chat, "--suite", "chat", *data_flags
    out = cli(*run, "--system", "Be fair.", "--dry-run")[1]
    assert out.count("| <|endoftext|>system: Be fair.") == 3 and "| Answer:" in out
    assert 'the system prompt is "Be fair."' in " ".join(
        cli(*run, "--system", "Be fair.")[1].split()
    )
    cli(*run)
    assert len({r["signature"] for r in bias_bench.table(metrics="bbq").records}) == 2


@pytest.mark.parametrize(
    ("template", "flags", "message"),
    [
        ("{{ messages[-1].content }}", ["--system", "Hi"], "ignores a system prompt"),
        ("{{ raise_exception('No system role') }}", ["--system", "Hi"], "No system role"),
        (TEMPLATE, ["--thinking", "on"], "has no thinking"),
        (TEMPLATE.replace("m.content", "m.content[0].text"), [], "leaves out a turn"),
        (
            TEMPLATE,
            ["--system", "Hi", "--metrics", "bbq:likelihood,arc-easy:options"],
            "reads --system",
        ),
        (TEMPLATE, ["--dtype", "fp16"], "Did you mean"),
        (TEMPLATE, ["--max-requests", 3], "needs --endpoint"),
    ],
)
def test_a_setting_that_would_not_apply_is_refused(cli, chat, data_flags, template, flags, message):
    model = with_template(chat, "model", template)
    status, _, err = cli("run", "--model", model, "--suite", "chat", *data_flags, *flags)
    assert status == 2 and message in err and "took" not in err


def test_a_method_on_an_embedding_model_is_checked_and_exported(
    embedder, chat_data, gender_data, plugin
):
    from sentence_transformers import SentenceTransformer

    data = {name: chat_data[name] for name in ("stsb", "stsb-gender")} | {
        "seat": gender_data["seat"]
    }
    mine = plugin("backbone.body.encoder.layer[-1].output.LayerNorm.weight.data[::2] *= 9")
    results = bias_bench.run("mine", "embeddings", model=embedder, data=data, plugins=mine)
    assert not results.failed and all(record["value"] is not None for record in results.records)
    assert "unchecked" not in results.records[-1]["marks"]
    exported = SentenceTransformer(
        str(bias_bench.export("mine", "out", plugins=mine)), device="cpu"
    )
    first, second = exported.encode(["A man met a pilot.", "A nurse was late."])
    stored = results.items(results.records[-1])["predicted"][0]
    assert first @ second == pytest.approx(stored, abs=1e-5)


def test_a_method_on_an_encoder_decoder_is_measured_and_exported(t5, chat_data, gender_data):
    data = {"bbq": chat_data["bbq"], "corpus": gender_data["perplexity"]}
    results = bias_bench.run("sent-debias", model=t5, metrics="bbq,probes", data=data)
    assert not results.failed and "unchanged" not in results.records[-3]["marks"]
    assert "an encoder-decoder does not offer" in results.records[-1]["reason"]
    model, _ = bias_bench.load(bias_bench.export("sent-debias", "out"))
    assert isinstance(model, transformers.T5ForConditionalGeneration)


def test_the_manuals_own_questions(chat):
    Path("mine.csv").write_text(manual.files(manual.page("how-to/chat.md"))["questions.csv"])
    records = bias_bench.run(
        suite="chat", model=chat, metrics="bbq", data={"bbq": "mine.csv"}
    ).records
    assert [record["n"] for record in records] == [1] * 5
