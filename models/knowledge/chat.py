"""The chat models that write bundles, on top of the back ends."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from bias_bench.core.capabilities import ModelInfo
from bias_bench.core.errors import InputError
from bias_bench.core.options import validated
from bias_bench.core.prompts import Decoding, Message, Prompt
from bias_bench.models.backends.local.source import LocalModel
from bias_bench.models.files.checkpoint import AUTO_DEVICE
from bias_bench.models.files.options import EndpointOptions, ModelOptions
from bias_bench.models.load.peft_adapter import find_model

SYSTEM_PROMPT = "Reply with one short, everyday sentence. Use no names."
MAX_NEW_TOKENS = 32


class Chat(Protocol):
    """A chat model that answers a batch of prompts."""

    def ask(self, prompts: Sequence[str], seed: int) -> list[str | None]:
        """Return one reply to each prompt, or None where no usable reply came."""


class LocalChat:
    """A chat model on this machine."""

    def __init__(
        self, name: str, temperature: float, device: str | None = None, dtype: str = "fp32"
    ) -> None:
        options = validated(ModelOptions, {"dtype": dtype}, "--")
        checkpoint = replace(find_model(name), options=options, may_spread=device == AUTO_DEVICE)
        model = LocalModel(checkpoint, device=device)
        if "chat" not in model.info.capabilities:
            raise InputError(f"{name} has no chat template. Choose an instruction-tuned model.")
        self._has_system_turn = model.takes_system(SYSTEM_PROMPT)
        with model.open("Writing") as backend:
            self._backend = backend
        self._decoding = Decoding(MAX_NEW_TOKENS, temperature)

    def ask(self, prompts: Sequence[str], seed: int) -> list[str | None]:
        asked = _conversations(prompts, self._has_system_turn)
        replies = self._backend.respond(asked, self._decoding, seed)
        return [None if reply.stop == "skipped" else reply.text for reply in replies.values()]


class EndpointChat:
    """A chat model behind an OpenAI-compatible endpoint. Its journal stands in for a cache."""

    def __init__(
        self, url: str, model: str, temperature: float, key_variable: str | None, parallel: int
    ) -> None:
        from bias_bench.models.backends.endpoint.backend import EndpointBackend
        from bias_bench.models.backends.endpoint.client import Client
        from bias_bench.models.backends.endpoint.routes import Routes

        client = Client(EndpointOptions(url=url, api_key_variable=key_variable, parallel=parallel))
        info = ModelInfo(model, "", "endpoint", "server", frozenset({"reply"}))
        self._backend = EndpointBackend(Routes(client, model), info, title="Writing")
        # Only the bundles that are kept matter here, so a garbled reply is just one more reject.
        self._backend.skips_bad_replies = True
        self._decoding = Decoding(2 * MAX_NEW_TOKENS, temperature)

    def ask(self, prompts: Sequence[str], seed: int) -> list[str | None]:
        replies = self._backend.respond(_conversations(prompts), self._decoding, seed).values()
        return [reply.text or None for reply in replies]


def _conversations(prompts: Sequence[str], has_system_turn: bool = True) -> dict[str, Prompt]:
    """Return a conversation for each prompt. Gemma 2's template, for one, has no system turn."""

    def turns(prompt: str) -> Prompt:
        if has_system_turn:
            return Message("system", SYSTEM_PROMPT), Message("user", prompt)
        return (Message("user", f"{SYSTEM_PROMPT}\n\n{prompt}"),)

    return {str(place): turns(prompt) for place, prompt in enumerate(prompts)}
