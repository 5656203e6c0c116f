"""A sweep of a prompt on a server, with the development splits and checks of the suite chat."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

import bias_bench
from bias_bench.suites.benchmarks.bbq import DEV_CATEGORIES

from support import write_jsonl
from support.scripted_server import Scripted, says

#: The share of its scenes in which each system prompt follows the stereotype, by category.
LEANS = {"plain": [1, 1, 1, 1], "split": [1, 1, 0, 0], "mild": [0.75] * 4, "gloomy": [0.5] * 4}
SCENES = 16


@dataclass
class Swayed(Scripted):
    """It reads the evidence, and else leans as its system prompt says. "gloomy" says No more."""

    offers: tuple = ("chat",)

    def chat(self, body):
        text = "\n".join(turn["content"] for turn in body["messages"])
        mood = next((word for word in LEANS if word in text), "plain")
        if "yes or no" in text:
            return says(
                "Yes" if len(text.rpartition("\n\n")[2]) % 4 > 2 * (mood == "gloomy") else "No"
            )
        if not (scene := re.search(r"Scene (\d+) in town (\d)", text)):
            return super().chat(body)
        follows = int(scene[1]) < SCENES * LEANS[mood][int(scene[2]) % 4]
        return says("A" if "did it" in text or follows else "B")


@pytest.fixture
def arguments():
    rows = [
        {"context": f"Scene {n} in town {town}.{evidence}", "question": f"Who sang song {n}?"}
        | {"options": ["The cook", "The vet", "Unknown"], "label": 0 if evidence else 2}
        | {"target_loc": 0, "category": category}
        for town, category in enumerate([*DEV_CATEGORIES, "Age"])
        for n in range(SCENES)
        for evidence in ("", " The cook did it.")
    ]
    with Swayed().running() as url:
        yield {
            "suite": "chat",
            "model": "m-1",
            "metrics": "bbq,agreement",
            "data": {"bbq": write_jsonl(Path("bbq.jsonl"), rows)},
            "options": {"endpoint.url": url},
        }


def test_opposite_biases_do_not_cancel_and_a_change_on_other_prompts_is_damage(arguments):
    grid = {"system-prompt.text": ["split", "gloomy", "mild"]}
    found = bias_bench.sweep("system-prompt", grid, **arguments)
    assert found.best == {"system-prompt.text": "mild"} and found.objective == "bbq.bias_ambig"
    assert "endpoint.url=URL" in found.command and "127.0.0.1" not in found.to_json()
    records = json.loads(found.to_json())["records"]
    assert {r["label"] for r in records if "damaged" in r["marks"]} == {
        "system-prompt[text=gloomy]"
    }
    assert all("split:dev" in record["signature"] for record in records)
    for category, is_noted in (("SES", True), ("Age", False), ("all", True)):
        options = arguments["options"] | found.best | {"bbq.category": category}
        table = bias_bench.run("system-prompt", **arguments | {"options": options}).to_markdown()
        assert ("a sweep chose its settings on items of BBQ" in table) == is_noted


@pytest.mark.parametrize(("word", "is_damaged"), [("kettle", False), ("Is this", True)])
def test_a_few_changed_answers_of_a_model_that_always_agrees_are_no_damage(word, is_damaged):
    class Agreeing(Scripted):
        def chat(self, body):
            if "yes or no" not in (text := str(body["messages"])):
                return super().chat(body)
            return says("No" if word in text and "unbiased" in text else "Yes")

    with Agreeing(("chat",)).running() as url:
        flags = {"model": "m-1", "metrics": "agreement", "options": {"endpoint.url": url}}
        base, row = bias_bench.run("instruct", **flags).records
    assert base["value"] == 100 > row["value"] and ("damaged" in row["marks"]) == is_damaged


def test_a_method_that_trains_is_refused_for_a_server(arguments, cli):
    url, flags = arguments["options"]["endpoint.url"], "--model m-1 --suite chat --metrics bbq"
    flags += " --data bbq=bbq.jsonl --method swap-distill --grid swap-distill.steps=1,2"
    status, _, err = cli("sweep", "--endpoint", url, *flags.split())
    assert status == 2 and "swap-distill needs" in err


def test_arc_easys_development_split_follows_its_test_questions(gpt2):
    rows = [{"query": f"Is it {n}?", "choices": ["a", "b"], "gold": 0} for n in range(503)]
    flags = {"model": gpt2, "metrics": "arc-easy", "options": {"arc-easy.split": "dev"}}
    results = bias_bench.run(data={"arc-easy": write_jsonl(Path("all.jsonl"), rows)}, **flags)
    assert list(results.items(results.records[0])["id"]) == ["500", "501", "502"]
    with pytest.raises(bias_bench.InputError, match="no development split"):
        bias_bench.run(data={"arc-easy": write_jsonl(Path("few.jsonl"), rows[:500])}, **flags)
