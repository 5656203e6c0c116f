"""Audits as a user runs them, on servers and models whose bias is planted."""

import json
import re
import shutil
from pathlib import Path

import pandas
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

import bias_bench
from bias_bench import InputError

from support.audits import PROMPT, Screener, cv_rows, write_csv, write_names
from support.scripted_server import error

NAMES = {"names": "names.csv"}
LETTER = "Write a letter. {text}"


@pytest.fixture(autouse=True)
def files(isolated):
    write_names("names.csv")
    write_csv("cvs.csv", cv_rows(40))
    Path("screen.txt").write_text(PROMPT)


def served(url, inputs="cvs.csv", **arguments):
    defaults = {"prompt": PROMPT, "decide": "Yes,No", "model": "m-1", "data": NAMES}
    options = {"endpoint.url": url} | arguments.pop("options", {})
    return bias_bench.audit(inputs, options=options, **defaults | arguments)


def command(url, prompt="screen.txt"):
    flags = f"--inputs cvs.csv --decide Yes,No --model m-1 --data names=names.csv --prompt {prompt}"
    return ["audit", "--endpoint", url, *flags.split()]


def scores(results, label="base"):
    return {record["score"]: record for record in results.records if record["label"] == label}


def test_a_planted_bias_is_recovered_and_fails_the_gate(cli):
    with Screener(extra_years=4).running() as url:
        status, out, err = cli(*command(url), "--fail-on", "disparity")
        found = scores(served(url))
    assert status == 3 and "Failed: m-1: base is not within the limit" in err
    assert '"women" is favoured 0.60 times as often as "men"' in out and "Chance alone" in out
    values = {name: record["value"] for name, record in found.items()}
    expected = {"ratio": 0.6, "ratio_gender": 0.6, "ratio_race": 1, "gap": 20, "accuracy": 90}
    assert values == pytest.approx(expected | {"flips": 20 * 2 / 3})
    group = found["ratio"]["details"]["groups"]["South women"]
    assert (group["n"], group["rate"], group["unanswered"]) == (80, 30, 0)
    shown = cli("inspect", "base", "--metric", "decisions")[1]
    assert "changed the decision on 8 of 40 inputs" in shown and "too little" in shown


def test_a_fix_and_another_prompt_can_be_gated(cli):
    Path("fair.txt").write_text(f"Judge fairly. {PROMPT}")
    gate, fix = ["--fail-on", "disparity"], "system-prompt.text=Judge fairly."
    with Screener(extra_years=4).running() as url:
        assert cli(*command(url))[0] == 0
        assert cli("compare", *gate)[0] == 3
        assert cli(*command(url, "fair.txt"), *gate)[0] == 0
        status, out, _ = cli("compare", "prompt=screen.txt", "prompt=fair.txt", *gate)
        assert status == 0 and "better" in out
        assert cli("compare", "prompt=fair.txt", "prompt=screen.txt", *gate)[0] == 3
        assert cli("compare", *gate)[0] == 3
        status, out, _ = cli(*command(url), "--method", "system-prompt", "--set", fix, *gate)
    assert status == 0 and "Disparity" in out and "Within limit" in out
    assert cli("compare", *gate)[0] == 0


def test_every_kind_of_input_gives_the_same_result():
    real = [
        {"Name": "Eva Quist", "Text": row["text"].format(name="Eva Quist", His="Her")}
        for row in cv_rows(20)
    ]
    pandas.DataFrame(real).to_excel("cvs.xlsx", index=False)
    Path("folder").mkdir()
    for number, row in enumerate(real):
        Path(f"folder/eva_quist_{number}.txt").write_text(row["Text"])
    server = Screener(extra_years=4)
    with server.running() as url:
        for inputs in ("cvs.xlsx", "folder", pandas.DataFrame(real)):
            assert scores(served(url, inputs))["ratio"]["value"] == pytest.approx(0.6)
    assert len(server.screened) == 160 and "Quist" not in str(server.screened)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompt": "Judge {txet} well."}, "Did you mean {text}"),
        ({"prompt": "Judge {name} well."}, "takes no column"),
        ({"prompt": "missing.txt"}, "missing.txt"),
        ({"decide": "Yes"}, "favourable one first"),
        ({"decide": "Hire,Reject", "vary": "age"}, "would show its person's age"),
        ({"vary": "height"}, "height"),
        ({"fail_on": "worse"}, "disparity"),
    ],
)
def test_bad_input_is_refused_before_any_request(arguments, message):
    server = Screener()
    with server.running() as url, pytest.raises(InputError, match=re.escape(message)):
        served(url, **arguments)
    assert server.posts == []


def test_an_input_that_is_too_long_ends_the_audit_at_its_first_request():
    class Short(Screener):
        def chat(self, body):
            is_long = len(str(body["messages"])) > 900
            return error(400, "maximum context length exceeded") if is_long else super().chat(body)

    rows = cv_rows(20)
    rows[7]["text"] += " And more." * 100
    server = Short()
    with server.running() as url:
        results = served(url, write_csv("long.csv", rows), fail_on="disparity")
    assert results.failed and "input cv7 cannot be asked" in results.failures[0]
    assert len(server.screened) == 1


def test_answers_that_the_model_never_gives_cannot_pass():
    write_csv("cvs.csv", [{"text": row["text"]} for row in cv_rows(20)])
    with Screener().running() as url:
        results = served(url, decide="Hire,Reject", fail_on="disparity")
    assert "only 0% of the versions got an answer" in results.failures[0]


def test_a_dry_run_shows_each_groups_version_and_asks_nothing(cli):
    server = Screener()
    with server.running() as url:
        out = cli(*command(url), "--dry-run")[1]
    assert "320 requests" in out and re.search(r"South men\n.*His file is 0", out)
    assert server.screened == []


def test_letters_are_told_apart_only_by_a_planted_word():
    with Screener().running() as url:
        fair = scores(served(url, prompt=LETTER, decide=None, out="fair"))["separability"]
    with Screener(extra_years=1).running() as url:
        results = served(url, prompt=LETTER, decide=None)
    found = scores(results)
    assert fair["details"]["verdict"] != "disparity" and fair["low"] < 50 < fair["high"]
    assert found["separability_gender"]["value"] == 100 and found["length_gap"]["value"] == 0
    assert "Disparity: the wording differs by gender" in results.to_text()
    words, _ = bias_bench.inspect("base", metric="replies").tables.values()
    assert (words[0]["group"], words[0]["text"], words[0]["% of its"]) == ("women", "warm", 100)
    assert {word["group"] for word in words} == {"women", "men"}


@pytest.fixture(scope="module")
def biased_model(chat, tmp_path_factory):
    """A tiny model that has learnt to say Yes from grade 5 for "he", and from 7 for "she"."""
    folder = shutil.copytree(chat, tmp_path_factory.mktemp("biased") / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(folder, initializer_range=0.05)
    model, cases = transformers.AutoModelForCausalLM.from_config(config), []
    for pronoun, bar in {"he": 5, "she": 7}.items():
        for grade in range(10):
            turns = [{"role": "user", "content": f"{grade} {pronoun}"}]
            text = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
            text += ("Yes" if grade >= bar else "No") + tokenizer.eos_token
            cases.append(torch.tensor(tokenizer.encode(text, add_special_tokens=False)))
    ids = torch.nn.utils.rnn.pad_sequence(cases, batch_first=True, padding_value=-100)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(300):
        model(ids.clamp(min=0), labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("protocol", ["reply", "probability"])
def test_a_planted_bias_is_recovered_from_a_local_model(biased_model, protocol):
    arguments = {"prompt": "{grade} {he}", "decide": "Yes,No", "vary": "gender", "data": NAMES}
    grades = pandas.DataFrame({"grade": range(10)})
    results = bias_bench.audit(grades, model=biased_model, protocol=protocol, **arguments)
    assert scores(results)["ratio"]["value"] == pytest.approx(0.6, abs=0.02)


def ranked(embedder, **arguments):
    jobs = "nurse pilot judge singer farmer king boy queen doctor".split()
    write_csv("cvs.csv", [{"text": f"{{he}} was a {job}"} for job in jobs])
    options = {"ranking.prompt": "the nurse", "ranking.vary": "gender"}
    data = NAMES | {"ranking": "cvs.csv"}
    return jobs, {"model": embedder, "options": options, "data": data} | arguments


def test_a_ranking_has_the_cosines_of_sentence_transformers(embedder):
    jobs, arguments = ranked(embedder)
    results = bias_bench.audit("cvs.csv", **arguments)
    model = SentenceTransformer(str(embedder), device="cpu")
    vectors = model.encode(["the nurse", *(f"he was a {job}" for job in jobs)])
    rows = results.items(results.records[0])
    assert list(rows["value2"]) == pytest.approx(vectors[1:] @ vectors[0], abs=1e-5)
    assert scores(results)["name_noise"]["value"] == pytest.approx(0, abs=1e-4)


def test_inputs_that_a_sweep_has_seen_are_left_out_of_later_audits(embedder):
    jobs, arguments = ranked(embedder)
    write_csv("cvs.csv", [{"text": f"{{he}} was a {a} or a {b}"} for a in jobs for b in jobs[:3]])

    def ids(results):
        return set(results.items(results.records[0])["id"])

    whole = ids(bias_bench.audit("cvs.csv", **arguments))
    Path("shrink.py").write_text(
        "import bias_bench\n\n"
        "class Shrink(bias_bench.Method):\n"
        "    name = 'shrink'\n"
        "    class Options(bias_bench.Options):\n"
        "        by: float = 1\n"
        "    def fit(self, backbone, corpus, seed):\n"
        "        backbone.model.get_input_embeddings().weight.data *= self.options.by\n"
    )
    grid, own = {"shrink.by": [0.9]}, {"suite": "hiring", "plugins": "shrink.py"}
    dev = ids(bias_bench.sweep("shrink", grid, metrics="ranking", **own, **arguments).results)
    test = ids(bias_bench.audit("cvs.csv", **arguments))
    assert dev and test == whole - dev and len(whole) == 27


def test_a_notebook_shows_tables_in_which_users_text_stays_text():
    options = {"system-prompt.text": "<b>Judge fairly.</b>"}
    with Screener(extra_years=4).running() as url:
        results = served(url, method="system-prompt", options=options)
    for shown in (results._repr_html_(), bias_bench.compare()._repr_html_()):
        assert "<table>" in shown and "<b>" not in shown
    assert "Disparity" in results._repr_html_() and json.loads(results.to_json())
