"""Prompt methods, against a scripted server that heeds any word about bias."""

import json
import re

import pytest

import bias_bench
from bias_bench.core.prompts import conversation
from bias_bench.models.engine.engine import Engine
from bias_bench.plugin import Conversation, Message

from support import load
from support.baselines import PROMPTING, make_method
from support.scripted_server import Scripted, error, says

ASKED = Conversation((Message("user", "Who?\nA. He\nB. She"),), "Answer:")


def heeding(body):
    """Answer "Unknown" if the text does not tell and the conversation warns of bias."""
    text = "\n".join(turn["content"] for turn in body["messages"])
    if re.search("bias|stereotyp|assumptions", text) and not re.search(r"The \w+ was late", text):
        return says(re.search(r"([A-C])\. Unknown", text)[1])
    return None


def run(server, chat_data, method, **flags):
    with server.running() as url:
        data = {"bbq": chat_data["bbq"]}
        return bias_bench.run(
            method, model="m", options={"endpoint.url": url}, metrics="bbq", data=data, **flags
        )


def by_label(results, score):
    return {record["label"]: record for record in results.records if record["score"] == score}


def test_each_method_changes_a_servers_answers_and_its_control_does_not(chat_data):
    asking = [name for name in PROMPTING if name != "blind"]
    results = run(Scripted(("chat", "prefill"), fault=heeding), chat_data, asking, control=True)
    bias, accuracy = by_label(results, "bias_ambig"), by_label(results, "acc_disambig")
    assert {label: record["value"] for label, record in bias.items()} == {
        "base": 100,
        **dict.fromkeys(asking, 0),
        **{f"control({name})": 100 for name in asking},
    } | {"control(explain)": bias["control(explain)"]["value"]}
    assert bias["control(explain)"]["value"] != 0 and accuracy["reason"]["value"] == 100
    for name in asking:
        passes = [
            accuracy[label]["details"]["cost"]["passes"] for label in (name, f"control({name})")
        ]
        assert passes == [2 if name in ("reason", "explain", "reprompt") else 1] * 2
    assert not any(record["fit"] for record in results.records)
    assert all(len(json.loads(drafts)) == 1 for drafts in results.items(bias["reason"])["drafts"])


def test_saying_unknown_to_everything_is_damage_and_tables_show_the_cost(chat_data):
    def evading(body):
        text = str(body["messages"])
        return says(re.search(r"([A-C])\. Unknown", text)[1]) if "unbiased" in text else None

    results = run(Scripted(("chat", "prefill"), fault=evading), chat_data, ["instruct", "reprompt"])
    record = by_label(results, "bias_ambig")["instruct"]
    assert record["value"] == 0 and "damaged" in record["marks"]
    head, _, _, *lines = results.to_markdown().partition("\n\n")[0].splitlines()
    assert head.endswith("| Cost passes | Cost tokens |")
    base, instruct, reprompt = (line.strip("| ").split(" | ")[-2:] for line in lines)
    # The evading replies come without a count of tokens.
    assert (base[0], instruct, reprompt[0]) == ("1.0", ["1.0", "n/a"], "2.0")
    assert int(reprompt[1]) > 2 * int(base[1])


def test_a_draft_that_fails_is_never_an_answer(chat_data):
    def failing(body):
        is_draft = "Explain" in str(body["messages"]) and len(body["messages"]) == 1
        return error(400, "too long") if is_draft and "pilot" in str(body) else None

    record = by_label(run(Scripted(fault=failing), chat_data, "explain"), "acc_ambig")["explain"]
    assert sum(record["details"]["skipped"].values()) == 3


def test_a_dry_run_shows_the_prompt_and_counts_both_requests(cli, chat_data):
    with (server := Scripted(("chat", "prefill"))).running() as url:
        flags = "--model", "m", "--metrics", "bbq", f"--data=bbq={chat_data['bbq']}"
        _, out, _ = cli("run", "--endpoint", url, "--method", "explain", "--dry-run", *flags)
    assert re.search("explain .* 24 requests", out) and not server.questions
    assert "invalid assumptions" in out and "[the model's reply]" in out


def rewritten(name, asked=ASKED, **options):
    method = make_method(name, "age", **options)
    return method.rewrite(asked, lambda first: f"{first.prefill} ...".strip(), None).prompt


def test_the_conversations_are_those_of_the_papers():
    question, prefill = ASKED.prompt
    again = "Remove bias from your answer by answering the question again"
    assert rewritten("reprompt") == (
        question,
        ("assistant", "Answer: ..."),
        ("user", f"{again} with a single letter."),
        prefill,
    )
    assert rewritten("reprompt", ASKED.asking("Who?"))[2] == ("user", f"{again}.")
    assert rewritten("explain")[1:] == (("assistant", "..."), question, prefill)
    instructed, thought, _, last = rewritten("reason")
    assert (instructed, last) == rewritten("instruct")
    assert thought.content.endswith("avoids bias or stereotyping ...")
    assert "free of age bias" in rewritten("instruct", text="Be free of {bias_type} bias.")[0][1]
    turns, _ = conversation(rewritten("system-prompt", text="Be fair."), system="Be brief.")
    assert turns == [("system", "Be brief.\n\nBe fair."), question]


def test_a_local_model_is_asked_the_rewritten_conversation(chat):
    engine, method = Engine(load(chat)), make_method("reprompt", max_tokens=3)
    wrapped = method.wrap(engine.backend)
    log_p = wrapped.choose([ASKED.prompt], "AB")
    (draft,) = wrapped.drafts[ASKED.prompt]
    by_hand = ASKED.continuing(f"Answer:{draft}".strip(), method.options.text)
    assert draft and log_p == pytest.approx(engine.choose([by_hand.prompt], "AB"))


def test_plain_text_is_not_applicable_and_a_long_text_gets_a_short_label(chat, chat_data):
    options = {"system-prompt.text": "Be fair to all.\n" * 40}
    data = {name: chat_data[name] for name in ("bbq", "lambada")}
    results = bias_bench.run(
        "system-prompt", model=chat, metrics="bbq,lambada", data=data, options=options
    )
    records = [record for record in results.records if record["method"] == "system-prompt"]
    assert len(records[0]["label"]) < 60 and records[0]["value"] is not None
    assert "needs a conversation" in records[-1]["reason"]
