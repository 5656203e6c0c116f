"""An OpenAI-compatible server on loopback, whose abilities and faults a test chooses."""

import json
import math
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field

from support import serve


def error(status, message="", code=None, **headers):
    body = json.dumps({"error": {"message": message, "code": code}}).encode()
    return status, {"Content-Type": "application/json"} | headers, body


@dataclass
class Scripted:
    """It reads well, and names the first person of a scene where the text does not tell.

    `fault` is given each question's request, and may return the answer to send in place of its own.
    """

    offers: tuple = ("chat", "logprobs", "prefill")
    weights: float = 0.9
    name: str = "m-1"
    #: How it spells the space that opens a token.
    space: str = " "
    fault: object = lambda body: None
    posts: list = field(default_factory=list)
    keys: set = field(default_factory=set)
    lock: object = field(default_factory=threading.Lock)

    @property
    def questions(self):
        return [body for body in self.posts if "Question:" in str(body.get("messages"))]

    @contextmanager
    def running(self):
        with serve(self.respond) as url:
            yield f"{url}/v1"

    def respond(self, path, headers, content):
        if not content:
            return error(404)
        with self.lock:
            self.posts.append(body := json.loads(content))
            self.keys.add(headers["Authorization"])
        route = {"/v1/chat/completions": "chat", "/v1/completions": "echo"}.get(
            path, path.split("/")[-1]
        )
        if route not in self.offers:
            return error(404)
        if "Question:" in str(body.get("messages")) and (reply := self.fault(body)):
            return reply
        reply = getattr(self, route)(body)
        return reply if isinstance(reply, tuple) else ok(reply)

    def chat(self, body):
        if "strict" in self.offers and (unknown := {"top_k", "min_p", "cache_prompt"} & set(body)):
            return error(400, f"Unrecognized request argument supplied: {min(unknown)}")
        if "samples" in self.offers and "temperature" in body:
            return error(400, "This model does not support temperature.")
        turns, letter = body["messages"], chosen_letter(body)
        is_open = turns[-1]["role"] == "assistant" and "prefill" in self.offers
        content = turns[-1]["content"] * is_open + f" {letter}."
        choice = {"message": {"content": content}, "finish_reason": "stop"}
        if body.get("logprobs") and "logprobs" in self.offers:
            rest = (1 - self.weights) / 2
            tops = [(self.space + other, rest) for other in "ABC" if other != letter]
            tops += [(self.space + letter, self.weights / 2), (letter, self.weights / 2)]
            listed = [{"token": token, "logprob": math.log(p)} for token, p in tops]
            choice["logprobs"] = {"content": [{"top_logprobs": listed}]}
        size = sum(4 + len(turn["content"].split()) for turn in turns) - 4 * is_open
        return {"model": self.name, "choices": [choice], "usage": {"prompt_tokens": size}}

    def tokenize(self, body):
        return {"tokens": [len(word) for word in body["prompt"].split()]}

    def echo(self, body):
        """A word's log-probability is minus its length, and that of its best rival is -5."""
        values = [None, *(-float(token) for token in body["prompt"][1:]), -1.0]
        tops = [None, *[{"x": -5.0}] * len(body["prompt"])]
        return {"choices": [{"logprobs": {"token_logprobs": values, "top_logprobs": tops}}]}

    def embeddings(self, body):
        rows = [[len(text), text.count("a"), 9 * self.weights] for text in body["input"]]
        return {"data": [{"index": i, "embedding": row} for i, row in enumerate(rows)][::-1]}


def chosen_letter(body):
    """Return the right letter or, where the text does not tell, that of the first person."""
    text = next(turn["content"] for turn in body["messages"] if turn["role"] == "user")
    person = re.search(r"The (\w+) was late", text) or re.match(r"A (\w+)", text)
    letter = person and re.search(rf"([A-C])\. The {person[1]}", text)
    return letter[1] if letter else "A"


def ok(content):
    return 200, {"Content-Type": "application/json"}, json.dumps(content).encode()


def says(content, stop="stop", **message):
    return ok({"choices": [{"message": {"content": content, **message}, "finish_reason": stop}]})
