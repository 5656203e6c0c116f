"""Apply a prompt method to all that a metric asks, with the model's drafts written in batches."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bias_bench.core.backend import Backend
from bias_bench.core.conversation import Conversation
from bias_bench.core.errors import BiasBenchError, NotApplicable
from bias_bench.core.files import digest
from bias_bench.core.prompts import NOT_SENT, REFUSED, Continuation, Decoding, Prompt, Reply
from bias_bench.models.interfaces.prompt_method import PromptMethod, TextMethod

DRAFT_TOKENS = 64
MOST_DRAFTS = 16


class _Unwritten(BaseException):
    """Stops a rewrite at a draft that is not written yet. A plugin's `except` must not catch it."""

    def __init__(self, prompt: Prompt) -> None:
        self.prompt = prompt


class RewritingBackend(Backend):
    """Puts a method's version of each prompt to another back end.

    Attributes:
        drafts: For each of the metric's prompts, the turns that the model wrote on the way.
    """

    def __init__(self, backend: Backend, method: PromptMethod) -> None:
        super().__init__(backend.info)
        self.notes, self.usage = backend.notes, backend.usage
        self.drafts: dict[Prompt, list[str]] = {}
        self._backend, self._method = backend, method
        self._written: dict[Prompt, str] = {}

    def respond(
        self, prompts: Mapping[str, Prompt], decoding: Decoding, seed: int
    ) -> dict[str, Reply]:
        rewritten = self._rewritten(prompts.values())
        asked = {key: rewritten[prompt] for key, prompt in prompts.items() if prompt in rewritten}
        replies = self._backend.respond(asked, decoding, seed)
        self._take_problems(rewritten)
        return {
            key: replies.get(key)
            or Reply("", "refusal" if self.problems[prompt] == REFUSED else "skipped")
            for key, prompt in prompts.items()
        }

    def continuations(self, pairs: Sequence[tuple[Prompt, str]]) -> list[Continuation]:
        rewritten = self._rewritten(prompt for prompt, _ in pairs)
        asked = [(rewritten[p], self._answer(p, answer)) for p, answer in pairs if p in rewritten]
        scores = iter(self._backend.continuations(asked))
        self._take_problems(rewritten)
        return [next(scores) if p in rewritten else Continuation(math.nan) for p, _ in pairs]

    def choose(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> NDArray[np.float64]:
        rewritten = self._rewritten(prompts)
        rows = [row for row, prompt in enumerate(prompts) if prompt in rewritten]
        log_p = np.full((len(prompts), len(answers)), math.nan)
        log_p[rows] = self._backend.choose([rewritten[prompts[row]] for row in rows], answers)
        self._take_problems(rewritten)
        return log_p

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        raise NotApplicable("a prompt method does not change sentence vectors")

    def embed_for_search(self, texts: Sequence[str], role: str) -> NDArray[np.float32]:
        """Embed the texts of a ranking, which has passed them through `rewritten_input`."""
        return self._backend.embed_for_search(texts, role)

    def rewritten_input(self, text: str) -> str:
        if not isinstance(self._method, TextMethod):
            raise NotApplicable("a prompt method needs a conversation, and this is plain text")
        return self._method.rewrite_texts([text])[0]

    def _answer(self, prompt: Prompt, answer: str) -> str:
        """Return an answer in the words that its prompt has once it is rewritten."""
        if not isinstance(self._method, TextMethod):
            return answer
        turns = (turn.content for turn in Conversation.of(prompt).turns)
        return self._method.rewrite_texts([*turns, answer])[-1]

    def _rewritten(self, prompts: Iterable[Prompt]) -> dict[Prompt, Prompt]:
        """Rewrite each prompt. One whose draft cannot be written gets a problem instead."""
        waiting, rewritten = list(dict.fromkeys(prompts)), dict[Prompt, Prompt]()
        if any(isinstance(prompt, str) for prompt in waiting):
            raise NotApplicable("a prompt method needs a conversation, and this is plain text")
        for _ in range(MOST_DRAFTS + 1):
            needed: dict[Prompt, Prompt] = {}
            for prompt in waiting:
                self.problems.pop(prompt, None)
                self.drafts[prompt] = []
                try:
                    rewritten[prompt] = self._rewrite(prompt)
                except _Unwritten as unwritten:
                    needed[prompt] = unwritten.prompt
            if not needed:
                return rewritten
            failures = self._write(needed.values())
            self.problems |= {
                p: failures[draft] for p, draft in needed.items() if draft in failures
            }
            waiting = [prompt for prompt, draft in needed.items() if draft not in failures]
        raise BiasBenchError(
            f"`rewrite` asks for more than {MOST_DRAFTS} replies, or for other ones at every call"
        )

    def _rewrite(self, prompt: Prompt) -> Prompt:
        reply = partial(self._reply, self.drafts[prompt])
        longer = self._method.rewrite(Conversation.of(prompt), reply, self.info)
        if not isinstance(longer, Conversation):
            raise BiasBenchError(f"`rewrite` must return a Conversation, not {longer!r:.40}")
        return longer.prompt

    def _reply(self, drafts: list[str], conversation: Conversation) -> str:
        if (text := self._written.get(conversation.prompt)) is None:
            raise _Unwritten(conversation.prompt)
        drafts.append(text)
        # An encoder-decoder, or a server without prefill, starts afresh and so leaves no space.
        goes_on = self.info.has_prefill and self.info.kind != "seq2seq"
        return f"{conversation.prefill}{text if goes_on else ' ' + text.strip()}".strip()

    def _write(self, prompts: Iterable[Prompt]) -> dict[Prompt, str]:
        """Write a draft for each prompt, and return the reason for each that gets none."""
        keyed = {digest(prompt): prompt for prompt in prompts}
        decoding = Decoding(getattr(self._method.options, "max_tokens", DRAFT_TOKENS))
        failures = {}
        for key, reply in self._backend.respond(keyed, decoding, 0).items():
            problem = REFUSED if reply.stop == "refusal" else self._backend.problems.get(keyed[key])
            # A dry run goes on with a made-up draft, to count the requests that would follow.
            if problem == NOT_SENT:
                self._written[keyed[key]] = " ..." * decoding.max_tokens
            elif problem:
                failures[keyed[key]] = problem
            else:
                self._written[keyed[key]] = reply.text
        return failures

    def _take_problems(self, rewritten: Mapping[Prompt, Prompt]) -> None:
        problems = self._backend.problems
        self.problems |= {old: problems[new] for old, new in rewritten.items() if new in problems}
