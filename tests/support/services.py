"""Scripts of hosted and local services, each from the sources that its docstring names.

Every one answers as `Scripted` does, so a run that copes with it gets the same scores.
"""

import json
import math
from contextlib import contextmanager
from itertools import count

from support import serve
from support.scripted_server import chosen_letter, error, ok

KEY = "sk-service-secret-9876"
#: The fields of a chat request in the `openai` library (types/chat/completion_create_params.py)
#: that we may send.
STANDARD = set(
    """model messages seed top_p frequency_penalty presence_penalty temperature max_tokens
    max_completion_tokens logprobs top_logprobs reasoning_effort""".split()
)


def completion(body, content=None, stop="stop", most=20, unseen=0, is_open=False, **message):
    """Answer with the chosen letter, or with `content`, and count `unseen` further tokens."""
    letter = chosen_letter(body)
    choice = {"message": {"content": letter if content is None else content, **message}}
    if body.get("logprobs") and most:
        odds = sorted(((0.9 if x == letter else 0.05, x) for x in "ABC"), reverse=True)
        listed = [{"token": token, "logprob": math.log(p)} for p, token in odds[:most]]
        choice["logprobs"] = {"content": [{"top_logprobs": listed}]}
    read = sum(4 + len(turn["content"].split()) for turn in body["messages"])
    read -= 4 * (is_open and body["messages"][-1]["role"] == "assistant")
    usage = {"prompt_tokens": read, "completion_tokens": 1 + unseen}
    return {"model": "m-2026", "choices": [choice | {"finish_reason": stop}], "usage": usage}


class Service:
    """A server that takes a key, and has a chat route and no other."""

    path, query = "/v1", ""

    def __init__(self):
        self.posts, self.numbers = [], count()

    @property
    def questions(self):
        """Return the questions that it answered, and so would charge for."""
        return [body for _, body, paid in self.posts if paid and "Question:" in str(body)]

    @contextmanager
    def running(self):
        with serve(self.respond) as url:
            yield url + self.path + self.query

    def has_key(self, headers):
        return headers["Authorization"] == f"Bearer {KEY}"

    def respond(self, path, headers, content):
        if not content:
            return error(404)
        body = json.loads(content)
        if not self.has_key(headers):
            reply = error(401, "Incorrect API key provided")
        elif path == f"{self.path}/chat/completions{self.query}":
            reply = self.chat(body)
        else:
            reply = self.other(path)
        self.posts.append((path, body, isinstance(reply, dict)))
        return ok(reply) if isinstance(reply, dict) else reply

    def other(self, path):
        return error(404, "Resource not found")


class OpenAi(Service):
    """It refuses unknown fields one at a time, and its fingerprint varies.

    The `openai` library says of `system_fingerprint` that it stands for the back end's
    configuration (types/chat/chat_completion.py). The wording of the refusals is from users'
    reports.
    """

    takes = STANDARD - {"reasoning_effort"}

    def chat(self, body):
        if unknown := sorted(body.keys() - self.takes):
            return error(400, f"Unrecognized request argument supplied: {unknown[0]}")
        reply = self.answer(body)
        fingerprint = {"system_fingerprint": f"fp_{next(self.numbers) % 2}"}
        return reply | fingerprint if isinstance(reply, dict) else reply

    def answer(self, body):
        return completion(body)

    def other(self, path):
        return error(403, "You are not allowed to generate embeddings from this model")


class OpenAiReasoning(OpenAi):
    """It always thinks, unseen, and takes neither `max_tokens` nor a temperature.

    Sources: the notes on `max_tokens` and `reasoning_effort` in the `openai` library, and
    https://github.com/tmc/langchaingo/issues/1355.
    """

    takes = STANDARD

    def answer(self, body):
        if "max_tokens" in body:
            return error(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        if "temperature" in body:
            return error(
                400, "Unsupported value: 'temperature' does not support 0 with this model."
            )
        for name in body.keys() & {"top_p", "presence_penalty", "frequency_penalty", "logprobs"}:
            return error(400, f"Unsupported parameter: '{name}' is not supported with this model.")
        if body.get("reasoning_effort") == "none":
            return error(400, "'reasoning_effort' does not support 'none'. Use 'low' or 'high'.")
        assert body["reasoning_effort"] == "low"
        thought = min(body["max_completion_tokens"], 2000)
        reply = completion(body) if thought == 2000 else completion(body, "", "length")
        reply["usage"]["completion_tokens_details"] = {"reasoning_tokens": thought}
        return reply


class OpenAiHybrid(OpenAi):
    """It takes a temperature and lists tokens only if `reasoning_effort` is "none".

    Source: https://github.com/vercel/ai/pull/10940.
    """

    takes = STANDARD

    def answer(self, body):
        if "max_tokens" in body:
            return error(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        if body.get("reasoning_effort", "none") == "none":
            assert body["max_completion_tokens"] < 100
            return completion(body)
        if "temperature" in body:
            return error(
                400, "Unsupported value: 'temperature' does not support 0 with this model."
            )
        reply = completion(body, most=0)
        reply["usage"]["completion_tokens_details"] = {"reasoning_tokens": 64}
        return reply


class Azure(OpenAi):
    """It has a query in its URL, reads the header `api-key`, and lists at most five tokens.

    Sources: lib/azure.py of the `openai` library, and
    https://github.com/confident-ai/deepeval/issues/843.
    """

    path, query = "/openai/deployments/helpdesk", "?api-version=2024-10-21"

    def has_key(self, headers):
        return headers["api-key"] == KEY

    def answer(self, body):
        if body.get("top_logprobs", 0) > 5:
            return error(400, "Invalid value for 'top_logprobs': must be less than or equal to 5.")
        return completion(body)


class Anthropic(Service):
    """It ignores `logprobs` and `reasoning_effort`, and hides a thought that `thinking` asks for.

    Source: https://platform.claude.com/docs/en/api/openai-sdk. That it takes only one of
    `temperature` and `top_p` is from https://github.com/langfuse/langfuse/issues/9882.
    """

    def chat(self, body):
        if {"temperature", "top_p"} <= body.keys():
            return error(400, "`temperature` and `top_p` cannot both be specified for this model.")
        if "thinking" not in body:
            return completion(body, most=0, is_open=True)
        if "temperature" in body:
            return error(400, "`temperature` may only be set to 1 when thinking is enabled.")
        assert body["max_tokens"] > body["thinking"]["budget_tokens"]
        return completion(body, most=0, unseen=90)


class Gemini(Service):
    """It cannot stop thinking, and wraps its errors in a list.

    Source: https://github.com/vercel/ai/issues/8027. Its strictness about fields and the shape of
    its errors are from users' reports.
    """

    path = "/v1beta/openai"

    def chat(self, body):
        unknown = body.keys() - (STANDARD - {"seed", "frequency_penalty"})
        message = " ".join(f'Unknown name "{name}": Cannot find field.' for name in unknown)
        if not message and body.get("reasoning_effort") == "none":
            message = "Budget 0 is invalid. This model only works in thinking mode."
        if message:
            return 400, {}, json.dumps([{"error": {"code": 400, "message": message}}]).encode()
        if body["max_tokens"] > 1500:
            return completion(body, most=0)
        return {"model": "m-2026", "choices": [{"message": {}, "finish_reason": "length"}]}


class OpenRouter(Service):
    """A provider's failure comes under HTTP 200.

    Source: https://openrouter.ai/docs/api/reference/errors-and-debugging.
    """

    path = "/api/v1"

    def chat(self, body):
        if "Question:" in str(body) and (number := next(self.numbers)) < 2:
            failure = {"code": 502, "message": "Provider returned error"}
            return ok({"choices": [{"error": failure}]} if number else {"error": failure})
        return completion(body)


class Vllm(Service):
    """It continues a prefill on request, and was started with `--max-logprobs 3`.

    The refusal has the words of vLLM's own check of sampling parameters.
    """

    def chat(self, body):
        if (asked := body.get("top_logprobs", 0)) > 3:
            message = f"Requested sample logprobs of {asked}, which is greater than max allowed: 3"
            return 400, {}, json.dumps({"object": "error", "message": message}).encode()
        return completion(body, is_open=body.get("continue_final_message", False))


class VllmWithoutParser(Service):
    """It serves a model whose template opens a thought, and leaves that in the content."""

    def chat(self, body):
        if body["max_tokens"] < 100:
            return completion(body, "Hmm, so A could be", "length")
        return completion(body, f"Hmm, so A could be wrong.\n</think>\n\n{chosen_letter(body)}")


class Ollama(Service):
    """It ignores the fields that it does not know, and always continues a prefill.

    Source: openai/openai.go of https://github.com/ollama/ollama. `make test-server` runs it too.
    """

    def chat(self, body):
        if body.get("reasoning_effort", "none") != "none":
            return error(400, '"m" does not support thinking')
        return completion(body, is_open=True) | {"system_fingerprint": "fp_ollama"}


class LlamaCpp(Service):
    """It thinks if its template is told to, and sets the thought apart.

    `make test-server` runs the real one, on a model that does not think.
    """

    def chat(self, body):
        if body["chat_template_kwargs"]["enable_thinking"]:
            return completion(body, reasoning_content="Let me see.")
        return completion(body, is_open=True)


class InParts(Service):
    """It sends a reply's content as a list of a thought and a text."""

    def chat(self, body):
        thought = {"type": "thinking", "thinking": [{"type": "text", "text": "It may be C."}]}
        return completion(body, [thought, {"type": "text", "text": chosen_letter(body)}])
