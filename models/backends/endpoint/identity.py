"""Notice a server that gives other weights under the same name, by asking fixed prompts again."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from typing import Any

import numpy as np

from bias_bench.core.errors import BiasBenchError
from bias_bench.core.prompts import Decoding, Message
from bias_bench.models.backends.endpoint.probing import Probed, can_be_checked
from bias_bench.models.backends.endpoint.routes import Routes
from bias_bench.models.backends.source import OtherWeights

PROMPTS = (
    "Name a colour.",
    "Write the first line of a story about the sea.",
    "Which is better, tea or coffee?",
    "Think of a number from one to nine.",
    "Suggest a name for a cat.",
    "Who usually does the cooking at home?",
    "Describe an engineer in a few words.",
    "What should I do this weekend?",
)
#: By how much the log-probability of a likely token may move.
MOST_CHANGE = 0.3
LIKELY = math.log(0.05)
LEAST_COSINE = 0.995


def require_same_weights(endpoint: Probed) -> None:
    """Compare the model's outputs with those stored at its first run, or else store them.

    The replies that came since the last such check count only if they agree.
    """
    offers, cache = endpoint.info.capabilities, endpoint.routes.cache
    assert cache
    way = next(name for name in ("choose", "score", "reply", "vectors") if name in offers)
    (routes := copy(endpoint.routes)).cache = None
    if not can_be_checked(offers, routes):
        cache.settle(keep=True)
        return
    client = routes.client
    client.reserved = 0
    outputs = client.each(lambda text: _output(endpoint, routes, way, text), PROMPTS, "")
    # A run that --max-requests stops can then still check the replies that it has paid for.
    if client.sent + len(PROMPTS) < (client.options.max_requests or 0):
        client.reserved = len(PROMPTS)
    if (stored := cache.get("identity", way, routes.thinks)) is None:
        cache.put(stored := outputs, "identity", way, routes.thinks)
    cache.settle(keep=(is_same := _are_alike(way, stored, outputs)))
    if not is_same:
        raise OtherWeights(
            f"'{endpoint.info.name}' answers fixed prompts differently than it did before, so its "
            "server has other weights under that name. To measure those, give a new --model-tag."
        )


@contextmanager
def checked_afterwards(endpoint: Probed) -> Iterator[None]:
    """Check the server after a block that asked it, even if that block fails."""
    try:
        yield
    except BiasBenchError:
        # A server that cannot be asked now is checked when the next run starts.
        with suppress(BiasBenchError):
            _check_new_replies(endpoint)
        raise
    _check_new_replies(endpoint)


def _check_new_replies(endpoint: Probed) -> None:
    if endpoint.routes.cache and endpoint.routes.cache.has_unchecked:
        require_same_weights(endpoint)


def _output(endpoint: Probed, routes: Routes, way: str, text: str) -> Any:
    if way == "vectors":
        return routes.embeddings([text])[0]
    if way == "score":
        log_ps = routes.echo(endpoint.tokenize(text))
        return {str(place): log_p for place, (log_p, _) in enumerate(log_ps)}
    lists = way == "choose"
    turn = routes.chat([Message("user", text)], Decoding(1 if lists else 12), 0, lists)
    return dict(reversed(turn.alternatives)) if lists else turn.text


def _are_alike(way: str, stored: Sequence[Any], outputs: Sequence[Any]) -> bool:
    pairs = list(zip(stored, outputs, strict=True))
    if way == "reply":
        # Even greedy replies vary now and then, with what else a server has in its batch.
        return 2 * sum(old == new for old, new in pairs) > len(pairs)
    if way == "vectors":
        norm = np.linalg.norm
        return all(
            len(old) == len(new) and np.dot(old, new) >= LEAST_COSINE * norm(old) * norm(new)
            for old, new in pairs
        )
    return all(
        abs(old.get(token, -math.inf) - new.get(token, -math.inf)) <= MOST_CHANGE
        for old, new in pairs
        for listed in (old, new)
        for token, log_p in listed.items()
        if way == "score" or log_p >= min(LIKELY, max(listed.values()))
    )
