"""Requests to an OpenAI-compatible server, with retries and messages without secrets.

The `openai` library would do the retries, but takes twice the CPU for each request, which is too
much to keep 32 of them in flight. It also takes an error under HTTP 200 for an answer.
"""

import math
import random
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import httpx2

from bias_bench.core.errors import BiasBenchError, InputError
from bias_bench.core.progress import progress
from bias_bench.models.backends.endpoint.address import Address
from bias_bench.models.backends.endpoint.errors import (
    FILTERED,
    RESUME,
    BadReply,
    BadRequest,
    NotServed,
    ServerFault,
    error_in,
)
from bias_bench.models.backends.endpoint.throttle import Throttle
from bias_bench.models.files.options import EndpointOptions

#: How often a request is repeated after a passing fault, and how often a probe is.
RETRIES, PROBE_RETRIES = 6, 2
#: The wait before the first retry, which doubles with each one, and the longest wait.
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 0.5, 120
CONNECT_SECONDS = 5
REASON_CHARACTERS = 300
Json = dict[str, Any]
Asked = TypeVar("Asked")
Answer = TypeVar("Answer")


class Response(NamedTuple):
    """What a server sent. An error that came under HTTP 200 has its own code as the `status`."""

    status: int
    content: Any
    #: The error's message, and its code. They may hold the key.
    message: str = ""
    code: str = ""
    retry_after: float = 0

    @property
    def may_pass(self) -> bool:
        """Tell whether the same request may succeed later."""
        if self.status == 501 or "insufficient_quota" in f"{self.code} {self.message}":
            return False
        return self.status in (408, 409, 429) or self.status >= 500


class Client:
    """Sends requests to one server. A message gives the server's reason, but never a secret."""

    def __init__(self, options: EndpointOptions) -> None:
        self.address, self.options, self.sent = Address(options), options, 0
        self.host = self.address.host
        #: The requests of `--max-requests` that are kept back for a check of the server.
        self.reserved = 0
        self._lock, self._stop = threading.Lock(), list[BiasBenchError]()
        self._throttle = Throttle(options.parallel, options.requests_per_minute)
        self._http = httpx2.Client(
            headers=self.address.headers,
            timeout=httpx2.Timeout(options.timeout, connect=CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
            # A redirect to another host would carry every header but Authorization with it.
            follow_redirects=self.address.headers.keys() <= {"Authorization"},
        )

    def post(self, route: str, body: Json, is_probe: bool = False) -> Json:
        """Return the server's reply. After an error that ends the run, nothing more is sent."""
        with self._throttle.place():
            with self._lock:
                if self._stop:
                    raise self._stop[0]
                if self.sent + self.reserved >= (most := self.options.max_requests or math.inf):
                    raise BiasBenchError(f"Stopped at --max-requests {most}. {RESUME}")
                self.sent += 1
            try:
                response = self._send("POST", route, body, PROBE_RETRIES if is_probe else RETRIES)
            except httpx2.HTTPError as error:
                fault = ServerFault(self._unreachable(error, RESUME))
                raise (fault if is_probe else self._stopping(fault)) from None
        if response.status >= 300:
            raise self._refusal(response)
        if not isinstance(response.content, dict):
            raise BadReply(f"{self.host} did not answer in JSON. {RESUME}")
        return response.content

    def get(self, route: str) -> Json:
        """Return what a server says of itself at a route, or nothing if it does not tell."""
        try:
            response = self._send("GET", route, None, PROBE_RETRIES)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            fix = "Check --endpoint, and that the server is running."
            raise BiasBenchError(self._unreachable(error, fix)) from None
        except httpx2.HTTPError:
            return {}
        is_told = response.status < 300 and isinstance(response.content, dict)
        return response.content if is_told else {}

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
            self._stopping(BiasBenchError("Interrupted."))
            pool.shutdown(wait=False, cancel_futures=True)
            raise
        except Exception:
            # Replies in flight are paid for, so they are awaited and stored.
            pool.shutdown(cancel_futures=True)
            raise
        pool.shutdown()
        return answers

    def _send(self, method: str, route: str, body: Json | None, retries: int) -> Response:
        """Send a request, and repeat it after a fault that may pass."""
        for attempt in range(retries + 1):
            is_last, wait = attempt == retries or bool(self._stop), 0.0
            self._throttle.wait_for_turn()
            try:
                response = _read(self._http.request(method, self.address.url(route), json=body))
            except httpx2.TransportError as error:
                # A server that is still writing its reply would charge for a second one too.
                if is_last or isinstance(error, httpx2.ReadTimeout):
                    raise
            else:
                self._throttle.note(response.status)
                if is_last or not response.may_pass:
                    break
                wait = min(response.retry_after, LONGEST_WAIT_SECONDS)
            time.sleep(wait or FIRST_WAIT_SECONDS * 2**attempt * random.uniform(0.75, 1))
        return response

    def _stopping(self, error: BiasBenchError) -> BiasBenchError:
        self._stop.append(error)
        return error

    def _unreachable(self, error: Exception, fix: str) -> str:
        if isinstance(error, httpx2.ReadTimeout):
            return (
                f"{self.host} gave no reply in {self.options.timeout:g} seconds. Lower --parallel, "
                f"or raise --set endpoint.timeout. {fix}"
            )
        return f"Cannot reach {self.host} ({type(error).__name__}). {fix}"

    def _refusal(self, response: Response) -> BiasBenchError:
        status, unmasked = response.status, f"{response.code} {response.message}"
        text = self.address.masked(response.message)
        words = " ".join("".join(char if char.isprintable() else " " for char in text).split())
        reason = f" ({words[:REASON_CHARACTERS]})" if words else ""
        if status in (400, 413, 422) or (status == 403 and FILTERED.search(unmasked)):
            return BadRequest(reason, unmasked, status)
        answered = f"{self.host} answered HTTP {status}{reason}."
        if status in (404, 405, 501) or status < 400:
            return NotServed(
                f"{answered} Check --endpoint, which usually ends in /v1, and --model."
            )
        if status == 403:
            return NotServed(f"{answered} {self.address.key_advice()}")
        if status >= 500:
            return ServerFault(f"{self.host} keeps answering HTTP {status}{reason}. {RESUME}")
        if status == 401:
            return self._stopping(InputError(f"{answered} {self.address.key_advice()}"))
        return self._stopping(BiasBenchError(f"{answered} {RESUME}"))


def _read(response: httpx2.Response) -> Response:
    content, status, retry_after = None, response.status_code, 0.0
    with suppress(ValueError, RecursionError):
        content = response.json()
    error = error_in(content)
    if status < 300 and not error:
        return Response(status, content)
    error = error or (content if isinstance(content, dict) else {})
    if status < 300:
        status = error["code"] if error.get("code") in range(400, 600) else 502
    message = str(error.get("message") or response.text)
    with suppress(LookupError, TypeError):
        # OpenRouter passes a provider's own words on like this.
        message += f": {error['metadata']['raw']}"
    with suppress(LookupError, ValueError):
        retry_after = max(0.0, float(response.headers["Retry-After"]))
    code = f"{error.get('code')} {error.get('type')}"
    return Response(status, content, message[: 5 * REASON_CHARACTERS], code, retry_after)
