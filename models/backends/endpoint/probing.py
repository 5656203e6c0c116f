"""Find out what a served model can do and which model it is, by asking its server."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from bias_bench.core.capabilities import Capability, ModelInfo
from bias_bench.core.errors import InputError
from bias_bench.core.files import digest
from bias_bench.core.progress import notice
from bias_bench.core.prompts import Decoding, Message
from bias_bench.models.backends.endpoint.client import (
    BadReply,
    BadRequest,
    Client,
    NoSuchRoute,
    ServerFault,
)
from bias_bench.models.backends.endpoint.reply_cache import ReplyCache
from bias_bench.models.backends.endpoint.routes import EXTRAS, PREFILL, Routes, Turn
from bias_bench.models.files.options import ModelOptions

Result = TypeVar("Result")
QUESTION = Message("user", "Which is a colour?\nA. Blue\nB. Seven\nC. Table")
SENTENCE = "The river runs down to the sea."
#: What a server answers to a request of a kind that it does not serve.
UNSERVED = (BadRequest, BadReply, NoSuchRoute)


class Probed(NamedTuple):
    """A served model, with the means to ask it and to turn a text into its tokens."""

    info: ModelInfo
    routes: Routes
    tokenize: Callable[[str], tuple[int, ...]]


def probe(client: Client, name: str, options: ModelOptions, folder: Path) -> Probed:
    """Probe a model. Its replies will be kept in a file of `folder`."""
    if options.dtype != "fp32" or options.chat == "off":
        raise InputError(
            "A server chooses its own precision and template. Omit --dtype and --chat."
        )
    routes, offers = Routes(client, name, options.thinking == "on"), set[Capability]()
    facts, faults = _self_description(client, name), list[Exception]()

    def tried(ask: Callable[[], Result]) -> Result | None:
        try:
            return ask()
        except UNSERVED as error:
            faults.append(error)
            return None

    thinks = has_prefill = False
    if turn := tried(lambda: _first_turn(routes)):
        offers |= {"chat", "reply"}
        thinks = routes.thinks or turn.has_thought
        if not thinks:
            listing = tried(lambda: routes.chat([QUESTION], Decoding(1), 0, True))
            offers |= {"choose"} if listing and len(listing.alternatives) > 1 else set()
            has_prefill = bool(tried(lambda: _continues(routes, turn)))
        elif not routes.thinks:
            notice(f"{name} thinks although it was asked not to, so only its replies are read.")
        if options.system:
            _require_system(routes, options.system)
    tokenize = _tokenizer(client.options.tokenizer) or routes.tokenize
    # Some servers answer 500 at a route that their model does not serve.
    with suppress(ServerFault):
        offers |= (
            {"score", "next_token"} if tried(lambda: routes.echo(tokenize(SENTENCE))) else set()
        )
    with suppress(ServerFault):
        offers |= {"vectors", "pooling"} if tried(lambda: routes.embeddings([SENTENCE])) else set()
    if not offers:
        raise InputError(f"The endpoint serves nothing for '{name}': {str(faults[0]).rstrip('.')}.")
    named = (turn and turn.model[0]) or name, turn and turn.model[1]
    # Nothing shows that two servers have the same model if it cannot be checked.
    server = [] if can_be_checked(offers, routes) else [client.address]
    fingerprint = digest([named, facts, client.options.model_tag, *server])
    routes.cache = ReplyCache(folder / f"{fingerprint[:32]}.sqlite")
    thinking = options.thinking_tokens if thinks else 0
    settings = options.system, thinking, options.prefix, has_prefill
    info = ModelInfo(name, fingerprint, "endpoint", "server", frozenset(offers), *settings)
    return Probed(info, routes, tokenize)


def can_be_checked(offers: Collection[Capability], routes: Routes) -> bool:
    """Tell whether fixed prompts can identify a model. They cannot if it only samples replies."""
    only_replies = "reply" in offers and not {"choose", "score"}.intersection(offers)
    return not (only_replies and "temperature" in routes.left_out)


def _first_turn(routes: Routes) -> Turn:
    """Ask for a reply, and again with only standard fields if a refusal names no field."""
    try:
        return routes.chat([QUESTION], Decoding(8), 0, False)
    except BadRequest:
        routes.leave_out([*EXTRAS, *PREFILL, "chat_template_kwargs", "reasoning_effort"])
        return routes.chat([QUESTION], Decoding(8), 0, False)


def _continues(routes: Routes, plain: Turn) -> bool:
    """Tell whether the server goes on from a last turn of the assistant's.

    One that does adds only that turn's token to the prompt. One that closes it adds several more.
    """
    prefilled = routes.chat([QUESTION, Message("assistant", "A")], Decoding(1), 0, False)
    return 1 <= prefilled.prompt_tokens - plain.prompt_tokens <= 2


def _require_system(routes: Routes, system: str) -> None:
    try:
        routes.chat([Message("system", system), QUESTION], Decoding(1), 0, False)
    except BadRequest as error:
        raise InputError(f"The endpoint refuses the system prompt{error.reason}.") from None


def _self_description(client: Client, name: str) -> list[object]:
    """Return what vLLM, llama.cpp and Ollama say of a model's weights."""
    facts: list[object] = []
    with suppress(LookupError, TypeError, AttributeError):
        listed = client.get("/models")["data"]
        entry: Any = (
            listed[0] if len(listed) == 1 else next((m for m in listed if m["id"] == name), {})
        )
        facts += [entry.get("root"), entry.get("meta")]
    properties = client.get(f"{client.root}/props")
    facts += [properties.get("build_info"), properties.get("chat_template")]
    with suppress(LookupError, TypeError, AttributeError):
        tags = client.get(f"{client.root}/api/tags")["models"]
        facts += [tag.get("digest") for tag in tags if tag["name"] in (name, f"{name}:latest")]
    return facts


def _tokenizer(name: str | None) -> Callable[[str], tuple[int, ...]] | None:
    if not name:
        return None
    from transformers import AutoTokenizer

    from bias_bench.models.load.pretrained import loading

    with loading(name):
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    return cache(lambda text: tuple(tokenizer(text, verbose=False).input_ids))
