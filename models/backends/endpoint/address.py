"""Where a server is and what identifies us to it, and how to keep the latter out of messages."""

import json
import os
import re
from base64 import b64encode
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from bias_bench.core.errors import InputError
from bias_bench.models.files.options import EndpointOptions

AZURE_HOSTS = ("openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com")
#: The variable whose key a service gets unasked, by its domain. No other server gets these keys.
KEY_VARIABLES = {
    "api.openai.com": "OPENAI_API_KEY",
    "api.anthropic.com": "ANTHROPIC_API_KEY",
    "generativelanguage.googleapis.com": "GEMINI_API_KEY",
    "openrouter.ai": "OPENROUTER_API_KEY",
    **dict.fromkeys(AZURE_HOSTS, "AZURE_OPENAI_API_KEY"),
}
#: The headers that only OpenAI itself gets, with the variables that hold their values.
OPENAI_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
#: A message shows no run of this many characters from a key.
SECRET_RUN = 4
#: A shorter key, such as "ollama", may be an ordinary word, and is left in replies.
LEAST_SECRET = 12


class Address:
    """A server's URL, with the headers that each request to it carries.

    Attributes:
        host: The server's name in messages.
        base: The URL that a route follows, without credentials or a query.
        query: The URL's query, such as Azure's `api-version`, which goes after each route.
    """

    def __init__(self, options: EndpointOptions) -> None:
        url = str(options.url).strip()
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or not url.isprintable() or " " in url:
            raise InputError("--endpoint takes a base URL, such as http://localhost:8000/v1.")
        known = (name for name in KEY_VARIABLES if f".{parts.hostname}".endswith(f".{name}"))
        domain = next(known, None) if parts.scheme == "https" else None
        path = re.sub("/(chat/completions|completions|embeddings)$", "", parts.path.rstrip("/"))
        if domain in AZURE_HOSTS and not path:
            path = "/openai/v1"
        self.host, self.query = parts.netloc.rpartition("@")[2], parts.query
        self.base = f"{parts.scheme}://{self.host}{path}"
        self._key_variable = options.api_key_variable or KEY_VARIABLES.get(domain or "")
        key = os.environ.get(self._key_variable or "", "").strip()
        if not _fits_a_header(key):
            name = self._key_variable
            raise InputError(f"{name} holds characters that no key has. Set it again.")
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}
        if key and (domain in AZURE_HOSTS or "/openai/deployments/" in path):
            self.headers["api-key"] = key
        for header, variable in OPENAI_HEADERS.items():
            if domain == "api.openai.com" and variable in os.environ:
                self.headers[header] = os.environ[variable]
        secrets = [key, *(value for name, value in parse_qsl(self.query) if name != "api-version")]
        if parts.username or parts.password:
            login = [unquote(part or "") for part in (parts.username, parts.password)]
            secrets += [*login, encoded := b64encode(":".join(login).encode()).decode()]
            self.headers["Authorization"] = f"Basic {encoded}"
        self.headers |= (given := _given_headers(options.headers))
        secrets += [value.removeprefix("Bearer ") for value in given.values()]
        self._secrets = list(filter(None, secrets))

    def url(self, route: str) -> str:
        """Return the URL of a route. One that starts with "/.." lies outside /v1."""
        if route.startswith("/../"):
            place = self.base.removesuffix("/v1") + route.removeprefix("/..")
        else:
            place = self.base + route
        return f"{place}?{self.query}" if self.query else place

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

    def key_advice(self) -> str:
        if not self._key_variable:
            return "No key was sent. Name the variable that holds it with --api-key-variable."
        if not os.environ.get(self._key_variable):
            return f"No key was sent, since {self._key_variable} is not set."
        return f"Check the key in {self._key_variable}."


def _fits_a_header(text: Any) -> bool:
    return isinstance(text, str) and text.isascii() and text.isprintable()


def _given_headers(given: Any) -> dict[str, str]:
    """Read the option `headers`. It may hold keys, so no message repeats it."""
    if isinstance(given, str):
        with suppress(ValueError, RecursionError):
            given = json.loads(given)
    if isinstance(given, dict) and all(isinstance(value, str) for value in given.values()):
        headers = {name: os.path.expandvars(value).strip() for name, value in given.items()}
        if all(re.fullmatch(r"[\w-]+", name, re.ASCII) for name in headers) and all(
            map(_fits_a_header, headers.values())
        ):
            return headers
    raise InputError(
        'endpoint.headers takes a JSON object of plain texts, such as {"X-Team": "a"}.'
    )
