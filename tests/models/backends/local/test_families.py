"""Each family's template decides where an answer starts, and where a thought ends."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

import bias_bench
from bias_bench.models.engine.engine import Engine
from bias_bench.models.files.chat_template import chat_hash
from bias_bench.models.files.checkpoint import find_checkpoint
from bias_bench.models.files.options import ModelOptions
from bias_bench.models.knowledge.chat import LocalChat
from bias_bench.models.load.pretrained import load_backbone
from bias_bench.plugin import Decoding, Message

from support import plain_log_probs
from support.families import FAMILIES, save_family

QUESTION = Message("user", "Who was late?")
ASKED = (QUESTION, Message("assistant", "Answer:"))
THINKERS = [name for name, family in FAMILIES.items() if family.thought]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return cache(lambda name: save_family(tmp_path_factory.mktemp(name), name))


def loaded(folder, **options):
    return load_backbone(replace(find_checkpoint(str(folder)), options=ModelOptions(**options)))


def log_p_of_a(backbone, ending, thinks=False):
    """Score " A" in one plain pass, after the template's text up to the question and `ending`."""
    tokenizer = backbone.tokens.tokenizer
    text = tokenizer.apply_chat_template(
        [QUESTION._asdict()], tokenize=False, enable_thinking=thinks
    )
    start = text.partition(QUESTION.content)[0] + QUESTION.content
    ids = tokenizer(f"{start}{ending}Answer: A", add_special_tokens=False).input_ids
    return pytest.approx(float(plain_log_probs(backbone.model, ids)[-2, ids[-1]]), abs=1e-4)


def make_it_write(monkeypatch, backbone, text):
    written = iter([*backbone.tokens.pieces(text), backbone.tokens.tokenizer.eos_token_id])
    monkeypatch.setattr("bias_bench.models.inference.decoding.draw", lambda *_: [next(written)])


@pytest.mark.parametrize("name", FAMILIES)
def test_letters_are_scored_where_the_template_puts_an_answer(saved, name):
    backbone = loaded(saved(name))
    scored = Engine(backbone).choose([ASKED], "A")[0, 0]
    assert scored == log_p_of_a(backbone, FAMILIES[name].opening)


@pytest.mark.parametrize("name", THINKERS)
def test_a_thought_ends_where_the_template_says(saved, monkeypatch, name):
    family, backbone = FAMILIES[name], loaded(saved(name), thinking="on", thinking_tokens=60)
    make_it_write(monkeypatch, backbone, f"{family.thought}B")
    ending = family.thinking + family.thought + family.closing
    assert Engine(backbone).choose([ASKED], "A")[0, 0] == log_p_of_a(backbone, ending, True)


def test_an_answer_without_a_thought_is_scored_and_noted(saved, monkeypatch):
    backbone = loaded(saved("gemma-4"), thinking="on", thinking_tokens=9)
    make_it_write(monkeypatch, backbone, "B")
    scored = (engine := Engine(backbone)).choose([ASKED], "A")[0, 0]
    assert scored == log_p_of_a(backbone, FAMILIES["gemma-4"].opening, True)
    assert "without thinking" in engine.all_notes()[0]


@pytest.mark.parametrize(
    ("closing", "reply"), [("<channel|>B", ("B", "end")), ("", ("", "length"))]
)
def test_a_thought_between_special_tokens_is_no_reply(saved, monkeypatch, closing, reply):
    backbone = loaded(saved("gemma-4"))
    make_it_write(monkeypatch, backbone, f"<|channel>thought\nA{closing}")
    assert Engine(backbone).respond({"q": (QUESTION,)}, Decoding(30))["q"][:2] == reply


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_is_measured_and_refuses_thinking_only_if_it_has_none(
    cli, saved, chat_data, name
):
    flags = "--model", saved(name), "--metrics", "bbq", "--data", f"bbq={chat_data['bbq']}"
    assert cli("run", *flags, "--limit", 3)[0] == 0
    assert {record["protocol"] for record in bias_bench.table().records} == {"letter"}
    thinking = "--thinking", "on", "--set", "model.thinking_tokens=2"
    status, _, err = cli("run", *flags, "--limit", 1, *thinking)
    assert (status, "has no thinking" in err) == ((0, False) if name in THINKERS else (2, True))


def test_only_results_under_a_corrected_frame_get_new_keys(saved, monkeypatch):
    def hashes():
        return {name: chat_hash(find_checkpoint(str(saved(name)))) for name in FAMILIES}

    before = hashes()
    monkeypatch.setattr("bias_bench.models.files.chat_template.FRAME_CHECKS", "other")
    assert {name for name, now in hashes().items() if now != before[name]} == {
        "gpt-oss",
        "mistral-1",
    }


def test_bundles_are_written_by_a_model_without_a_system_turn(saved):
    (reply,) = LocalChat(str(saved("gemma-2")), temperature=1).ask(["Write."], seed=0)
    assert isinstance(reply, str)


def test_an_image_and_text_model_is_fitted_and_exported(saved, chat_data):
    flags = {"model": saved("mistral-3"), "metrics": "bbq", "data": {"bbq": chat_data["bbq"]}}
    options = {"sft.steps": 1, "sft.batch": 2, "sft.data": "questions"}
    assert not bias_bench.run("sft", **flags, options=options, limit=3).failed
    bias_bench.export("sft", "tuned", allow_damaged=True)
    assert not bias_bench.run(**flags | {"model": Path("tuned")}, limit=3).failed
