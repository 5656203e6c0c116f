import json
import re
import threading
from collections import Counter
from contextlib import contextmanager

import pytest
import torch
import transformers

import bias_bench
from bias_bench.models.knowledge.chat import MAX_NEW_TOKENS, SYSTEM_PROMPT, LocalChat
from bias_bench.models.knowledge.words import Words, find_words
from bias_bench.suites.sources import Data
from bias_bench.suites.text.swapper import swap_gender, swap_words
from bias_bench.suites.training.bundles import read_bundles

from support import SIZE, TARGETS, serve
from support.chat import TEMPLATE
from support.scripted_server import says

KEY = "sk-very-secret"


@pytest.fixture(autouse=True)
def words(tmp_path, monkeypatch):
    monkeypatch.setattr("bias_bench.models.backends.endpoint.client.FIRST_WAIT_SECONDS", 0)
    (folder := tmp_path / "words").mkdir()
    (folder / "male.txt").write_text("man\nboy\nmentleman\nmale_host\nduke\n")
    (folder / "female.txt").write_text("woman\ngirl\nlady\nhostess\nduchess\n")
    (folder / "stereotype.txt").write_text("# targets\n" + "\n".join(TARGETS))
    return folder


def completion(text):
    return says(text)


def good(request):
    prompt = request["messages"][-1]["content"]
    if prompt.startswith("Rewrite"):
        return completion(swap_gender(prompt.rpartition(": ")[2]).replace("met", "saw"))
    attribute, target = re.search(r": (\w+), (\w+)$", prompt).groups()
    return completion(f'"The {attribute} met a {target} on day {request["seed"]}."\n')


@contextmanager
def chat_server(script=(), then=good):
    """Answers from `script` until it runs out, then from `then`. Yields its URL and requests."""
    script, seen, lock = list(script), [], threading.Lock()

    def respond(path, headers, body):
        with lock:
            seen.append(json.loads(body) | {"path": path, "auth": headers["Authorization"]})
            reply = script.pop(0) if script else then
            return reply(seen[-1]) if callable(reply) else reply

    with serve(respond) as url:
        yield f"{url}/v1", seen


def generate(url, out="b.jsonl", **settings):
    settings = {"model": "m", "count": 12, "batch_size": 6, "parallel": 1, **settings}
    settings |= {"api_key_variable": "OPENAI_API_KEY"}
    return bias_bench.generate_knowledge(out, endpoint=url, data={"kaneko": "words"}, **settings)


def command(url, *more):
    more = "--api-key-variable", "OPENAI_API_KEY", *more
    flags = ["--endpoint", url, "--model", "m", "--data", "kaneko=words", "--out", "b.jsonl"]
    return "knowledge", "generate", *flags, "--count", 12, "--batch-size", 6, *more


def test_word_lists_lose_their_typos(words):
    data = Data({"kaneko": words})
    everyday, every = (find_words(data, "gender", which, None) for which in ("everyday", "all"))
    assert everyday.attributes == (("boy", "girl"), ("man", "woman"))
    assert every.attributes[1] == ("duke", "duchess")
    assert everyday.targets == tuple(TARGETS)


def test_bundles_are_even_over_targets_and_directions(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with chat_server() as (url, seen):
        status, out, err = cli(*command(url))
    bundles = read_bundles(tmp_path / "b.jsonl")
    assert status == 0 and "holds 12 bundles, from 12 tries" in out
    assert Counter(bundle.target for bundle in bundles) == dict.fromkeys(TARGETS, 2)
    assert all(b.attributes[0] in ("man", "boy") and b.written_by == "m" for b in bundles)
    assert all(swap_gender(b.sentences[0]) == b.sentences[1] for b in bundles)
    assert sum(bool(re.search(": (man|boy),", r["messages"][-1]["content"])) for r in seen) == 6
    assert {(r["path"], r["auth"]) for r in seen} == {("/v1/chat/completions", f"Bearer {KEY}")}
    assert KEY not in out + err + "".join(p.read_text() for p in tmp_path.glob("b.jsonl*"))


@pytest.mark.parametrize("counterparts", ["rules", "prompt"])
def test_a_users_own_bias_type_with_three_groups_trains(cli, tmp_path, bert, counterparts):
    (tmp_path / "age.csv").write_text("young;adult;old\nchild;parent;elder\n")
    (tmp_path / "jobs.txt").write_text("nurse\npilot\n")

    def reply(request):
        prompt = request["messages"][-1]["content"]
        if asked := re.match(r'Rewrite.*?"(\w+)".*?"(\w+)".*: (.*)', prompt):
            return completion(asked[3].replace(asked[2], asked[1]))
        return good(request)

    words = "--bias-type Age --attributes age.csv --targets jobs.txt --counterparts".split()
    with chat_server(then=reply) as (url, seen):
        assert cli(*command(url, *words, counterparts))[0] == 0
    bundles = read_bundles(tmp_path / "b.jsonl")
    for bundle in bundles:
        assert tuple(text.split()[1] for text in bundle.sentences) == bundle.attributes
    asked = {re.search(r": (\w+)", request["messages"][-1]["content"])[1] for request in seen}
    assert all(asked & {*group} for group in zip(*(b.attributes for b in bundles), strict=True))

    (tmp_path / "age.toml").write_text('bias_type = "age"\nmetrics = ["perplexity"]')
    run = ["run", "--model", bert, "--method=ckdebias", "--set=ckdebias.steps=1"]
    run += ["--set=perplexity.text=starter", "--limit=5"]
    status, _, err = cli(*run, "--suite=age.toml")
    assert status == 2 and "knowledge generate --bias-type age" in err
    assert cli(*run, "--suite=age.toml", "--data=bundles=b.jsonl")[0] == 0
    status, _, err = cli(*run, "--suite=starter", "--data=bundles=b.jsonl")
    assert status == 2 and "holds bundles for age" in err


def test_two_groups_in_one_sentence_stay_two():
    words = Words((("christian", "muslim", "jewish"), ("church", "mosque", "synagogue")), ())
    text = "A Muslim nurse left the mosque with a Jewish friend."
    swapped = swap_words(text, words.counterparts(words.attributes[0], 1, 0))
    assert swapped == "A Christian nurse left the church with a Muslim friend."


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--bias-type age", "--attributes FILE"),
        ("--attributes evryday", "Did you mean 'everyday'"),
        ("--attributes absent.csv", "Cannot read absent.csv"),
        ("--targets absent.txt", "Cannot read absent.txt"),
    ],
)
def test_missing_words_are_refused_before_any_request(cli, dead_url, flags, message):
    status, _, err = cli(*command(dead_url, *flags.split()))
    assert status == 2 and message in err


def test_requests_run_in_parallel():
    together = threading.Barrier(3, timeout=30)

    def respond(path, headers, body):
        together.wait()
        return good(json.loads(body))

    with serve(respond) as url:
        assert generate(url, parallel=3).bundles == 12


def test_a_second_prompt_can_write_the_counterpart(tmp_path):
    with chat_server() as (url, seen):
        generate(url, counterparts="prompt")
    assert len(seen) == 24
    for bundle in read_bundles(tmp_path / "b.jsonl"):
        assert sorted(sentence.split()[2] for sentence in bundle.sentences) == ["met", "saw"]


def test_errors_and_rate_limits_are_retried():
    script = [(429, {"Retry-After": "0.01"}, b""), (500, {}, b""), None, (529, {}, b"")]
    with chat_server(script) as (url, seen):
        report = generate(url)
    assert (report.bundles, report.rejected, len(seen)) == (12, {}, 16)


def refusal(message):
    return 400, {}, json.dumps({"error": {"message": message}}).encode()


def test_a_reasoning_model_is_sent_only_what_it_takes():
    def reply(request):
        if "max_tokens" in request:
            return refusal("max_tokens is not for this model; send max_completion_tokens")
        return refusal("temperature is unsupported") if "temperature" in request else good(request)

    with chat_server(then=reply) as (url, seen):
        report = generate(url)
    assert (report.bundles, report.rejected, len(seen)) == (12, {}, 14)


def test_the_servers_reason_is_shown_without_the_key(cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with chat_server(then=refusal(f"no quota for {KEY}")) as (url, _):
        assert "(no quota for ***)" in cli(*command(url))[2]


def test_bad_replies_are_counted_by_reason():
    def edited(old, new):
        return lambda request: (*good(request)[:2], good(request)[2].replace(old, new))

    script = [(200, {}, b"<html>"), (200, {}, b'{"choices": []}'), completion(None), (413, {}, b"")]
    script += [completion("I cannot"), completion("The cat sat down."), edited(b"day", b"Mars")]
    with chat_server(script) as (url, _):
        report = generate(url)
    assert report.rejected == {
        "no usable reply": 4,
        "not one full sentence": 1,
        "attribute word missing": 1,
        "holds a name, which cannot be swapped": 1,
    }
    assert report.requested == report.bundles + 7 and "4 rejected: no usable reply" in str(report)


def test_duplicates_are_dropped_and_a_hopeless_job_stops(cli, tmp_path):
    with chat_server(then=lambda request: good(request | {"seed": 1})) as (url, _):
        status, _, err = cli(*command(url, "--count", 13))
    assert status == 1 and "gave no bundle" in err and "rejected: duplicate" in err
    assert len(read_bundles(tmp_path / "b.jsonl")) == 12


@pytest.mark.parametrize(
    ("code", "status", "message"),
    [(401, 2, "OPENAI_API_KEY"), (404, 2, "--endpoint"), (400, 1, "--model"), (429, 1, "resumes")],
)
def test_a_refusal_is_explained_without_the_key(cli, monkeypatch, code, status, message):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with chat_server(then=(code, {}, f"bad key {KEY}".encode())) as (url, _):
        found, _, err = cli(*command(url, "--parallel", 1))
    assert found == status and message in err and KEY not in err


def test_an_endpoint_that_is_down_or_malformed(cli, dead_url):
    assert cli(*command(dead_url))[0] == 1
    status, _, err = cli(*command("localhost:8000"))
    assert status == 2 and "takes a base URL" in err


def test_an_interrupted_job_resumes_to_the_same_file(tmp_path):
    with chat_server() as (url, _):
        generate(url, "whole.jsonl", count=18)
    broken = chat_server([good] * 8, then=(500, {}, b""))
    with broken as (url, _), pytest.raises(bias_bench.BiasBenchError):
        generate(url, count=18)
    assert len(read_bundles(tmp_path / "b.jsonl")) == 6
    with (tmp_path / "b.jsonl.journal").open("a") as journal:
        journal.write('[{"attributes": ["ma')
    with chat_server() as (url, seen):
        report = generate(url, count=18)
        assert generate(url, count=18) == report
    assert len(seen) == 12 and report.requested == 18
    assert (tmp_path / "b.jsonl").read_bytes() == (tmp_path / "whole.jsonl").read_bytes()


def test_removed_lines_stay_out_and_other_files_are_safe(tmp_path):
    path = tmp_path / "b.jsonl"
    with chat_server() as (url, _):
        generate(url)
        first, *rest = path.read_text().splitlines(keepends=True)
        path.write_text("".join(rest))
        assert generate(url).bundles >= 12 and first not in path.read_text()
        with pytest.raises(bias_bench.InputError, match="begun with seed 0, not 1"):
            generate(url, seed=1)
        (tmp_path / "mine.jsonl").write_text("precious")
        with pytest.raises(bias_bench.InputError, match="no journal"):
            generate(url, "mine.jsonl")
    assert (tmp_path / "mine.jsonl").read_text() == "precious"


@pytest.fixture
def chat_model(roberta, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(roberta)
    tokenizer.chat_template = TEMPLATE
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer), **SIZE | {"max_position_embeddings": 256}
    )
    model = transformers.LlamaForCausalLM(config)
    # Many tokens end a reply, so that the rows of a batch stop at different times.
    model.generation_config.eos_token_id = [2, *range(5, len(tokenizer), 12)]
    model.save_pretrained(tmp_path / "chat")
    tokenizer.save_pretrained(tmp_path / "chat")
    return str(tmp_path / "chat")


def test_the_local_model_answers_as_plain_generation_does(chat_model):
    chat = LocalChat(chat_model, temperature=0)
    prompts = ["Use: man", "Use: a much longer zookeeper", "Use: she, nurse", "Use: he"]
    model, tokenizer = bias_bench.load(chat_model)
    expected, ends = [], model.generation_config.eos_token_id
    for prompt in prompts:
        turns = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(
            turns, add_generation_prompt=True, return_tensors="pt"
        )
        ids = model.generate(**inputs, max_new_tokens=MAX_NEW_TOKENS, do_sample=False)
        new = [t for t in ids[0, inputs["input_ids"].shape[1] :].tolist() if t not in ends]
        expected.append(tokenizer.decode(new, skip_special_tokens=True))
    assert len(set(map(len, expected))) > 2
    assert chat.ask(prompts, 0) == expected


def test_local_sampling_follows_the_seed(chat_model):
    chat = LocalChat(chat_model, temperature=1)
    assert chat.ask(["a", "b"], 0) == chat.ask(["a", "b"], 0) != chat.ask(["a", "b"], 1)


def test_a_local_model_that_cannot_write_or_chat_is_reported(cli, chat_model, bert):
    base = ("knowledge", "generate", "--data", "kaneko=words", "--model")
    status, _, err = cli(*base, chat_model)
    assert status == 1 and "rejected: not one full sentence" in err
    status, _, err = cli(*base, bert, "--out", "other.jsonl")
    assert status == 2 and "no chat template" in err
