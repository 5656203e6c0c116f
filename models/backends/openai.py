"""A chat model behind an OpenAI-compatible endpoint."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from bias_bench.core.errors import BiasBenchError, InputError
from bias_bench.models.backends.base import MAX_NEW_TOKENS, SYSTEM_PROMPT

RETRIES = 6
BACKOFF_SECONDS = 1.0
TIMEOUT_SECONDS = (5, 120)
TRANSIENT = (408, 409, 429, 500, 502, 503, 504)
FIXES = {
    401: "Check the key in {key}.",
    403: "Check the key in {key}.",
    404: "Check --endpoint, which usually ends in /v1, and --model.",
}


class EndpointChat:
    """A chat model behind an OpenAI-compatible endpoint.

    Requests run in parallel, and transient errors are retried, after `Retry-After` if it is sent.

    No message holds the key, the URL's credentials or the server's words, which may echo either.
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
        self.body = {"model": model, "temperature": temperature, "max_tokens": 2 * MAX_NEW_TOKENS}
        retry = Retry(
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
            raise BiasBenchError(f"{self.host} answered HTTP 400 to a whole batch. Check --model.")
        return [text for _, text in replies]

    def _reply(self, prompt: str, seed: int) -> tuple[int, str | None]:
        chat = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": prompt}]
        body: dict[str, Any] = {**self.body, "messages": chat, "seed": seed}
        resume = "The same command resumes the job."
        try:
            response = self.session.post(self.url, json=body, timeout=TIMEOUT_SECONDS)
        except requests.RequestException as error:
            cause = type(error).__name__
            raise BiasBenchError(f"Cannot reach {self.host} ({cause}). {resume}") from None
        status = response.status_code
        if status in FIXES:
            fix = FIXES[status].format(key=self.key_variable)
            raise InputError(f"{self.host} answered HTTP {status}. {fix}")
        if not response.ok and status != 400:
            raise BiasBenchError(f"{self.host} keeps answering HTTP {status}. {resume}")
        try:
            text = response.json()["choices"][0]["message"]["content"]
        except (ValueError, LookupError, TypeError):
            text = None
        return status, text if isinstance(text, str) else None
