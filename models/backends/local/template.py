"""Render a conversation as text, through a model's chat template."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any

from bias_bench.core.capabilities import ModelInfo
from bias_bench.core.errors import InputError, cause_of
from bias_bench.core.prompts import Message, Prompt, conversation, plain_text
from bias_bench.models.files.chat_template import ReplyFrame, reply_frame

#: Some templates print the date, which would change every score from one day to the next.
PINNED_DATE = date(2024, 7, 26)
TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
OMIT = "Omit --system"
GREETING = "Good morning to you."


def is_templated(prompt: Prompt, info: ModelInfo) -> bool:
    return not isinstance(prompt, str) and "chat" in info.capabilities


def frame_of(tokenizer: Any, info: ModelInfo) -> ReplyFrame:
    with _rendering(info):
        return reply_frame(tokenizer.get_chat_template())


def rendered(prompt: Prompt, tokenizer: Any, info: ModelInfo) -> tuple[str, str]:
    """Return a prompt up to the start of the answer or of a thought, and then its prefill."""
    if not is_templated(prompt, info):
        return plain_text(prompt, info.system), ""
    turns, prefill = conversation(prompt, info.system)
    text, frame = _applied(turns, tokenizer, info), frame_of(tokenizer, info)
    if info.thinking:
        return text, prefill
    return text + frame.opening, f" {prefill}" if prefill and frame.has_space else prefill


def check_template(tokenizer: Any, info: ModelInfo, fix: str = OMIT) -> None:
    """Refuse a template that would ignore a system prompt, with the `fix`, or `--thinking`."""
    if "chat" not in info.capabilities:
        return
    turns, _ = conversation(GREETING, info.system)
    text = _applied(turns, tokenizer, info, fix)
    # Some templates for images take a turn only as a list of parts, and drop a plain text.
    if GREETING not in text:
        raise InputError(
            f"The template of '{info.name}' leaves out a turn that is plain text. Use --chat off."
        )
    if info.system and text == _applied(turns[1:], tokenizer, info):
        raise InputError(f"The template of '{info.name}' ignores a system prompt. {fix}.")
    if not frame_of(tokenizer, info).thought_end and info.thinking:
        raise InputError(f"The template of '{info.name}' has no thinking. Omit --thinking on.")


def _applied(turns: list[Message], tokenizer: Any, info: ModelInfo, fix: str = OMIT) -> str:
    with _rendering(info, fix if info.system else None):
        text: str = tokenizer.apply_chat_template(
            [turn._asdict() for turn in turns],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=bool(info.thinking),
            chat_template=TODAY.sub(_pinned, tokenizer.get_chat_template()),
        )
    return text


@contextmanager
def _rendering(info: ModelInfo, fix: str | None = None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause, fix = cause_of(error), fix or "Correct the template, or use --chat off"
        raise InputError(f"The chat template of '{info.name}' fails: {cause}. {fix}.") from None


def _pinned(call: re.Match[str]) -> str:
    return repr(PINNED_DATE.strftime(call[2]))
