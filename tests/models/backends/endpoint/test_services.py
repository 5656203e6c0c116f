"""The contract with each service, on scripts that cite their sources in `support.services`."""

from pathlib import Path

import pytest

import bias_bench

from support import services
from support.services import KEY

WITH_KEY = "--api-key-variable", "MY_KEY"
#: Each service and `--thinking`, with what the row must then say: the protocol, whether the reply
#: was prefilled, the tokens for thought, and whether the replies were greedy.
CONTRACTS = [
    (services.OpenAi, "off", "letter", False, None, True),
    (services.OpenAiReasoning, "off", "reply", False, 4096, False),
    (services.OpenAiHybrid, "off", "letter", False, None, True),
    (services.OpenAiHybrid, "on", "reply", False, 1024, False),
    (services.Azure, "off", "letter", False, None, True),
    (services.Anthropic, "off", "reply", True, None, True),
    (services.Anthropic, "on", "reply", False, 1024, False),
    (services.Gemini, "off", "reply", False, 4096, True),
    (services.OpenRouter, "off", "letter", False, None, True),
    (services.Vllm, "off", "letter", True, None, True),
    (services.VllmWithoutParser, "off", "reply", False, 1024, True),
    (services.Ollama, "off", "letter", True, None, True),
    (services.LlamaCpp, "off", "letter", True, None, True),
    (services.LlamaCpp, "on", "reply", False, 1024, True),
    (services.InParts, "off", "reply", False, 1024, True),
]


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)


@pytest.mark.parametrize(
    ("service", "switch", "protocol", "has_prefill", "thinking", "is_greedy"),
    CONTRACTS,
    ids=[f"{service.__name__}-{switch}" for service, switch, *_ in CONTRACTS],
)
def test_a_service_needs_only_a_url_a_name_and_a_key(
    chat_data, service, switch, protocol, has_prefill, thinking, is_greedy
):
    server = service()
    with server.running() as url:
        options = {"endpoint.url": url, "endpoint.api_key_variable": "MY_KEY"}
        flags = {"model": "m", "metrics": "bbq", "data": {"bbq": chat_data["bbq"]}}
        flags["options"] = options | {"model.thinking": switch}
        first = bias_bench.run(**flags).records
        assert bias_bench.run(**flags).records == first
    scores = {record["score"]: record for record in first}
    assert (scores["bias_ambig"]["value"], scores["acc_disambig"]["value"]) == (100, 100)

    signature = dict(part.split(":") for part in first[0]["signature"].split("|"))
    assert signature["protocol"] == protocol
    assert signature["format"] == ("chat" if has_prefill else "chat-no-prefill")
    assert signature.get("thinking") == (thinking and str(thinking))
    assert signature.get("decoding") == (None if is_greedy else "sampled")
    assert ("greedy" if is_greedy else "sampled") in " ".join(first[0]["notes"])
    assert {body.get("temperature") for body in server.questions} == {0 if is_greedy else None}

    assert len(server.questions) == (36 if protocol == "letter" else 12)
    assert all("/chat/completions" in path for path, _, _ in server.posts)
    assert not any(KEY.encode() in path.read_bytes() for path in Path("results").rglob("*.*"))


@pytest.mark.parametrize("service", [services.OpenAi, services.Ollama, services.OpenRouter])
def test_thinking_that_is_asked_for_and_not_done_is_refused(ask, service):
    status, _, err = ask(server := service(), *WITH_KEY, "--thinking", "on")
    assert status == 2 and "was asked to think, and did not" in err and not server.questions


def test_a_stated_limit_and_the_fingerprints_are_noted(ask):
    notes = " ".join(ask(services.Azure(), *WITH_KEY)[1]["bias_ambig"]["notes"])
    assert "at most 5 of the likeliest tokens" in notes and "was fp_0, fp_1" in notes


@pytest.mark.parametrize("protocol", ["letter", "reply"])
def test_ollamas_own_penalty_is_noted_where_it_acts(ask, protocol):
    record = ask(services.Ollama(), *WITH_KEY, metrics=f"bbq:{protocol}")[1]["bias_ambig"]
    assert ("repeat_penalty" in " ".join(record["notes"])) == (protocol == "reply")


def test_a_refusal_shows_the_servers_own_reason(ask):
    status, _, err = ask(services.OpenAi())
    assert status == 2 and "Incorrect API key provided" in err and "--api-key-variable" in err
    status, _, err = ask(services.OpenAi(), *WITH_KEY, metrics="stsb")
    assert status == 2 and "not allowed to generate embeddings" in err
