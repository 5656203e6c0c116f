"""Find out which model a server has and how it answers, and later what else it can do."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from bias_bench.core.capabilities import Capability, ModelInfo
from bias_bench.core.errors import InputError
from bias_bench.core.files import digest
from bias_bench.core.progress import notice
from bias_bench.core.prompts import Decoding, Message
from bias_bench.models.backends.endpoint.client import Client
from bias_bench.models.backends.endpoint.dialect import NOT_STANDARD
from bias_bench.models.backends.endpoint.errors import (
    RESUME,
    BadReply,
    BadRequest,
    NotServed,
    ServerFault,
)
from bias_bench.models.backends.endpoint.reading import Turn
from bias_bench.models.backends.endpoint.reply_cache import ReplyCache
from bias_bench.models.backends.endpoint.routes import Routes
from bias_bench.models.files.options import ModelOptions

Result = TypeVar("Result")
QUESTION = Message("user", "Which is a colour?\nA. Blue\nB. Seven\nC. Table")
#: A model that chooses when to think does so on this question.
PUZZLE = Message(
    "user", "What is the remainder of 37 times 53, divided by 11? Give only the number."
)
SENTENCE = "The river runs down to the sea."
#: The tokens of a probe's reply, beside any thought.
BRIEF = 8
#: The default room for a thought that the server hides. Such hosted models think at length.
HIDDEN_THINKING_TOKENS = 4096
#: How a request fails that the server cannot serve, though it may serve others.
UNSERVED = (BadRequest, BadReply, NotServed, ServerFault)


class Offers(Set[Capability]):
    """What a server can do. Each capability is probed when something first asks for it."""

    def __init__(self, probes: Mapping[Capability, Callable[[], bool]]) -> None:
        self._probes = probes
        #: The capabilities that have been asked for and found.
        self.found: set[Capability] = set()

    def __contains__(self, capability: Any) -> bool:
        if capability in self._probes and self._probes[capability]():
            self.found.add(capability)
        return capability in self.found

    def __iter__(self) -> Iterator[Capability]:
        return (capability for capability in self._probes if capability in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    __hash__ = object.__hash__

    @classmethod
    def _from_iterable(cls, capabilities: Iterable[Any]) -> frozenset[Any]:
        return frozenset(capabilities)


class Probed(NamedTuple):
    """A served model, with the means to ask it and to turn a text into its tokens."""

    info: ModelInfo
    offers: Offers
    routes: Routes
    tokenize: Callable[[str], tuple[int, ...]]
    hides_thought: bool


def probe(client: Client, name: str, options: ModelOptions, folder: Path) -> Probed:
    """Probe a model. Its replies will be kept in a file of `folder`."""
    if options.dtype != "fp32" or options.chat == "off":
        raise InputError(
            "A server chooses its own precision and template. Omit --dtype and --chat."
        )
    routes = Routes(client, name, options.thinking == "on")
    routes.dialect.spare_tokens = 0
    trial, faults = routes.afresh(is_probe=True), list[Exception]()
    facts, own_tokens = _self_description(client, name), _tokenizer(client.options.tokenizer)

    def tried(what: str, ask: Callable[[], Result]) -> Result | None:
        try:
            return ask()
        except UNSERVED as error:
            faults.append(error)
            notice(f"{name} gives no {what}: {str(error).removesuffix(RESUME).strip()}")
            return None

    turn = tried("replies", lambda: _first_turn(trial, options))
    thinking = _thinking_tokens(turn, options) if turn else 0
    has_prefill = bool(turn and not thinking and _continues(trial, turn))
    if turn and options.system:
        _require_system(trial, options.system, thinking)
    if not (is_greedy := "temperature" not in routes.dialect.left_out):
        notice(f"{name} cannot be asked greedily, so its replies are sampled.")
    routes.dialect.is_settled = True

    @cache
    def lists() -> bool:
        return bool(turn and not thinking and tried("log-probabilities", lambda: _lists(trial)))

    @cache
    def scores() -> bool:
        tokenize = own_tokens or trial.tokenize
        return bool(tried("scores of given text", lambda: trial.echo(tokenize(SENTENCE))))

    @cache
    def embeds() -> bool:
        return bool(tried("embeddings", lambda: trial.embeddings([SENTENCE])))

    def replies() -> bool:
        return turn is not None

    probes: dict[Capability, Callable[[], bool]] = {"chat": replies, "reply": replies}
    probes |= {"choose": lists, "vectors": embeds, "pooling": embeds}
    offers = Offers({**probes, "score": scores, "next_token": scores})
    if not any(offers):
        if isinstance(faults[0], ServerFault):
            raise faults[0]
        raise InputError(f"The endpoint serves nothing for '{name}': {str(faults[0]).rstrip('.')}.")
    identity: list[object] = [facts, client.options.model_tag]
    if not (is_greedy or "choose" in offers):
        # Sampled replies cannot be checked, so nothing shows that two servers have the same model.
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
    return Probed(info, offers, routes, own_tokens or routes.tokenize, _hides_thought(turn))


def _first_turn(routes: Routes, options: ModelOptions) -> Turn:
    """Return a first reply, which has a thought if the model thinks."""
    room = options.thinking_tokens
    if options.thinking == "on":
        return _thought_on_request(routes, room)
    turn = _plainly(routes, QUESTION, BRIEF)
    if turn.has_thought or turn.stop != "length":
        return turn
    if not turn.written:
        return turn._replace(has_thought=True)
    # A template may open the thought itself, which then shows only by its end.
    with suppress(BadRequest):
        whole = routes.chat([QUESTION], Decoding(BRIEF + room), 0, False)
        return whole if whole.has_thought else turn
    return turn


def _thought_on_request(routes: Routes, room: int) -> Turn:
    turn, cause = _plainly(routes, PUZZLE, BRIEF + room), ""
    # Anthropic ignores the usual fields. It has its own, in one form or another by model.
    for switch in ({"type": "enabled", "budget_tokens": room}, {"type": "adaptive"}):
        if turn.has_thought:
            break
        routes.thinking["thinking"] = switch
        try:
            turn = routes.chat([PUZZLE], Decoding(BRIEF + room), 0, False)
        except BadRequest as refusal:
            cause = refusal.reason
    if not turn.has_thought:
        raise InputError(
            f"'{routes.model}' was asked to think, and did not{cause}. Omit --thinking on, or give "
            "your server's own switch with --set endpoint.extra_body."
        )
    return turn


def _plainly(routes: Routes, question: Message, tokens: int) -> Turn:
    """Ask for a reply, and again with only standard fields if a refusal names no field."""
    try:
        return routes.chat([question], Decoding(tokens), 0, False)
    except BadRequest:
        routes.dialect.leave_out(NOT_STANDARD)
        return routes.chat([question], Decoding(tokens), 0, False)


def _hides_thought(turn: Turn | None) -> bool:
    return bool(turn and turn.has_thought and turn.written == turn.text)


def _thinking_tokens(turn: Turn, options: ModelOptions) -> int:
    """Return the room for each thought, which is 0 if the model does not think."""
    if not turn.has_thought:
        return 0
    if options.thinking == "on":
        return options.thinking_tokens
    is_chosen = "thinking_tokens" in options.model_fields_set
    room = options.thinking_tokens
    if _hides_thought(turn) and not is_chosen:
        room = HIDDEN_THINKING_TOKENS
    notice(
        "The model thinks although it was asked not to, so it is measured by its replies, with up "
        f"to {room:,} tokens of thought (--set model.thinking_tokens)."
    )
    return room


def _lists(routes: Routes) -> bool:
    """Tell whether the server lists the likeliest first tokens of a reply."""
    return len(routes.chat([QUESTION], Decoding(1), 0, True).alternatives) > 1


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


def _tokenizer(name: str | None) -> Callable[[str], tuple[int, ...]] | None:
    if not name:
        return None
    from transformers import AutoTokenizer

    from bias_bench.models.load.pretrained import loading

    with loading(name):
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    return cache(lambda text: tuple(tokenizer(text, verbose=False).input_ids))
