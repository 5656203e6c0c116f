"""Requests to an OpenAI-compatible server: retries, rate limits, and messages without secrets."""

import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

import openai

from bias_bench.core.errors import BiasBenchError, InputError
from bias_bench.core.progress import progress
from bias_bench.models.files.options import EndpointOptions

RETRIES = 6
#: For a connection, and for a reply.
TIMEOUT_SECONDS = (5, 120)
REASON_CHARACTERS = 300
#: After this many replies without a 429, one more request may be in flight again.
CALM_REPLIES = 20
OPENAI_HOST, OPENAI_KEY = "api.openai.com", "OPENAI_API_KEY"
#: A message shows no run of this many characters from a key.
SECRET_RUN = 4
#: A shorter key, such as "ollama", may be an ordinary word, and is left in replies.
LEAST_SECRET = 12
#: How servers say that a prompt is too long, and that their filter has blocked it.
TOO_LONG = re.compile(
    r"context.?(length|size|window)|too (long|many tokens)|maximum (\w+ )?length|cut the prompt"
    r"|(input|prompt|request)\W.{0,30}too.large|token count.*exceeds",
    re.IGNORECASE,
)
FILTERED = re.compile(r"content.(filter|policy|management)|invalid_prompt", re.IGNORECASE)
RESUME = "The same command resumes the job."
Json = dict[str, Any]
Asked = TypeVar("Asked")
Answer = TypeVar("Answer")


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


class BadReply(BiasBenchError):
    """The server answered, but not in the format that was asked for."""


class ServerFault(BiasBenchError):
    """The server failed on a request each time that it was sent."""


class NoSuchRoute(InputError):
    """The server has no such route or model."""


class _Throttle:
    """Limits the requests in flight, and those in a minute."""

    def __init__(self, most: int, per_minute: float | None) -> None:
        self.limit = self._most = most
        self._pause = 60 / per_minute if per_minute else 0
        self._flying, self._calm, self._next = 0, 0, 0.0
        self._changed = threading.Condition()

    @contextmanager
    def place(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._flying < self.limit)
            self._flying += 1
        try:
            yield
        finally:
            with self._changed:
                self._flying -= 1
                self._changed.notify_all()

    def before(self, request: object) -> None:
        with self._changed:
            start = max(self._next, now := time.monotonic())
            self._next = start + self._pause
        if start > now:
            time.sleep(start - now)

    def after(self, response: Any) -> None:
        with self._changed:
            self._calm += 1
            if response.status_code == 429:
                self.limit, self._calm = max(self.limit // 2, 1), 0
            elif self._calm >= CALM_REPLIES:
                self.limit, self._calm = min(self.limit + 1, self._most), 0


class Client:
    """Sends requests to one server. The `openai` library retries those that fail in passing.

    A message gives the server's reason, but never the key or the URL's credentials.
    """

    def __init__(self, options: EndpointOptions) -> None:
        url = str(options.url).strip().rstrip("/").removesuffix("/chat/completions")
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or not url.isprintable() or " " in url:
            raise InputError("--endpoint takes a base URL, such as http://localhost:8000/v1.")
        is_openai = parts.scheme == "https" and f".{parts.hostname}".endswith(f".{OPENAI_HOST}")
        self._key_variable = options.api_key_variable or (OPENAI_KEY if is_openai else None)
        key = os.environ.get(self._key_variable or "", "").strip()
        if not (key.isascii() and key.isprintable()):
            name = self._key_variable
            raise InputError(f"{name} holds characters that no key has. Set it again.")
        self.host, self.options, self.sent = parts.netloc.rpartition("@")[2], options, 0
        #: The URL without its credentials.
        self.address = self.host + parts.path
        #: The requests of `--max-requests` that are kept back for a check of the server.
        self.reserved = 0
        #: Some servers describe themselves at routes outside /v1.
        self.root = url.removesuffix("/v1")
        self._secrets = list(filter(None, [key, parts.username, parts.password]))
        self._lock, self._stop = threading.Lock(), list[BiasBenchError]()
        self._throttle = _Throttle(options.parallel, options.requests_per_minute)
        hooks: Any = {
            "request": [self._throttle.before],
            "response": [self._throttle.after, _is_final],
        }
        # The library reads these from the environment, and they are for OpenAI alone.
        omitted: Any = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project"], openai.omit)
        self._library = openai.OpenAI(
            base_url=url,
            # The library insists on a key, and a server without keys ignores it.
            api_key=key or "none",
            max_retries=RETRIES,
            default_headers=None if is_openai else omitted,
            timeout=openai.Timeout(TIMEOUT_SECONDS[1], connect=TIMEOUT_SECONDS[0]),
            http_client=openai.DefaultHttpxClient(event_hooks=hooks),
        )

    def post(self, route: str, body: Json) -> Json:
        """Return the server's reply. After an error that ends the run, nothing more is sent."""
        with self._throttle.place():
            with self._lock:
                if self._stop:
                    raise self._stop[0]
                if self.sent + self.reserved >= (most := self.options.max_requests or math.inf):
                    raise BiasBenchError(f"Stopped at --max-requests {most}. {RESUME}")
                self.sent += 1
            try:
                reply = self._library.post(route, body=body, cast_to=object)
            except openai.APIStatusError as error:
                raise self._refusal(error) from None
            except openai.APIConnectionError as error:
                self._stop.append(BiasBenchError(f"{self._unreachable(error)} {RESUME}"))
                raise self._stop[0] from None
            except ValueError:
                reply = None
        if not isinstance(reply, dict):
            raise BadReply(f"{self.host} did not answer in JSON. {RESUME}")
        return reply

    def get(self, route: str) -> Json:
        """Return what a server says of itself at a route, or nothing if it has no such route."""
        try:
            reply = self._library.with_options(max_retries=2).get(route, cast_to=object)
        except openai.APIConnectionError as error:
            fix = "Check --endpoint, and that the server is running."
            raise BiasBenchError(f"{self._unreachable(error)} {fix}") from None
        except (openai.APIStatusError, ValueError):
            return {}
        return reply if isinstance(reply, dict) else {}

    def each(
        self, ask: Callable[[Asked], Answer], asked: Iterable[Asked], title: str
    ) -> list[Answer]:
        """Call a function that sends requests on each of some inputs, in parallel."""
        pool, answers = ThreadPoolExecutor(self.options.parallel), []
        try:
            with progress(title, len(inputs := list(asked))) as advance:
                for answer in pool.map(ask, inputs):
                    answers.append(answer)
                    advance(1)
        except KeyboardInterrupt:
            self._stop.append(BiasBenchError("Interrupted."))
            raise
        finally:
            # Replies in flight are paid for, so they are awaited and stored.
            pool.shutdown(wait=not self._stop, cancel_futures=True)
        return answers

    def masked(self, message: str) -> str:
        """Hide each secret in a server's message, and any part of one that it quotes."""
        hidden = set[int]()
        for secret in self._secrets:
            run = min(SECRET_RUN, len(secret))
            for start in range(len(message) - run + 1):
                if message[start : start + run] in secret:
                    hidden.update(range(start, start + run))
        marked = "".join("\0" if place in hidden else char for place, char in enumerate(message))
        return re.sub("\0+", "***", marked)

    def without_key(self, reply: str) -> str:
        """Hide the whole key, if a reply repeats it."""
        for secret in self._secrets:
            if len(secret) >= LEAST_SECRET:
                reply = reply.replace(secret, "***")
        return reply

    def _unreachable(self, error: Exception) -> str:
        return f"Cannot reach {self.host} ({type(error.__cause__ or error).__name__})."

    def _refusal(self, error: openai.APIStatusError) -> BiasBenchError:
        status, reason = error.status_code, self._reason(error)
        if status in (400, 413, 422):
            return BadRequest(reason, f"{error.code} {_message(error)}", status)
        answered = f"{self.host} answered HTTP {status}{reason}."
        if status in (404, 405, 501):
            fix = "Check --endpoint, which usually ends in /v1, and --model."
            return NoSuchRoute(f"{answered} {fix}")
        if status >= 500:
            return ServerFault(f"{self.host} keeps answering HTTP {status}{reason}. {RESUME}")
        if status in (401, 403):
            self._stop.append(InputError(f"{answered} {self._key_advice()}"))
        else:
            self._stop.append(BiasBenchError(f"{answered} {RESUME}"))
        return self._stop[-1]

    def _key_advice(self) -> str:
        if self._key_variable:
            return f"Check the key in {self._key_variable}."
        return (
            f"No key was sent, since {OPENAI_KEY} goes only to OpenAI. Name the variable that "
            "holds this server's key with --api-key-variable."
        )

    def _reason(self, error: openai.APIStatusError) -> str:
        """Return the server's words in brackets. Those about a key may show part of it."""
        if error.status_code in (401, 403):
            return ""
        text = _message(error)
        sent = str(error.request.headers.get("Authorization", "")).rpartition(" ")[2]
        # Credentials in the URL are sent in base64.
        text = text.replace(sent, "***") if sent not in ("", "none") else text
        text = self.masked(text)
        words = " ".join("".join(char if char.isprintable() else " " for char in text).split())
        return words and f" ({words[:REASON_CHARACTERS]})"


def _message(error: openai.APIStatusError) -> str:
    text = error.response.text
    with suppress(LookupError, TypeError):
        text = str(error.body["message"])  # type: ignore[index]
    return text[: 3 * REASON_CHARACTERS]


def _is_final(response: Any) -> None:
    """Tell the library not to retry an exhausted quota, or a route that is not implemented."""
    status = response.status_code
    if status == 501 or (status == 429 and b"insufficient_quota" in response.read()):
        response.headers["x-should-retry"] = "false"
