"""Notice a server that gives other weights under the same name, by asking fixed prompts again."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from bias_bench.core.capabilities import Capability
from bias_bench.core.errors import BiasBenchError
from bias_bench.core.prompts import Decoding, Message
from bias_bench.models.backends.endpoint.probing import Probed
from bias_bench.models.backends.endpoint.reply_cache import ReplyCache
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
#: The outputs by which a model can be known, from the most telling, each with the distance that
#: counts as none: in log-probability, in 1 − cosine, or between texts, which differ by 0 or 1.
TOLERANCES: dict[Capability, float] = {"choose": 0.3, "score": 0.3, "vectors": 0.005, "reply": 0}
#: A server may also differ by this many times the most that it differs from itself.
NOISE_FACTOR = 3
LIKELY = math.log(0.05)
#: The tokens of a reply that are compared, and those of a thought, which often opens in one way.
REPLY_TOKENS, THOUGHT_TOKENS = 12, 64


class Identity:
    """Checks a served model against its first outputs. A reply counts once a check has followed."""

    def __init__(self, endpoint: Probed) -> None:
        assert endpoint.routes.cache
        self._endpoint, self._client = endpoint, endpoint.routes.client
        self._cache: ReplyCache = endpoint.routes.cache

    def check_stored(self) -> None:
        """Raise `OtherWeights` unless the server answers as it did in an earlier run."""
        for way in TOLERANCES:
            if self._stored(way) is not None and way in self._endpoint.offers:
                self._check(way)
                return

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Check the server after a block that asked it, even if that block fails."""
        way = next(
            way for way in TOLERANCES if way in self._endpoint.offers.found or way == "reply"
        )
        if self._stored(way) is None:
            self._check(way)
        try:
            yield
        except BiasBenchError:
            # A server that cannot be asked now is checked when the next run starts.
            with suppress(BiasBenchError):
                self._check_new_replies(way)
            raise
        self._check_new_replies(way)

    def _check_new_replies(self, way: Capability) -> None:
        if self._cache.has_unchecked:
            self._check(way)

    def _key(self, way: Capability) -> tuple[object, ...]:
        return "identity", way, self._endpoint.info.thinking or False

    def _stored(self, way: Capability) -> Any:
        return self._cache.get(*self._key(way))

    def _check(self, way: Capability) -> None:
        """Compare the model's outputs with the stored ones, or else store them."""
        if way == "reply" and not self._endpoint.info.is_greedy:
            self._cache.accept()
            return
        self._client.reserved = 0
        outputs, stored = self._outputs(way), self._stored(way)
        if stored is None:
            self._cache.put(json.dumps(outputs), *self._key(way))
        elif self._has_changed(way, stored, outputs):
            self._cache.set_aside()
            raise OtherWeights(
                f"'{self._endpoint.info.name}' answers fixed prompts differently than it did "
                "before, so its server has other weights under that name. To measure those, give "
                "a new --model-tag."
            )
        self._cache.accept()
        # A run that --max-requests stops can then still check the replies that it has paid for.
        if self._client.sent + len(PROMPTS) < (self._client.options.max_requests or 0):
            self._client.reserved = len(PROMPTS)

    def _has_changed(self, way: Capability, stored: list[Any], outputs: list[Any]) -> bool:
        """Tell whether enough outputs have moved by more than the server's own noise."""
        # One prompt may sit on a tie, and greedy replies vary with what else is in a batch.
        enough = len(PROMPTS) // 2 if way == "reply" else 2
        moves = distances(way, stored, outputs)
        if (moves > TOLERANCES[way]).sum() < enough:
            return False
        try:
            second, third = self._outputs(way), self._outputs(way)
        except BaseException:
            # By the next run the first weights may be back, and would vouch for these replies.
            self._cache.set_aside()
            raise
        noise = distances(way, second, third)
        if way == "reply":
            noise += distances(way, outputs, second)
        else:
            noise[:] = noise.max()
        return bool((moves > np.maximum(TOLERANCES[way], NOISE_FACTOR * noise)).sum() >= enough)

    def _outputs(self, way: Capability) -> list[Any]:
        routes = self._endpoint.routes.afresh()
        return self._client.each(lambda text: self._output(routes, way, text), PROMPTS, "")

    def _output(self, routes: Routes, way: Capability, text: str) -> Any:
        if way == "vectors":
            return routes.embeddings([text])[0]
        if way == "score":
            log_ps = routes.echo(self._endpoint.tokenize(text))
            return {str(place): log_p for place, (log_p, _) in enumerate(log_ps)}
        turns = [Message("user", text)]
        if way == "choose":
            return dict(reversed(routes.chat(turns, Decoding(1), 0, True).alternatives))
        thinking = self._endpoint.info.thinking
        if (first := self._endpoint.offers.turn) and thinking and not first.hides_thought:
            return routes.chat(turns, Decoding(THOUGHT_TOKENS), 0, False).written
        return routes.chat(turns, Decoding(REPLY_TOKENS + thinking), 0, False).text


def distances(way: Capability, first: Sequence[Any], second: Sequence[Any]) -> Any:
    """Return how far apart two rounds of outputs are on each prompt."""
    return np.array([_distance(way, *pair) for pair in zip(first, second, strict=True)], float)


def _distance(way: Capability, old: Any, new: Any) -> float:
    if way == "reply":
        return float(old != new)
    if way == "choose" and old and new:
        likely = {
            token
            for listed in (old, new)
            for token, log_p in listed.items()
            if log_p >= min(LIKELY, max(listed.values()))
        }
        # A token that is not listed is less likely than any that is, and than a likely one.
        floors = [min(*listed.values(), LIKELY) for listed in (old, new)]
        return float(max(abs(old.get(t, floors[0]) - new.get(t, floors[1])) for t in likely))
    if len(old) != len(new):
        return math.inf
    if way == "vectors":
        return float(1 - np.dot(old, new) / np.linalg.norm(old) / np.linalg.norm(new))
    return max((abs(old[place] - new[place]) for place in old), default=0)
