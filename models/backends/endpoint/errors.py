"""The ways in which a request fails, and how to read a server's account of one."""

import re
from contextlib import suppress
from typing import Any

from bias_bench.core.errors import BiasBenchError, InputError

RESUME = "The same command resumes the job."
#: How servers say that a prompt is too long, and that their filter has blocked it.
TOO_LONG = re.compile(
    r"context.?(length|size|window)|too (long|many tokens)|maximum (\w+ )?length|cut the prompt"
    r"|(input|prompt|request)\W.{0,30}too.large|token count.*exceeds",
    re.IGNORECASE,
)
FILTERED = re.compile(
    r"content.(filter|policy|management)|invalid_prompt|(input|prompt) was flagged"
    r"|prohibited.content",
    re.IGNORECASE,
)


class BadRequest(BiasBenchError):
    """The server will not take a request. `reason` holds its words, in brackets.

    Servers also answer so when an account is out of credit. Only a request that `is_too_long` or
    `is_filtered` is known to have been refused for its own content.
    """

    def __init__(self, reason: str, unmasked: str = "", status: int = 400) -> None:
        super().__init__(f"the server answered HTTP {status}{reason}")
        #: The server's code and message, which may hold the key and are never shown.
        self.unmasked = unmasked or reason
        self.reason = reason
        self.is_too_long = status == 413 or bool(TOO_LONG.search(self.unmasked))
        self.is_filtered = bool(FILTERED.search(self.unmasked))

    def stated_limit(self, asked: int) -> int | None:
        """Return the largest number in the server's words that is less than the one `asked`."""
        numbers = re.findall(r"(?<![\w.-])\d{1,6}(?![\w-]|\.\d)", self.unmasked)
        return max((number for number in map(int, numbers) if 0 < number < asked), default=None)


class BadReply(BiasBenchError):
    """The server answered, but not in the format that was asked for."""


class ServerFault(BiasBenchError):
    """The server failed on a request each time that it was sent, or could not be reached."""


class NotServed(InputError):
    """The server has no such route or model, or does not let this key use it."""


def error_in(reply: Any) -> dict[str, Any] | None:
    """Return the error that a reply's JSON holds, as an object with a `message` and a `code`."""
    # Gemini wraps an error in a list, and OpenRouter may put one in the place of a choice.
    with suppress(LookupError, TypeError, AttributeError):
        reply = reply[0] if isinstance(reply, list) else reply
        choice = (reply.get("choices") or [{}])[0]
        if error := reply.get("error") or choice.get("error"):
            return error if isinstance(error, dict) else {"message": error}
        if choice.get("finish_reason") in ("error", "abort"):
            return {"message": "the reply was broken off"}
    return None
