"""Find out which model a server has and how it answers, and later what else it can do."""

from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from bias_bench.core.capabilities import Capability, ModelInfo
from bias_bench.core.errors import InputError
from bias_bench.core.files import digest
from bias_bench.core.progress import notice
from bias_bench.core.prompts import Decoding, Message
from bias_bench.models.backends.endpoint.client import Client
from bias_bench.models.backends.endpoint.errors import (
    RESUME,
    BadReply,
    BadRequest,
    NotServed,
    ServerFault,
)
from bias_bench.models.backends.endpoint.first_turn import QUESTION, first_turn, thinking_room
from bias_bench.models.backends.endpoint.reading import Turn
from bias_bench.models.backends.endpoint.reply_cache import ReplyCache
from bias_bench.models.backends.endpoint.routes import Routes
from bias_bench.models.files.options import ModelOptions

Result = TypeVar("Result")
Tokenize = Callable[[str], tuple[int, ...]]
SENTENCE = "The river runs down to the sea."
#: What a server must give for each capability that it can have.
PROBED: dict[Capability, str] = {
    "chat": "replies",
    "reply": "replies",
    "choose": "log-probabilities",
    "score": "scores of given text",
    "next_token": "scores of given text",
    "vectors": "embeddings",
    "pooling": "embeddings",
}
#: How a request fails that the server cannot serve, though it may serve others.
UNSERVED = (BadRequest, BadReply, NotServed, ServerFault)


class Offers(Set[Capability]):
    """What a server can do. Each capability is probed when something first asks for it.

    Attributes:
        turn: The model's first reply, if it writes any.
        found: The capabilities that have been asked for, and that it has.
        faults: Why each probe that failed did so, by what it asked for.
    """

    def __init__(self, routes: Routes, options: ModelOptions, tokenize: Tokenize | None) -> None:
        self._routes, self._tokenize = routes, tokenize or routes.tokenize
        self.found: set[Capability] = set()
        self.faults: dict[str, Exception] = {}
        self._answers: dict[str, bool] = {}
        self.turn = self._tried("replies", lambda: first_turn(routes, options))

    def __contains__(self, capability: Any) -> bool:
        if not (what := PROBED.get(capability)):
            return False
        if what not in self._answers:
            self._answers[what] = bool(self._tried(what, partial(self._ask, what)))
            if fault := self.faults.get(what):
                reason = "." if isinstance(fault, BadReply) else f": {fault}".removesuffix(RESUME)
                notice(f"{self._routes.model} gives no {what}{reason}".strip())
        if self._answers[what]:
            self.found.add(capability)
        return self._answers[what]

    def __iter__(self) -> Iterator[Capability]:
        return (capability for capability in PROBED if capability in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    __hash__ = object.__hash__

    @classmethod
    def _from_iterable(cls, capabilities: Iterable[Any]) -> frozenset[Any]:
        return frozenset(capabilities)

    def _ask(self, what: str) -> object:
        if what == "embeddings":
            return self._routes.embeddings([SENTENCE])
        if what == "scores of given text":
            return self._routes.echo(self._tokenize(SENTENCE))
        if what == "log-probabilities" and self.turn:
            # The first token of a model that thinks belongs to its thought.
            return not self.turn.has_thought and (
                len(self._routes.chat([QUESTION], Decoding(1), 0, True).alternatives) > 1
            )
        return self.turn

    def _tried(self, what: str, ask: Callable[[], Result]) -> Result | None:
        try:
            return ask()
        except UNSERVED as error:
            self.faults[what] = error
            return None


class Probed(NamedTuple):
    """A served model, with the means to ask it and to turn a text into its tokens."""

    info: ModelInfo
    offers: Offers
    routes: Routes
    tokenize: Tokenize


def probe(client: Client, name: str, options: ModelOptions, folder: Path) -> Probed:
    """Probe a model. Its replies will be kept in a file of `folder`."""
    if options.dtype != "fp32" or options.chat == "off":
        raise InputError(
            "A server chooses its own precision and template. Omit --dtype and --chat."
        )
    routes = Routes(client, name, options.thinking == "on")
    routes.dialect.spare_tokens = 0
    facts, own_tokens = _self_description(client, name), _tokenizer(client.options.tokenizer)
    offers = Offers(trial := routes.afresh(is_probe=True), options, own_tokens)
    if not ((turn := offers.turn) or "vectors" in offers or "score" in offers):
        if isinstance(fault := offers.faults["replies"], ServerFault):
            raise fault
        raise InputError(f"The endpoint serves nothing for '{name}': {str(fault).rstrip('.')}.")
    thinking = thinking_room(turn, options) if turn else 0
    has_prefill = bool(turn and not thinking and _continues(trial, turn))
    if turn and options.system:
        _require_system(trial, options.system, thinking)
    routes.dialect.is_settled = True
    identity: list[object] = [facts, client.options.model_tag]
    if not (is_greedy := "temperature" not in routes.dialect.left_out):
        notice(f"{name} cannot be asked greedily, so its replies are sampled.")
        if "choose" not in offers:
            # Such replies cannot be checked, so nothing shows that two servers have one model.
            identity.append(client.address.base.partition("://")[2])
    if client.options.extra_body:
        identity.append(client.options.extra_body)
    served_as = turn.model if turn and turn.model else name
    fingerprint = digest([(served_as, None), *identity])
    routes.cache = ReplyCache(folder, fingerprint)
    if turn and turn.fingerprint:
        # Version 0.1 kept replies under the server's own fingerprint too.
        routes.cache.adopt(digest([(served_as, turn.fingerprint), *identity]))
    settings = options.system, thinking, options.prefix, has_prefill, is_greedy
    info = ModelInfo(name, fingerprint, "endpoint", "server", offers, *settings)
    return Probed(info, offers, routes, own_tokens or routes.tokenize)


def _continues(routes: Routes, plain: Turn) -> bool:
    """Tell whether the server goes on from a last turn of the assistant's.

    One that does adds only that turn's token to the prompt. One that closes it adds several more.
    """
    try:
        prefilled = routes.chat([QUESTION, Message("assistant", "A")], Decoding(1), 0, False)
    except UNSERVED:
        return False
    return 1 <= prefilled.prompt_tokens - plain.prompt_tokens <= 2


def _require_system(routes: Routes, system: str, thinking: int) -> None:
    try:
        routes.chat([Message("system", system), QUESTION], Decoding(1 + thinking), 0, False)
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
    properties = client.get("/../props")
    facts += [properties.get("build_info"), properties.get("chat_template")]
    with suppress(LookupError, TypeError, AttributeError):
        tags = client.get("/../api/tags")["models"]
        facts += [tag.get("digest") for tag in tags if tag["name"] in (name, f"{name}:latest")]
    return facts


def _tokenizer(name: str | None) -> Tokenize | None:
    if not name:
        return None
    from transformers import AutoTokenizer

    from bias_bench.models.load.pretrained import loading

    with loading(name):
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    return cache(lambda text: tuple(tokenizer(text, verbose=False).input_ids))
