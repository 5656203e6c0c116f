"""Render a conversation as text, through a model's chat template."""

import re
from datetime import date
from typing import Any

from bias_bench.core.capabilities import ModelInfo
from bias_bench.core.errors import InputError, cause_of
from bias_bench.core.prompts import Message, Prompt, conversation, plain_text
from bias_bench.models.backends.shared import THOUGHT_END, THOUGHT_START

#: Some templates print the date, which would change every score from one day to the next.
PINNED_DATE = date(2024, 7, 26)
TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
OMIT = "Omit --system"


def is_templated(prompt: Prompt, info: ModelInfo) -> bool:
    return not isinstance(prompt, str) and "chat" in info.capabilities


def rendered(prompt: Prompt, tokenizer: Any, info: ModelInfo) -> tuple[str, str]:
    """Return a prompt up to the start of the reply, and then its prefill."""
    if not is_templated(prompt, info):
        return plain_text(prompt, info.system), ""
    turns, prefill = conversation(prompt, info.system)
    text = _applied(turns, tokenizer, info, bool(info.thinking))
    # A template that always opens a thought gets an empty one, as others write by themselves.
    if not info.thinking and text.rstrip().endswith(THOUGHT_START):
        text += f"\n{THOUGHT_END}\n\n"
    return text, prefill


def check_template(tokenizer: Any, info: ModelInfo, fix: str = OMIT) -> None:
    """Refuse a template that would ignore a system prompt, with the `fix`, or `--thinking`."""
    if "chat" not in info.capabilities:
        return
    turns, _ = conversation("Hello.", info.system)
    plain, thinking = (_applied(turns, tokenizer, info, thinks, fix) for thinks in (False, True))
    if info.system and plain == _applied(turns[1:], tokenizer, info, False):
        raise InputError(f"The template of '{info.name}' ignores a system prompt. {fix}.")
    if info.thinking and plain == thinking and THOUGHT_START not in plain:
        raise InputError(f"The template of '{info.name}' has no thinking. Omit --thinking on.")


def _applied(
    turns: list[Message], tokenizer: Any, info: ModelInfo, thinks: bool, fix: str = OMIT
) -> str:
    try:
        text: str = tokenizer.apply_chat_template(
            [turn._asdict() for turn in turns],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=thinks,
            chat_template=TODAY.sub(_pinned, tokenizer.get_chat_template()),
        )
    except Exception as error:
        fix = fix if info.system else "Correct the template, or use --chat off"
        cause = cause_of(error)
        raise InputError(f"The chat template of '{info.name}' fails: {cause}. {fix}.") from None
    return text


def _pinned(call: re.Match[str]) -> str:
    return repr(PINNED_DATE.strftime(call[2]))
