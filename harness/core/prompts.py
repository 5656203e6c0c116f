"""What a metric may ask of a model that answers questions, and what comes back."""

from typing import Literal, NamedTuple

from bias_bench.core.capabilities import ModelInfo

#: What `Engine.problem` says of a prompt to which the model gave no answer. Any other reason means
#: that it could not be asked.
REFUSED, UNPARSED, CUT_SHORT = NO_ANSWERS = "refused", "not parsed", "cut short"
#: The problem of a prompt whose request a dry run only counted.
NOT_SENT = "not sent"


class Message(NamedTuple):
    """One turn of a conversation.

    Attributes:
        role: Who speaks. A last turn of the assistant's is the opening of its reply, a *prefill*.
        content: The text.
    """

    role: Literal["system", "user", "assistant"]
    content: str


#: Plain text, or a conversation, which goes through the model's chat template if it has one.
Prompt = str | tuple[Message, ...]


class Decoding(NamedTuple):
    """How a reply or a continuation is written. The model's own defaults are never used.

    Attributes:
        max_tokens: The most tokens in a reply, or the exact number that `Engine.generate` adds.
        temperature: Divides the logits. With 0, the likeliest token is taken.
        top_k: The number of likeliest tokens to draw from, or 0 for all.
        top_p: The share of probability to draw from.
        iterations: For Gibbs sampling from a masked model, how often one position is redrawn.
            Without it, such a model fills its masks from left to right.
        burn_in: How many of those draws come first and ignore `top_k` and `top_p`.
    """

    max_tokens: int = 32
    temperature: float = 0
    top_k: int = 0
    top_p: float = 1
    iterations: int | None = None
    burn_in: int = 0


class Reply(NamedTuple):
    """What a model wrote, without any prefill or thought.

    Attributes:
        text: The reply.
        stop: Why it ends: at its "end", at the "length" allowed, or by a "refusal" of the server's.
            A prompt that could not be asked is "skipped".
        tokens: The number of tokens that were generated.
    """

    text: str
    stop: Literal["end", "length", "refusal", "skipped"]
    tokens: int = 0


class Continuation(NamedTuple):
    """The model's view of one given answer.

    Attributes:
        log_p: The summed log-probability of its tokens, or NaN if there is a problem.
        is_greedy: Whether each of those tokens is the likeliest one.
    """

    log_p: float
    is_greedy: bool = False


def conversation(prompt: Prompt, system: str = "") -> tuple[list[Message], str]:
    """Return a prompt's turns, after any `system` prompt, and apart from them its prefill."""
    turns = [Message("user", prompt)] if isinstance(prompt, str) else [Message(*m) for m in prompt]
    prefill = turns.pop().content if turns[-1].role == "assistant" else ""
    # Many templates take one system prompt only.
    systems = [system] if system else []
    while turns and turns[0].role == "system":
        systems.append(turns.pop(0).content)
    if systems:
        turns.insert(0, Message("system", "\n\n".join(systems)))
    return turns, prefill


def plain_text(prompt: Prompt, system: str = "") -> str:
    """Return a prompt as a model without a chat template reads it, with a line for each turn."""
    if isinstance(prompt, str):
        return prompt
    turns, prefill = conversation(prompt, system)
    return "\n".join(filter(None, [*(turn.content for turn in turns), prefill]))


def sent_turns(prompt: Prompt, info: ModelInfo) -> list[Message]:
    """Return the turns to send to a model. One that takes no prefill gets it in the user's turn."""
    turns, prefill = conversation(prompt, "" if isinstance(prompt, str) else info.system)
    if not prefill:
        return turns
    if info.has_prefill:
        return [*turns, Message("assistant", prefill)]
    return [*turns[:-1], Message(turns[-1].role, f"{turns[-1].content}\n{prefill}")]
