"""Requests to an OpenAI-compatible server: retries, rate limits, and messages without secrets."""

import os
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
from bias_bench.models.load.options import EndpointOptions

RETRIES = 6
#: For a connection, and for a reply.
TIMEOUT_SECONDS = (5, 120)
REASON_CHARACTERS = 300
#: After this many replies without a 429, one more request may be in flight again.
CALM_REPLIES = 20
FIXES = {
    401: "Check the key in {key}.",
    403: "Check the key in {key}.",
    404: "Check --endpoint, which usually ends in /v1, and --model.",
}
RESUME = "The same command resumes the job."
Json = dict[str, Any]
Asked = TypeVar("Asked")
Answer = TypeVar("Answer")


class BadRequest(BiasBenchError):
    """The server will not take this one request. `reason` holds its words, in brackets."""

    def __init__(self, reason: str, is_filtered: bool = False) -> None:
        super().__init__(f"the server answered HTTP 400{reason}")
        self.reason, self.is_filtered = reason, is_filtered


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
        key = os.environ.get(options.api_key_variable, "").strip()
        if not (key.isascii() and key.isprintable()):
            name = options.api_key_variable
            raise InputError(f"{name} holds characters that no key has. Set it again.")
        self.host, self.options, self.sent = parts.netloc.rpartition("@")[2], options, 0
        #: Some servers describe themselves at routes outside /v1.
        self.root = url.removesuffix("/v1")
        self._secrets = [key, parts.username, parts.password]
        self._lock, self._stop = threading.Lock(), list[BiasBenchError]()
        self._throttle = _Throttle(options.parallel, options.requests_per_minute)
        hooks: Any = {
            "request": [self._throttle.before],
            "response": [self._throttle.after, _is_final],
        }
        self._library = openai.OpenAI(
            base_url=url,
            # The library insists on a key, and a server without keys ignores it.
            api_key=key or "none",
            max_retries=RETRIES,
            timeout=openai.Timeout(TIMEOUT_SECONDS[1], connect=TIMEOUT_SECONDS[0]),
            http_client=openai.DefaultHttpxClient(event_hooks=hooks),
        )

    def post(self, route: str, body: Json) -> Json:
        """Return the server's reply. After an error that ends the run, nothing more is sent."""
        with self._throttle.place():
            with self._lock:
                if not self._stop and self.sent == self.options.max_requests:
                    limit = f"Stopped after --max-requests {self.sent}."
                    self._stop.append(BiasBenchError(f"{limit} {RESUME}"))
                if self._stop:
                    raise self._stop[0]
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
            pool.shutdown(
                wait=not self._stop or self.sent == self.options.max_requests, cancel_futures=True
            )
        return answers

    def _unreachable(self, error: Exception) -> str:
        return f"Cannot reach {self.host} ({type(error.__cause__ or error).__name__})."

    def _refusal(self, error: openai.APIStatusError) -> BiasBenchError:
        status, reason = error.status_code, self._reason(error)
        if status in (400, 413, 422):
            return BadRequest(reason, error.code == "content_filter")
        answered = f"{self.host} answered HTTP {status}{reason}."
        if status in (404, 405, 501):
            return NoSuchRoute(f"{answered} {FIXES[404]}")
        if status >= 500:
            return ServerFault(f"{self.host} keeps answering HTTP {status}{reason}. {RESUME}")
        fix = FIXES.get(status, RESUME).format(key=self.options.api_key_variable)
        self._stop.append((InputError if status in FIXES else BiasBenchError)(f"{answered} {fix}"))
        return self._stop[-1]

    def _reason(self, error: openai.APIStatusError) -> str:
        """Return the server's words in brackets. Those about a key may show part of it."""
        if error.status_code in (401, 403):
            return ""
        text = error.response.text
        with suppress(LookupError, TypeError):
            text = str(error.body["message"])  # type: ignore[index]
        sent = str(error.request.headers.get("Authorization", "")).rpartition(" ")[2]
        for secret in filter(None, [*self._secrets, sent != "none" and sent]):
            text = text.replace(str(secret), "***")
        words = " ".join("".join(char if char.isprintable() else " " for char in text).split())
        return words and f" ({words[:REASON_CHARACTERS]})"


def _is_final(response: Any) -> None:
    """Tell the library not to retry an exhausted quota, or a route that is not implemented."""
    status = response.status_code
    if status == 501 or (status == 429 and b"insufficient_quota" in response.read()):
        response.headers["x-should-retry"] = "false"
