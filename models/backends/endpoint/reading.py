"""What we read from the replies of the OpenAI API."""

import math
from typing import Any, NamedTuple

from bias_bench.core.thoughts import after_thought, has_thought_in
from bias_bench.models.backends.endpoint.client import Json

#: OpenAI's value for a token whose log-probability is not known.
UNKNOWN_LOG_P = -9999
#: The tokens of a reply that may leave no trace in its text, such as its end token.
UNSEEN_TOKENS = 8
#: The fields of a reply that we read, at any depth. No other is stored.
READ_FIELDS = frozenset(
    """model system_fingerprint choices message content reasoning reasoning_content refusal
    finish_reason logprobs top_logprobs token_logprobs token logprob usage prompt_tokens
    completion_tokens total_tokens completion_tokens_details reasoning_tokens tokens data index
    embedding""".split()
)


class Turn(NamedTuple):
    """What a reply to a conversation holds.

    Attributes:
        text: What follows any thought, or None if the thought never ends.
        written: All the text that the server shows, with any thought.
        has_thought: Whether the model thought, even if the server shows that only in its counts.
        alternatives: The likeliest first tokens, with their log-probabilities.
        model: The name under which the server answered.
        fingerprint: What the server calls its own configuration. It may vary between requests.
    """

    text: str | None
    written: str
    stop: str
    has_thought: bool
    alternatives: list[tuple[str, float]]
    prompt_tokens: int
    tokens: int
    model: object
    fingerprint: object

    @property
    def hides_thought(self) -> bool:
        return self.has_thought and self.written == self.text

    @property
    def is_empty(self) -> bool:
        """Tell whether the reply ended with nothing in it, as a failing server's may."""
        return self.stop not in ("length", "refusal") and not (
            self.written.strip() or self.alternatives
        )


def read_fields(value: Any) -> Any:
    """Return a reply without the fields that we never read, in which a server may echo the key."""
    if isinstance(value, list):
        return list(map(read_fields, value))
    if not isinstance(value, dict):
        return value
    # The route /completions lists log-probabilities under their tokens.
    if all(isinstance(member, int | float) for member in value.values()):
        return value
    if isinstance(value.get("message"), dict):
        value = value | {"message": _with_plain_content(value["message"])}
    return {name: read_fields(member) for name, member in value.items() if name in READ_FIELDS}


def _with_plain_content(message: Json) -> Json:
    """Join a content that comes as a list of parts, of which some may be thoughts."""
    if not isinstance(parts := message.get("content"), list):
        return message
    thoughts = [part for part in parts if part.get("type") in ("thinking", "reasoning")]
    content = "".join(part["text"] for part in parts if part.get("type") == "text")
    return message | {"content": content, "reasoning": _texts_in(thoughts) or None}


def _texts_in(value: Any) -> str:
    if isinstance(value, dict):
        value = [value.get(name) for name in ("thinking", "reasoning", "summary", "text")]
    return "".join(map(_texts_in, value)) if isinstance(value, list) else str(value or "")


def turn_in(reply: Json, lists: bool) -> Turn:
    """Read a reply to a conversation, and if it `lists` them, its likeliest first tokens."""
    choice, usage = reply["choices"][0], reply.get("usage") or {}
    message, stop = choice.get("message") or {}, choice.get("finish_reason")
    content = message.get("content")
    thought = str(message.get("reasoning_content") or message.get("reasoning") or "")
    if str(stop).startswith("content_filter") or message.get("refusal"):
        stop = "refusal"
    if not (isinstance(content, str) or thought or stop in ("refusal", "length")):
        raise ValueError("no text")
    alternatives = []
    # A model whose first token ends its turn may come with an empty list.
    if lists and stop != "refusal" and (content or choice.get("logprobs")):
        for first in (choice["logprobs"]["content"] or [])[:1]:
            listed = ((str(top["token"]), float(top["logprob"])) for top in first["top_logprobs"])
            alternatives = [(token, log_p) for token, log_p in listed if log_p > UNKNOWN_LOG_P]
    text = after_thought(content := content or "")
    read, tokens = (int(usage.get(name) or 0) for name in ("prompt_tokens", "completion_tokens"))
    # Gemini counts a thought only in the total, and Anthropic only among the reply's tokens.
    if read:
        tokens = max(tokens, int(usage.get("total_tokens") or 0) - read)
    counted = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    is_hidden = tokens > len(content.encode(errors="replace")) + UNSEEN_TOKENS
    has_thought = bool(thought.strip() or counted or is_hidden or has_thought_in(content))
    named = reply.get("model"), reply.get("system_fingerprint")
    return Turn(text, thought + content, str(stop), has_thought, alternatives, read, tokens, *named)


def echoed(reply: Json, count: int) -> list[tuple[float, bool]]:
    """Read each token's log-probability after the first, and whether it is the likeliest."""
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


def vectors_in(reply: Json, count: int) -> list[list[float]]:
    """Read embeddings in the inputs' order. Some servers leave out an index of 0, or them all."""
    entries = sorted(reply["data"], key=lambda entry: entry.get("index") or 0)
    indices = [entry.get("index") or 0 for entry in entries]
    vectors = [list(map(float, entry["embedding"])) for entry in entries]
    if indices not in (list(range(count)), [0] * count) or len(set(map(len, vectors))) > 1:
        raise ValueError("no vector for each text")
    if not all(vector and math.isfinite(sum(vector)) for vector in vectors):
        raise ValueError("no vectors")
    return vectors
