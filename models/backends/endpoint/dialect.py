"""The fields of a request that one server takes, as learnt from its refusals."""

import re
import threading
from collections.abc import Iterable

from bias_bench.models.backends.endpoint.client import Json
from bias_bench.models.backends.endpoint.errors import BadRequest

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
NOT_STANDARD = (*EXTRAS, *PREFILL, "chat_template_kwargs", "reasoning_effort")
DISPENSABLE = (*SAMPLING, *NOT_STANDARD, "seed", "encoding_format")
#: The values of `reasoning_effort` that can stand in for "none", from the least.
LOW_EFFORTS = ("minimal", "low")
#: OpenAI's reasoning models refuse a smaller `max_completion_tokens`.
LEAST_COMPLETION_TOKENS = 16


class Dialect:
    """Adapts requests to a server.

    Attributes:
        left_out: The fields that the server has refused.
        stated: For a field whose value it has refused, the nearest one that it says it takes.
        is_settled: Whether scores are already signed as greedy or sampled, so that `temperature`
            must stay as it is.
        spare_tokens: The room for thought that `max_completion_tokens` gets, as long as it is not
            known whether the model thinks.
    """

    def __init__(self) -> None:
        self.left_out: set[str] = set()
        self.stated: Json = {}
        self.is_settled, self.spare_tokens = False, 4096
        self._lock = threading.Lock()

    def adapted(self, wanted: Json) -> Json:
        body = {
            name: self.stated.get(name, value)
            for name, value in wanted.items()
            if name not in self.left_out
        }
        if "max_tokens" in wanted and "max_tokens" not in body:
            most = wanted["max_tokens"] + self.spare_tokens
            body["max_completion_tokens"] = max(most, LEAST_COMPLETION_TOKENS)
        return body

    def leave_out(self, fields: Iterable[str]) -> None:
        with self._lock:
            self.left_out = self.left_out | set(fields)

    def learn(self, body: Json, refusal: BadRequest) -> bool:
        """Adapt to the refusal of a `body`, and tell whether another try would differ from it."""
        if refusal.is_filtered:
            return False
        if stated := _stated_values(body, refusal):
            self.stated |= stated
            return True
        refused = _refused_fields(body, refusal.unmasked)
        if self.is_settled and refused == ["temperature"]:
            return False
        self.leave_out(refused)
        return bool(refused)


def _stated_values(body: Json, refusal: BadRequest) -> Json:
    reason = refusal.unmasked
    most = refusal.stated_limit(body.get("top_logprobs", 0))
    if most and "logprobs" in reason.lower():
        return {"top_logprobs": most}
    if body.get("reasoning_effort") == "none" and re.search("reasoning.effort", reason):
        for effort in LOW_EFFORTS:
            if re.search(rf"\b{effort}\b", reason):
                return {"reasoning_effort": effort}
    return {}


def _refused_fields(body: Json, reason: str) -> list[str]:
    """Return the fields to leave out after a refusal. Of several, `temperature` is the last."""
    is_about_length = re.search("too (large|long)|exceed|context", reason)
    if "max_tokens" in body and "max_completion_tokens" in reason and not is_about_length:
        return ["max_tokens"]
    named = [name for name in body if re.search(rf"\b{name}\b", reason)]
    if dispensable := [name for name in named if name in DISPENSABLE]:
        return dispensable
    if "temperature" in named:
        return ["temperature"]
    if "reasoning_effort" in body and re.search("thinking|reasoning", reason, re.IGNORECASE):
        return ["reasoning_effort"]
    return []
