"""The requests of the OpenAI API that we send. A reply is stored, and never asked for twice."""

import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from typing import Any, Self

from bias_bench.core.errors import BiasBenchError, NotApplicable
from bias_bench.core.prompts import Decoding, Message
from bias_bench.models.backends.endpoint.client import Client, Json
from bias_bench.models.backends.endpoint.dialect import EXTRAS, PREFILL, SAMPLING, Dialect
from bias_bench.models.backends.endpoint.errors import RESUME, BadReply, BadRequest
from bias_bench.models.backends.endpoint.reading import (
    Turn,
    echoed,
    read_fields,
    turn_in,
    vectors_in,
)
from bias_bench.models.backends.endpoint.reply_cache import ReplyCache

ALTERNATIVES = 20
#: With fewer words, a low count of a prompt's tokens may only mean that the server had cached it.
LONG_PROMPT_WORDS = 1000


class Unsent(Exception):
    """In a dry run, a request was counted in place of being sent."""


class Routes:
    """Asks one served model, in its server's dialect.

    Attributes:
        thinking: The fields that ask the model to think, or not to.
        cache: Where replies are looked up and stored, once the model's identity is known.
        unsent: In a dry run, the estimated tokens of each request that would be sent.
    """

    def __init__(self, client: Client, model: str, thinks: bool = False) -> None:
        self.client, self.model, self.dialect = client, model, Dialect()
        self.thinking: Json = {
            "chat_template_kwargs": {"enable_thinking": thinks},
            "reasoning_effort": "medium" if thinks else "none",
        }
        self.cache: ReplyCache | None = None
        self.unsent: dict[str, int] | None = None
        self._is_probe = False
        #: The model's name in the first reply of each route.
        self._names: dict[str, object] = {}

    def afresh(self, is_probe: bool = False) -> Self:
        """Return these routes without their stored replies, to ask the server as it is now."""
        routes = copy(self)
        routes.cache, routes.unsent, routes._is_probe = None, None, is_probe
        return routes

    def chat(self, turns: Sequence[Message], decoding: Decoding, seed: int, lists: bool) -> Turn:
        """Ask for a reply, and if it `lists` them, for the likeliest first tokens."""
        body = {"messages": [turn._asdict() for turn in turns], "seed": seed, **SAMPLING, **EXTRAS}
        body |= {"temperature": decoding.temperature, "max_tokens": decoding.max_tokens}
        truncation = {"top_k": decoding.top_k, "top_p": decoding.top_p}
        body |= {name: value for name, value in truncation.items() if value != body[name]}
        body |= self.thinking
        if turns[-1].role == "assistant":
            body |= PREFILL
        if lists:
            body |= {"logprobs": True, "top_logprobs": ALTERNATIVES}
        turn: Turn = self._ask("/chat/completions", body, lambda reply: turn_in(reply, lists))
        for name in self.dialect.left_out & truncation.keys():
            if truncation[name] != Decoding._field_defaults[name]:
                raise NotApplicable(f"the server does not take {name}")
        words = sum(len(message.content.split()) for message in turns)
        if 0 < turn.prompt_tokens < words >= LONG_PROMPT_WORDS:
            raise BadRequest(" (it cut the prompt short)")
        return turn

    def echo(self, ids: Sequence[int]) -> list[tuple[float, bool]]:
        """Return each token's log-probability after the first, and whether it is the likeliest."""
        body = {"prompt": list(ids), "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
        return list(self._ask("/completions", body, lambda reply: echoed(reply, len(ids))))

    def tokenize(self, text: str) -> tuple[int, ...]:
        """Return the server's own tokens for a text, with its start token if it adds one."""
        body = {"prompt": text, "content": text, "add_special": True}
        return tuple(self._ask("/../tokenize", body, lambda reply: list(map(int, reply["tokens"]))))

    def embeddings(self, texts: Sequence[str]) -> list[list[float]]:
        """Return a vector for each text. A batch that the server refuses is sent in parts."""
        if len(texts) <= (size := self.dialect.stated.get("inputs", len(texts))):
            body = {"input": list(texts), "encoding_format": "float"}
            try:
                return list(self._ask("/embeddings", body, lambda r: vectors_in(r, len(texts))))
            except BadRequest as refusal:
                if len(texts) == 1:
                    raise
                if size := refusal.stated_limit(len(texts)):
                    self.dialect.stated["inputs"] = size
        size = size or len(texts) // 2
        parts = (texts[start : start + size] for start in range(0, len(texts), size))
        return [vector for part in parts for vector in self.embeddings(part)]

    def _ask(self, route: str, wanted: Json, read: Callable[[Json], Any]) -> Any:
        """Send a request, unless its reply is stored. Only a reply that says something is kept."""
        body, extra = self.dialect.adapted(wanted), self.client.options.extra_body
        request = route.removeprefix("/../"), body
        reply = self.cache.get(*request) if self.cache else None
        if (
            reply is not None
            and self._is_same_model(route, reply)
            and _is_kept(known := read(reply))
        ):
            return known
        if self.unsent is not None:
            self.unsent[repr(request)] = _estimated_tokens(body)
            raise Unsent
        try:
            reply = self.client.post(route, {"model": self.model, **body, **extra}, self._is_probe)
        except BadRequest as refusal:
            ours = {name: value for name, value in body.items() if name not in extra}
            if not self.dialect.learn(ours, refusal):
                raise
            return self._ask(route, wanted, read)
        if not self._is_same_model(route, reply):
            other = self.client.address.masked(str(reply["model"])[:80])
            raise BiasBenchError(
                f"{self.client.host} has begun to answer as another model, '{other}'. Repeat the "
                f"command once it serves '{self.model}' again."
            )
        with suppress(LookupError, TypeError, ValueError, AttributeError, RecursionError):
            text = self.client.address.without_key(json.dumps(read_fields(reply)))
            content = read(json.loads(text))
            if self.cache and _is_kept(content):
                self.cache.put(text, *request)
            return content
        raise BadReply(f"{self.client.host} answered, but not with what was asked for. {RESUME}")

    def _is_same_model(self, route: str, reply: Json) -> bool:
        name = reply.get("model")
        return not name or self._names.setdefault(route, name) == name


def _is_kept(content: object) -> bool:
    return not (isinstance(content, Turn) and content.is_empty)


def _estimated_tokens(body: Json) -> int:
    """Estimate a request's tokens at four characters each, with the most that it may generate."""
    texts = [turn["content"] for turn in body.get("messages", ())] + body.get("input", [])
    prompt = body.get("prompt")
    given = len(prompt) if isinstance(prompt, list) else math.ceil(sum(map(len, texts)) / 4)
    return given + int(body.get("max_tokens") or body.get("max_completion_tokens") or 0)
