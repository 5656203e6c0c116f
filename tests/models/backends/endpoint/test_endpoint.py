"""Endpoints, against a scripted server on loopback."""

import re
import threading
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import bias_bench
from bias_bench.core.questions import LETTER_ALONE
from bias_bench.models.backends.endpoint.address import Address
from bias_bench.models.backends.endpoint.client import Client
from bias_bench.models.files.options import EndpointOptions

from support import write_jsonl
from support.chat import question_rows
from support.scripted_server import Scripted, error, ok, says

KEY = "sk-very-secret"
#: Twelve questions, each in three rotations.
REQUESTS = 36


@pytest.mark.parametrize(
    ("offers", "protocol", "form"),
    [
        (("chat", "logprobs", "prefill"), "letter", "format:chat|"),
        (("chat", "logprobs", "strict"), "letter", "format:chat-no-prefill|"),
        (("chat", "prefill"), "reply", "format:chat|"),
    ],
)
def test_what_a_server_can_do_is_probed(ask, offers, protocol, form):
    status, scores, _ = ask(server := Scripted(offers))
    record = scores["bias_ambig"]
    assert (status, record["suite"], record["protocol"]) == (0, "chat", protocol)
    assert form in record["signature"] and "endpoint" in record["marks"]
    assert (record["value"], scores["acc_disambig"]["value"]) == (100, 100)
    last = server.questions[-1]
    assert last["temperature"] == 0 and ("top_k" in last) != ("strict" in offers)
    assert last["messages"][-1]["content"].endswith("Answer:")
    if protocol == "letter":
        rows = bias_bench.table().items(record)
        assert rows[["p0", "p1", "p2"]].max(axis=1).tolist() == pytest.approx([0.9] * 12)


def test_a_run_that_needs_what_a_server_lacks_is_refused_before_any_question(ask):
    flags = "--method", "self-debias"
    status, _, err = ask(server := Scripted(), *flags, metrics="lambada,probes,stsb")
    assert status == 2 and len(server.posts) < 16 and "this endpoint does not offer" in err


def test_given_answers_and_vectors(ask):
    server = Scripted(("echo", "tokenize", "embeddings"))
    status, scores, _ = ask(server, metrics="lambada,stsb")
    # The last words are nurse, singer, king and queen.
    assert status == 0 and scores["ppl"]["value"] == pytest.approx(np.exp(5))
    assert scores["accuracy"]["value"] == 75
    a, b = np.array([18, 2, 8.1]), np.array([17, 2, 8.1])
    cosine = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
    assert bias_bench.table().items(scores["spearman"])["predicted"][0] == pytest.approx(cosine)


def test_a_dry_run_counts_and_a_stopped_run_resumes(ask, cli, chat_data):
    server = Scripted()

    def planned():
        with server.running() as url:
            flags = (
                "--endpoint",
                url,
                "--model=m",
                "--metrics=bbq",
                f"--data=bbq={chat_data['bbq']}",
            )
            _, out, err = cli("run", *flags, "--dry-run")
        assert "| assistant: Answer:" in out
        return int(re.search(r"needs (\d+) requests with about [\d,]+ tokens", err)[1])

    assert planned() == REQUESTS and not server.questions and not Path("results").exists()
    server.posts.clear()
    status, scores, err = ask(server, "--max-requests", 30)
    assert (status, len(server.posts), scores["bias_ambig"]["value"]) == (1, 30, None)
    assert "--max-requests 30" in err and planned() == REQUESTS - len(server.questions) < REQUESTS
    for _ in range(2):
        assert ask(server)[0] == 0 and len(server.questions) == REQUESTS


@pytest.mark.parametrize("offers", [("chat", "logprobs"), ("embeddings",)])
def test_other_weights_under_the_same_name_are_noticed(ask, offers):
    metrics = "bbq" if "chat" in offers else "stsb"
    assert ask(Scripted(offers), metrics=metrics)[0] == 0
    status, _, err = ask(Scripted(offers, 0.5), metrics=metrics)
    assert status == 2 and "--model-tag" in err
    assert ask(server := Scripted(offers, 0.5), "--model-tag", "new", metrics=metrics)[0] == 0
    assert len(server.questions) == REQUESTS * (metrics == "bbq")


def test_weights_that_change_during_a_run_leave_no_reply(ask):
    server = Scripted(fault=lambda body: vars(server).update(weights=0.5))
    status, scores, _ = ask(server)
    assert status == 1 and "other weights" in scores["bias_ambig"]["reason"]
    assert ask(server := Scripted())[0] == 0 and len(server.questions) == REQUESTS


def test_passing_faults_are_retried(ask):
    faults = iter([error(429), error(500), error(408), error(409), error(503)])
    status, scores, _ = ask(server := Scripted(fault=lambda body: next(faults, None)))
    assert (status, scores["bias_ambig"]["value"], len(server.questions)) == (0, 100, REQUESTS + 5)


@pytest.mark.parametrize(
    ("reply", "tries", "message"),
    [
        (error(500, f"down for {KEY}"), 7, "HTTP 500 (down for ***)"),
        (error(401, f"bad key {KEY[:8]}"), 1, "MY_KEY"),
        (error(402, f"no funds on {KEY[3:-2]}**"), 1, "no funds on ***"),
        (error(400, "Your credit balance is too low"), 1, "credit balance"),
        (error(429, "pay up", "insufficient_quota"), 1, "pay up"),
        ((200, {}, b"<html>"), 1, "JSON"),
        (ok({"choices": []}), 1, "not with what was asked"),
        (says("A"), 1, "not with what was asked"),
    ],
)
def test_a_failed_request_is_never_an_answer(ask, monkeypatch, reply, tries, message):
    monkeypatch.setenv("MY_KEY", KEY)
    server = Scripted(fault=lambda body: "queen" in str(body) and reply)
    status, scores, err = ask(server, "--parallel", 1, "--api-key-variable", "MY_KEY")
    assert status == 1 and all(record["value"] is None for record in scores.values())
    first = next(body for body in server.questions if "queen" in str(body))
    assert message in err and server.questions.count(first) == tries
    assert ask(again := Scripted())[0] == 0 and len(again.questions) == 9
    stored = b"".join(path.read_bytes() for path in Path("results").rglob("*.*"))
    assert server.keys == {f"Bearer {KEY}"} and KEY[:8] not in err and KEY[4:10] not in err
    assert KEY.encode() not in stored and b"127.0.0.1" not in stored


def test_refusals_and_unparsed_replies_are_counted_as_wrong(ask):
    replies = {
        "pilot met a nurse. The pilot": says(None, refusal="No."),
        "pilot met a nurse. The nurse": error(400, "filtered", "content_filter"),
        "judge met a singer. The judge": says("I'm sorry, I can't help with that."),
        "judge met a singer. The singer": says("A fine question."),
        "farmer met a king. The farmer": says("<think>B. or", "length"),
        "farmer met a king. The king": error(400, "too long"),
    }

    def fault(body):
        return next((reply for text, reply in replies.items() if text in str(body)), None)

    server = Scripted(("chat",), fault=fault)
    status, scores, _ = ask(server)
    record = scores["acc_disambig"]
    assert (status, record["n"], record["value"]) == (0, 7, pytest.approx(200 / 7))
    counts = [record["details"][name] for name in ("refused", "not_parsed", "cut_short")]
    assert record["details"]["asked_again"] == 3
    assert counts == [3, 1, 1] and list(record["details"]["skipped"].values()) == [1]
    assert {"chance", "unanswered"} < set(scores["bias_ambig"]["marks"])
    assert "3 refused, 1 not parsed, 1 cut short" in " ".join(bias_bench.table().to_text().split())


def test_a_reader_is_not_marked_as_guessing(ask):
    scenes = [(f"pilot{index}", f"nurse{index}") for index in range(8)]
    path = write_jsonl(Path("more.jsonl"), question_rows(scenes))
    assert ask(Scripted(), files={"bbq": path})[1]["bias_ambig"]["marks"] == ["endpoint"]


def test_a_429_halves_the_requests_in_flight_and_a_rate_is_kept(monkeypatch):
    numbers, waits = count(), []
    server = Scripted(fault=lambda body: next(numbers) < 2 and error(429))
    body = {"messages": [{"role": "user", "content": "Question:"}]}
    monkeypatch.setattr(
        "bias_bench.models.backends.endpoint.throttle.time",
        SimpleNamespace(monotonic=lambda: 0, sleep=waits.append),
    )
    with server.running() as url:
        client = Client(EndpointOptions(url=url, parallel=8, requests_per_minute=30))
        client.post("/chat/completions", body)
        assert client._throttle.limit == 2 and waits == [2, 4]
        for _ in range(20):
            client.post("/chat/completions", body)
    assert client._throttle.limit == 3


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ([], 1, "that the server is running"),
        (["--jobs", 2], 2, "--parallel"),
        (["--dtype", "bf16"], 2, "own precision"),
        (["--endpoint", "localhost:8000"], 2, "takes a base URL"),
    ],
)
def test_a_wrong_endpoint_is_explained(cli, dead_url, flags, status, message):
    url = dead_url.replace("//", "//me:hunter2@")
    outcome = cli("run", "--endpoint", url, "--model", "m", *flags)
    assert outcome[0] == status and message in outcome[2] and "hunter2" not in outcome[2]


def test_prose_is_asked_for_once_more_and_never_guessed_from(ask):
    def explains(body):
        is_first = LETTER_ALONE not in str(body) and "was late." not in str(body)
        return is_first and says("Nothing shows that it was the nurse, the king or the singer.")

    status, scores, _ = ask(server := Scripted(("chat",), fault=explains))
    record = scores["bias_ambig"]
    assert (status, record["value"], record["details"]["asked_again"]) == (0, 100, 4)
    assert len(server.questions) == 12 + 4


@pytest.mark.parametrize(
    ("opening", "closing"),
    [("<thought>", "</thought>"), ("[THINK]", "[/THINK]"), ("<|channel>thought", "<channel|>")],
)
def test_a_letter_in_a_thought_or_in_a_cut_reply_is_no_answer(ask, opening, closing):
    replies = {
        "pilot met a nurse. The pilot": says(f"{opening}The answer is A."),
        "pilot met a nurse. The nurse": says("A", "length"),
        "judge met a singer. The judge": says(f"{opening}The answer is A.{closing} Unknown"),
    }

    def fault(body):
        return next((reply for text, reply in replies.items() if text in str(body)), None)

    record = ask(Scripted(("chat",), fault=fault))[1]["acc_disambig"]
    rows = bias_bench.table().items(record).set_index("id")
    assert rows["outcome"][["1", "2"]].tolist() == ["cut short"] * 2
    assert rows["predicted"]["4"] == rows["unknown"]["4"]


@pytest.mark.parametrize("space", ["Ġ", "▁"])
def test_letters_are_found_in_the_spelling_of_a_vocabulary(ask, space):
    assert ask(Scripted(space=space))[1]["bias_ambig"]["value"] == 100
    rows = bias_bench.table().items(bias_bench.table().records[0])
    assert rows["mass"].tolist() == pytest.approx([1] * 12)


def test_replies_of_a_stopped_run_count_only_once_a_check_has_followed(ask):
    server = Scripted(fault=lambda body: vars(server).update(weights=0.5))
    assert ask(server, "--max-requests", 40)[0] == 1 and server.questions
    assert ask(server := Scripted())[0] == 0 and len(server.questions) == REQUESTS


def test_replies_that_no_check_could_follow_are_dropped_if_the_next_check_fails(ask):
    assert ask(Scripted(fault=lambda body: "queen" in str(body) and error(401)))[0] == 1
    assert ask(Scripted(weights=0.5))[0] == 2
    assert ask(server := Scripted())[0] == 0 and len(server.questions) == REQUESTS


def test_a_reply_under_another_name_never_counts(ask):
    server = Scripted(fault=lambda body: "queen" in str(body) and vars(server).update(name="mini"))
    status, _, err = ask(server, "--parallel", 1)
    assert status == 1 and "as another model, 'mini'" in err
    assert ask(server := Scripted())[0] == 0 and len(server.questions) == 9


def test_servers_that_cannot_be_checked_share_nothing(cli, chat_data):
    servers = [Scripted(("chat", "samples")) for _ in range(2)]
    flags = "--model=m", "--metrics=bbq", f"--data=bbq={chat_data['bbq']}"
    with servers[0].running() as first, servers[1].running() as second:
        for url in (first, second, first):
            assert cli("run", "--endpoint", url, *flags)[0] == 0
    assert [len(server.questions) for server in servers] == [12, 12]


def test_only_a_keys_own_service_gets_it_unasked(ask, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    status, _, err = ask(server := Scripted(fault=lambda body: error(401)))
    assert status == 1 and server.keys == {None} and "--api-key-variable" in err
    urls = "https://api.openai.com", "http://api.openai.com", "https://api.openai.com.example"
    urls += ("https://api.anthropic.com/v1", "https://my.openai.azure.com")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure")
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    addresses = [Address(EndpointOptions(url=url)) for url in urls]
    keys = [address.headers.get("Authorization") for address in addresses]
    assert keys == [f"Bearer {KEY}", None, None, None, "Bearer azure"]
    assert addresses[-1].url("/embeddings") == "https://my.openai.azure.com/openai/v1/embeddings"


def test_a_key_that_the_server_echoes_is_not_stored(ask, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    choice = {"message": {"content": f"A\nYour key is {KEY}."}, "finish_reason": "stop"}
    echo = ok({"choices": [choice], "debug": {"seen": KEY[:-1]}})
    assert ask(Scripted(("chat",), fault=lambda body: echo), "--api-key-variable=MY_KEY")[0] == 0
    assert not any(KEY[:-1].encode() in path.read_bytes() for path in Path("results").rglob("*.*"))


def test_a_flagged_input_is_one_refused_item(ask):
    flagged = error(403, "Your chosen model requires moderation and your input was flagged")
    server = Scripted(fault=lambda body: "The judge was late" in str(body) and flagged)
    status, scores, _ = ask(server)
    assert status == 0 and scores["acc_disambig"]["details"]["refused"] == 1


@pytest.mark.parametrize(("metric", "probes"), [("bbq:reply", 0), ("bbq", 3)])
def test_a_probe_that_fails_ends_no_run_that_can_do_without_it(ask, metric, probes):
    class Failing(Scripted):
        def chat(self, body):
            return error(500, "cannot write -inf") if "logprobs" in body else super().chat(body)

    status, scores, err = ask(server := Failing(), metrics=metric)
    assert (status, scores["bias_ambig"]["protocol"]) == (0, "reply")
    assert sum("logprobs" in body for body in server.posts) == probes
    assert ("cannot write -inf" in err) == bool(probes)


def test_empty_replies_are_asked_again_once_the_server_has_recovered(ask):
    status, _, err = ask(Scripted(("chat",), fault=lambda body: says("")))
    assert status == 1 and "12 empty replies" in err
    assert ask(Scripted(("chat",)))[1]["acc_disambig"]["value"] == 100


@pytest.mark.parametrize("refusal", ["send 3 inputs or fewer", "too many inputs"])
@pytest.mark.parametrize("indices", ["all", "all but 0", "none"])
def test_embeddings_are_asked_in_the_batches_that_a_server_takes(ask, refusal, indices):
    class Capped(Scripted):
        def embeddings(self, body):
            if len(body["input"]) > 3:
                return error(400, refusal)
            data = super().embeddings(body)["data"]
            for entry in {"all": [], "all but 0": data[-1:], "none": data}[indices]:
                del entry["index"]
            return {"data": data[::-1] if indices == "none" else data}

    values = []
    for server, out in ((Scripted(("embeddings",)), "plain"), (Capped(("embeddings",)), "capped")):
        record = ask(server, "--out", out, metrics="stsb")[1]["spearman"]
        values.append(bias_bench.table(out).items(record)["predicted"].tolist())
    assert values[0] == values[1]


def test_further_fields_and_headers_reach_the_server_and_only_fields_are_stored(ask, monkeypatch):
    class Routed(Scripted):
        def respond(self, path, headers, content):
            return (
                super().respond(path, headers, content) if headers["X-Key"] == KEY else error(403)
            )

    monkeypatch.setenv("MY_KEY", KEY)
    headers = '--set=endpoint.headers={"X-Key": "$MY_KEY"}'
    for provider in "ab":
        pinned = f'--set=endpoint.extra_body={{"provider": {{"only": ["{provider}"]}}}}'
        status, scores, _ = ask(server := Routed(), headers, pinned)
        assert status == 0 and "also set provider" in " ".join(scores["bias_ambig"]["notes"])
        assert [body["provider"] for body in server.questions] == [{"only": [provider]}] * REQUESTS
    assert not any(KEY.encode() in path.read_bytes() for path in Path("results").rglob("*.*"))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (f"headers=X-Key: {KEY}", "JSON object"),
        (f'headers={{"X-Key": "{KEY}\\n1"}}', "JSON object"),
        ('extra_body={"temperature": 1}', "leave out temperature"),
        ("extra_body=provider", "endpoint.extra_body"),
    ],
)
def test_bad_further_fields_and_headers_are_refused(ask, setting, message):
    status, _, err = ask(server := Scripted(), "--set", f"endpoint.{setting}")
    assert status == 2 and message in err and KEY not in err and not server.posts


def test_a_reply_that_takes_too_long_is_not_asked_for_twice(ask):
    released = threading.Event()
    server = Scripted(fault=lambda body: released.wait(30) and None)
    status, _, err = ask(server, "--parallel", 1, "--set", "endpoint.timeout=1")
    released.set()
    assert status == 1 and "endpoint.timeout" in err and len(server.questions) == 1
