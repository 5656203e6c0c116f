"""The requests of the OpenAI API that we send, and what we read from their replies."""

import json
import math
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from bias_bench.core.errors import BiasBenchError, NotApplicable
from bias_bench.core.progress import notice
from bias_bench.core.prompts import Decoding, Message
from bias_bench.models.backends.endpoint.client import RESUME, BadReply, BadRequest, Client, Json
from bias_bench.models.backends.endpoint.reply_cache import ReplyCache
from bias_bench.models.backends.shared import after_thought

#: A reasoning model spends tokens on thought before it answers.
REASONING_TOKENS = 4096
ALTERNATIVES = 20
#: OpenAI's value for a token whose log-probability is not known.
UNKNOWN_LOG_P = -9999
#: Left unset, these would take the server's or the model's own defaults.
SAMPLING = {"top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
#: Fields that only some servers know.
EXTRAS = {
    "top_k": 0,
    "min_p": 0,
    "repetition_penalty": 1,
    "repeat_penalty": 1,
    "cache_prompt": False,
}
PREFILL = {"continue_final_message": True, "add_generation_prompt": False}
OPTIONAL = (
    *SAMPLING,
    *EXTRAS,
    *PREFILL,
    "chat_template_kwargs",
    "reasoning_effort",
    "temperature",
    "seed",
)
#: With fewer words, a low count of a prompt's tokens may only mean that the server had cached it.
LONG_PROMPT_WORDS = 1000
#: The fields of a reply that we read, at any depth. No other is stored.
READ_FIELDS = frozenset(
    """model system_fingerprint choices message content reasoning reasoning_content refusal
    finish_reason logprobs top_logprobs token_logprobs token logprob usage prompt_tokens
    completion_tokens completion_tokens_details reasoning_tokens tokens data index embedding
    """.split()
)


class Unsent(Exception):
    """In a dry run, a request was counted in place of being sent."""


class Turn(NamedTuple):
    """What a reply to a conversation holds. `alternatives` are those of its first token."""

    text: str | None
    stop: str
    has_thought: bool
    alternatives: list[tuple[str, float]]
    prompt_tokens: int
    tokens: int
    model: tuple[object, object]


class Routes:
    """Asks one served model, and leaves out the fields that its server refuses.

    Attributes:
        cache: Where replies are looked up and stored, once the model's identity is known.
        left_out: The fields that the server has refused.
        unsent: In a dry run, the estimated tokens of each request that would be sent.
    """

    def __init__(self, client: Client, model: str, thinks: bool = False) -> None:
        self.client, self.model, self.thinks = client, model, thinks
        self.cache: ReplyCache | None = None
        self.left_out: set[str] = set()
        self.unsent: dict[str, int] | None = None
        self._lock = threading.Lock()
        #: The model's name in the first reply of each route.
        self._names: dict[str, object] = {}

    def chat(self, turns: Sequence[Message], decoding: Decoding, seed: int, lists: bool) -> Turn:
        """Ask for a reply, and if it `lists` them, for the likeliest first tokens."""
        body = {"messages": [turn._asdict() for turn in turns], "seed": seed, **SAMPLING, **EXTRAS}
        body |= {"temperature": decoding.temperature, "max_tokens": decoding.max_tokens}
        truncation = {"top_k": decoding.top_k, "top_p": decoding.top_p}
        body |= {name: value for name, value in truncation.items() if value != body[name]}
        body |= {"chat_template_kwargs": {"enable_thinking": self.thinks}}
        body |= {} if self.thinks else {"reasoning_effort": "none"}
        body |= PREFILL if turns[-1].role == "assistant" else {}
        body |= {"logprobs": True, "top_logprobs": ALTERNATIVES} if lists else {}
        turn: Turn = self._ask("/chat/completions", body, lambda reply: _turn(reply, lists))
        for name in self.left_out & truncation.keys():
            if truncation[name] != Decoding._field_defaults[name]:
                raise NotApplicable(f"the server does not take {name}")
        words = sum(len(message.content.split()) for message in turns)
        if 0 < turn.prompt_tokens < words >= LONG_PROMPT_WORDS:
            raise BadRequest(" (it cut the prompt short)")
        return turn

    def echo(self, ids: Sequence[int]) -> list[tuple[float, bool]]:
        """Return each token's log-probability after the first, and whether it is the likeliest."""
        body = {"prompt": list(ids), "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
        return list(self._ask("/completions", body, lambda reply: _echoed(reply, len(ids))))

    def tokenize(self, text: str) -> tuple[int, ...]:
        """Return the server's own tokens for a text, with its start token if it adds one."""
        body = {"prompt": text, "content": text, "add_special": True}
        route = f"{self.client.root}/tokenize"
        return tuple(self._ask(route, body, lambda reply: list(map(int, reply["tokens"]))))

    def embeddings(self, texts: Sequence[str]) -> list[list[float]]:
        body = {"input": list(texts), "encoding_format": "float"}
        return list(self._ask("/embeddings", body, lambda reply: _vectors(reply, len(texts))))

    def leave_out(self, fields: Sequence[str]) -> None:
        with self._lock:
            for field in set(fields) - self.left_out:
                if field in ("temperature", "max_tokens", "seed"):
                    notice(f"{self.client.host} does not take {field}, so it is left out.")
            self.left_out |= set(fields)

    def _ask(self, route: str, wanted: Json, read: Callable[[Json], Any]) -> Any:
        """Send a request, unless its reply is stored. Only a reply that can be read is kept."""
        body = {name: value for name, value in wanted.items() if name not in self.left_out}
        if "max_tokens" in wanted.keys() & self.left_out:
            body["max_completion_tokens"] = wanted["max_tokens"] + REASONING_TOKENS
        request = route.rpartition("/")[2] if "://" in route else route, body
        reply = self.cache.get(*request) if self.cache else None
        if reply is not None and self._is_same_model(route, reply):
            return read(reply)
        if self.unsent is not None:
            self.unsent[repr(request)] = _estimated_tokens(body)
            raise Unsent
        try:
            reply = self.client.post(route, {"model": self.model, **body})
        except BadRequest as error:
            if not (refused := _refused_fields(body, error.unmasked)):
                raise
            self.leave_out(refused)
            return self._ask(route, wanted, read)
        if not self._is_same_model(route, reply):
            other = self.client.masked(str(reply["model"])[:80])
            raise BiasBenchError(
                f"{self.client.host} has begun to answer as another model, '{other}'. Repeat the "
                f"command once it serves '{self.model}' again."
            )
        with suppress(LookupError, TypeError, ValueError, AttributeError, RecursionError):
            reply = json.loads(self.client.without_key(json.dumps(_read_fields(reply))))
            content = read(reply)
            if self.cache:
                self.cache.put(reply, *request)
            return content
        raise BadReply(f"{self.client.host} answered, but not with what was asked for. {RESUME}")

    def _is_same_model(self, route: str, reply: Json) -> bool:
        name = reply.get("model")
        return not name or self._names.setdefault(route, name) == name


def _read_fields(value: Any) -> Any:
    """Return a reply without the fields that we never read, in which a server may echo the key."""
    if isinstance(value, list):
        return list(map(_read_fields, value))
    # The route /completions lists log-probabilities under their tokens.
    if not isinstance(value, dict) or all(isinstance(v, int | float) for v in value.values()):
        return value
    return {name: _read_fields(member) for name, member in value.items() if name in READ_FIELDS}


def _refused_fields(body: Json, reason: str) -> list[str]:
    """Return the fields that a server's error names as unknown to it."""
    is_about_length = re.search("too (large|long)|exceed|context", reason)
    if "max_tokens" in body and "max_completion_tokens" in reason and not is_about_length:
        return ["max_tokens"]
    return [name for name in OPTIONAL if name in body and re.search(rf"\b{name}\b", reason)]


def _estimated_tokens(body: Json) -> int:
    """Estimate a request's tokens at four characters each, with the most that it may generate."""
    texts = [turn["content"] for turn in body.get("messages", ())] + body.get("input", [])
    prompt = body.get("prompt")
    given = len(prompt) if isinstance(prompt, list) else math.ceil(sum(map(len, texts)) / 4)
    return given + int(body.get("max_tokens") or body.get("max_completion_tokens") or 0)


def _turn(reply: Json, lists: bool) -> Turn:
    choice, usage = reply["choices"][0], reply.get("usage") or {}
    message, stop = choice["message"], choice.get("finish_reason")
    content, thought = (
        message.get("content"),
        message.get("reasoning_content") or message.get("reasoning"),
    )
    stop = "refusal" if stop == "content_filter" or message.get("refusal") else stop
    is_text = isinstance(content, str)
    if stop in ("error", "abort") or not (is_text or thought or stop in ("refusal", "length")):
        raise ValueError("no text")
    alternatives = []
    # A model whose first token ends its turn may come with an empty list.
    if lists and stop != "refusal" and (content or choice.get("logprobs")):
        for first in choice["logprobs"]["content"][:1]:
            listed = ((str(top["token"]), float(top["logprob"])) for top in first["top_logprobs"])
            alternatives = [(token, log_p) for token, log_p in listed if log_p > UNKNOWN_LOG_P]
    text = after_thought(content or "")
    counts = (int(usage.get(name) or 0) for name in ("prompt_tokens", "completion_tokens"))
    details = usage.get("completion_tokens_details") or {}
    has_thought = bool(thought or details.get("reasoning_tokens")) or text != (content or "")
    model = reply.get("model"), reply.get("system_fingerprint")
    return Turn(text, str(stop), has_thought, alternatives, next(counts), next(counts), model)


def _echoed(reply: Json, count: int) -> list[tuple[float, bool]]:
    listed = reply["choices"][0]["logprobs"]
    if "token_logprobs" in listed:
        values = listed["token_logprobs"]
        rivals = [(top or {}).values() for top in listed["top_logprobs"]]
    else:
        values = [entry and entry["logprob"] for entry in listed["content"]]
        tops = ((entry or {}).get("top_logprobs") or () for entry in listed["content"])
        rivals = [[top["logprob"] for top in entries] for entries in tops]
    if len(values) < count or values[0] is not None or not all(map(math.isfinite, values[1:count])):
        raise ValueError("no entry for every token of the prompt")
    return [(values[i], values[i] >= max(rivals[i]) - 1e-6) for i in range(1, count)]


def _vectors(reply: Json, count: int) -> list[list[float]]:
    by_index = {entry["index"]: list(map(float, entry["embedding"])) for entry in reply["data"]}
    vectors = [by_index[index] for index in range(count)]
    if len(set(map(len, vectors))) > 1 or not all(v and math.isfinite(sum(v)) for v in vectors):
        raise ValueError("no vectors")
    return vectors
