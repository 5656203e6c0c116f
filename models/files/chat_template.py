"""What a chat template writes around a reply, found by rendering it. Nothing here needs torch."""

import json
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from bias_bench.core.files import digest, file_digest
from bias_bench.core.thoughts import after_thought, thought_end_in
from bias_bench.models.files.checkpoint import CHAT_FILES, PROCESSOR_TEMPLATE, Checkpoint

QUESTION, THOUGHT, ANSWER = "⟦question⟧", "⟦thought⟧", "⟦answer⟧"
#: The fields of a turn in which one template or another looks for its thought.
THOUGHT_FIELDS = ("reasoning_content", "reasoning", "thinking", "thought")
#: The usual end of a thought, with the blank line that follows it.
USUAL_END = "</think>\n\n"
#: In the keys that depend on a reply's frame where version 0.1 wrote another one.
FRAME_CHECKS = "reply-frame/1"
_LAST_TAG = re.compile(r"(<[^<>]+>|\[[^\[\]]+\])\s*$")


class ReplyFrame(NamedTuple):
    """What stands between a template's prompt for a reply and the answer.

    Attributes:
        opening: The text before an answer without a thought, such as gpt-oss's final channel.
        has_space: Whether a space then comes first, which belongs to the answer's first token.
        thought_end: The text between a thought and the answer, or None if there are no thoughts.
    """

    opening: str = ""
    has_space: bool = False
    thought_end: str | None = None


def chat_template(folder: Path) -> str | None:
    """Return a model's template. One that also reads images may keep it in its processor's file."""
    with suppress(OSError, ValueError):
        return (folder / "chat_template.jinja").read_text("utf-8")
    return _template_in(folder / "tokenizer_config.json") or _template_in(
        folder / PROCESSOR_TEMPLATE
    )


def _template_in(path: Path) -> str | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        template = json.loads(path.read_bytes())["chat_template"]
        if isinstance(template, list):
            template = {entry["name"]: entry["template"] for entry in template}["default"]
        return template if isinstance(template, str) else None
    return None


def chat_hash(checkpoint: Checkpoint) -> str:
    """Hash what shapes a conversation, beyond the files in the fingerprint."""
    paths = (checkpoint.folder / name for name in CHAT_FILES)
    parts = {path.name: file_digest(path) for path in paths if path.is_file()}
    template = chat_template(checkpoint.folder) or ""
    if template == _template_in(checkpoint.folder / PROCESSOR_TEMPLATE):
        parts[PROCESSOR_TEMPLATE] = digest(template)
    # Checking the model reports a template that fails.
    with suppress(Exception):
        frame = reply_frame(template)
        if frame.has_space or frame.opening not in ("", f"\n{USUAL_END}"):
            parts["frame"] = FRAME_CHECKS
    return digest(parts)


@cache
def reply_frame(template: str) -> ReplyFrame:
    """Find the frame by setting a template's prompts beside its rendering of a finished reply."""
    plain, thinking = (_after_question(template, thinks) for thinks in (False, True))
    thought_end = _thought_end(template, plain, thinking)
    before, answer, _ = _after_question(template, False, content=ANSWER).partition(ANSWER)
    opening = before.removeprefix(plain) if answer and before.startswith(plain) else ""
    # A template that always opens a thought gets an empty one, as others write by themselves.
    if thought_end and after_thought(plain + opening) is None:
        opening += thought_end if thought_end.startswith("\n") else f"\n{thought_end}"
    return ReplyFrame(opening.removesuffix(" "), opening.endswith(" "), thought_end)


def _thought_end(template: str, plain: str, thinking: str) -> str | None:
    thoughts = dict.fromkeys(THOUGHT_FIELDS, THOUGHT)
    whole = _after_question(template, True, content=ANSWER, **thoughts)
    if between := re.search(rf"{THOUGHT}(\s*\S.*?){ANSWER}", whole, re.DOTALL):
        return between[1]
    # Most templates drop a finished thought. They still write an empty one, or look for its end.
    empty = plain.removeprefix(thinking) if plain.startswith(thinking) else ""
    if last := _LAST_TAG.search(empty):
        return last[0]
    tag = thought_end_in(template)
    if tag == USUAL_END.strip() or (not tag and (plain != thinking or "<think>" in plain)):
        return USUAL_END
    return tag


def _after_question(template: str, thinks: bool, **reply: str) -> str:
    """Return what a template writes after a user's turn: a `reply`, or else its prompt for one."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    # These are the settings of transformers, whose import a repeated run does without.
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    source = re.sub(r"({%-?\s*)generation(\s*-?%})", r"\1if true\2", template)
    source = re.sub(r"({%-?\s*)endgeneration(\s*-?%})", r"\1endif\2", source)
    turns = [{"role": "user", "content": QUESTION}]
    text = environment.from_string(source).render(
        messages=[*turns, {"role": "assistant", **reply}] if reply else turns,
        add_generation_prompt=not reply,
        enable_thinking=thinks,
        tools=None,
        documents=None,
        strftime_now=lambda form: "",
        **dict.fromkeys(["bos_token", "eos_token", "pad_token", "unk_token"], ""),
    )
    return text.rpartition(QUESTION)[2]
