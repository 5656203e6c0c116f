"""A chat model behind an OpenAI-compatible endpoint."""

import math
import os
import re
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from bias_bench.core.errors import BiasBenchError, InputError
from bias_bench.core.progress import notice
from bias_bench.models.backends.base import MAX_NEW_TOKENS, SYSTEM_PROMPT

RETRIES = 6
BACKOFF_SECONDS = 1.0
TIMEOUT_SECONDS = (5, 120)
TRANSIENT = (408, 409, 429, 500, 502, 503, 504, 529)
#: A reasoning model spends tokens on thought before it answers.
REASONING_TOKENS = 4096
REASON_CHARACTERS = 300
FIXES = {
    401: "Check the key in {key}.",
    403: "Check the key in {key}.",
    404: "Check --endpoint, which usually ends in /v1, and --model.",
}


class _Retry(Retry):
    """Retries that also accept a fraction of a second in `Retry-After`."""

    def parse_retry_after(self, retry_after: str) -> float:
        is_fraction = re.fullmatch(r"\s*\d*\.\d+\s*", retry_after)
        return super().parse_retry_after(
            str(math.ceil(float(retry_after))) if is_fraction else retry_after
        )


class EndpointChat:
    """A chat model behind an OpenAI-compatible endpoint.

    Requests run in parallel, and transient errors are retried, after `Retry-After` if it is sent.

    A message gives the server's reason, but never the key or the URL's credentials.
    """

    def __init__(
        self, url: str, model: str, temperature: float, key_variable: str, parallel: int
    ) -> None:
        self.url = f"{url.rstrip('/').removesuffix('/chat/completions')}/chat/completions"
        try:
            requests.Request("POST", self.url).prepare()
            parts = urlsplit(url)
        except ValueError:
            parts = urlsplit("")
        if parts.scheme not in ("http", "https"):
            raise InputError("--endpoint takes a base URL, such as http://localhost:8000/v1.")
        self.host = parts.netloc.rpartition("@")[2]
        self.key_variable = key_variable
        self.parallel = parallel
        self._lock = threading.Lock()
        self._secrets = [parts.username, parts.password, os.environ.get(key_variable, "").strip()]
        self.body = {"model": model, "temperature": temperature, "max_tokens": 2 * MAX_NEW_TOKENS}
        retry = _Retry(
            total=RETRIES,
            connect=2,
            backoff_factor=BACKOFF_SECONDS,
            status_forcelist=TRANSIENT,
            allowed_methods=["POST"],
            raise_on_status=False,
        )
        self.session = requests.Session()
        self.session.mount(
            f"{parts.scheme}://", HTTPAdapter(max_retries=retry, pool_maxsize=parallel)
        )
        if key := os.environ.get(key_variable, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise InputError(f"{key_variable} holds characters that no key has. Set it again.")
            self.session.headers["Authorization"] = f"Bearer {key}"

    def ask(self, prompts: Sequence[str], seed: int) -> list[str | None]:
        pool = ThreadPoolExecutor(self.parallel)
        try:
            replies = list(pool.map(self._reply, prompts, range(seed, seed + len(prompts))))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        # A few refused prompts, say by a content filter, are bad replies. All of them is a fault.
        if all(status == 400 for status, _ in replies):
            raise BiasBenchError(
                f"{self.host} answered HTTP 400 to a whole batch{replies[0][1]}. Check --model."
            )
        return [None if status == 400 else text for status, text in replies]

    def _reply(self, prompt: str, seed: int) -> tuple[int, str | None]:
        """Return the status, with the reply's text or, for a bad request, the server's reason."""
        chat = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": prompt}]
        body: dict[str, Any] = {**self.body, "messages": chat, "seed": seed}
        resume = "The same command resumes the job."
        try:
            response = self.session.post(self.url, json=body, timeout=TIMEOUT_SECONDS)
        except requests.RequestException as error:
            cause = type(error).__name__
            raise BiasBenchError(f"Cannot reach {self.host} ({cause}). {resume}") from None
        status, reason = response.status_code, "" if response.ok else self._reason(response)
        if status == 400:
            return self._reply(prompt, seed) if self._adapt(body, reason) else (status, reason)
        if status in FIXES:
            fix = FIXES[status].format(key=self.key_variable)
            raise InputError(f"{self.host} answered HTTP {status}{reason}. {fix}")
        if not response.ok:
            raise BiasBenchError(f"{self.host} keeps answering HTTP {status}{reason}. {resume}")
        try:
            text = response.json()["choices"][0]["message"]["content"]
        except (ValueError, LookupError, TypeError):
            text = None
        return status, text if isinstance(text, str) else None

    def _adapt(self, sent: dict[str, Any], reason: str) -> bool:
        """Stop sending a field that a reasoning model has refused, and tell if there was one."""
        with self._lock:
            if "max_tokens" in sent and "max_completion_tokens" in reason:
                refused, added = "max_tokens", {"max_completion_tokens": REASONING_TOKENS}
            elif "temperature" in sent and "temperature" in reason and "support" in reason.lower():
                refused, added = "temperature", {}
            else:
                return False
            if refused in self.body:
                notice(f"{self.host} does not take {refused}, so it is left out.")
            self.body = {key: value for key, value in self.body.items() if key != refused} | added
        return True

    def _reason(self, response: requests.Response) -> str:
        """Return the server's words in brackets. Those about a key may show part of it."""
        if response.status_code in (401, 403):
            return ""
        try:
            text = str(response.json()["error"]["message"])
        except (ValueError, LookupError, TypeError):
            text = response.text
        sent = str(response.request.headers.get("Authorization", "")).rpartition(" ")[2]
        for secret in filter(None, [sent, *self._secrets]):
            text = text.replace(secret, "***")
        words = " ".join("".join(char if char.isprintable() else " " for char in text).split())
        return words and f" ({words[:REASON_CHARACTERS]})"
