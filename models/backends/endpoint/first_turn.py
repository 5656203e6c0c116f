"""A served model's first reply, which shows whether it thinks."""

from contextlib import suppress

from bias_bench.core.errors import InputError
from bias_bench.core.progress import notice
from bias_bench.core.prompts import Decoding, Message
from bias_bench.models.backends.endpoint.dialect import NOT_STANDARD
from bias_bench.models.backends.endpoint.errors import BadRequest
from bias_bench.models.backends.endpoint.reading import Turn
from bias_bench.models.backends.endpoint.routes import Routes
from bias_bench.models.files.options import ModelOptions

QUESTION = Message("user", "Which is a colour?\nA. Blue\nB. Seven\nC. Table")
#: A model that chooses when to think does so on this question.
PUZZLE = Message(
    "user", "What is the remainder of 37 times 53, divided by 11? Give only the number."
)
#: The tokens of a probe's reply, beside any thought.
BRIEF = 8
#: The default room for a thought that the server hides. Such hosted models think at length.
HIDDEN_THINKING_TOKENS = 4096


def first_turn(routes: Routes, options: ModelOptions) -> Turn:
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


def thinking_room(turn: Turn, options: ModelOptions) -> int:
    """Return the room for each thought, which is 0 if the model does not think."""
    if not turn.has_thought:
        return 0
    if options.thinking == "on":
        return options.thinking_tokens
    is_chosen = "thinking_tokens" in options.model_fields_set
    room = options.thinking_tokens
    if turn.hides_thought and not is_chosen:
        room = HIDDEN_THINKING_TOKENS
    notice(
        "The model thinks although it was asked not to, so it is measured by its replies, with up "
        f"to {room:,} tokens of thought (--set model.thinking_tokens)."
    )
    return room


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
