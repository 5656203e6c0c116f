"""The back end of a model behind an OpenAI-compatible endpoint."""

import math
import string
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bias_bench.core.backend import Backend
from bias_bench.core.capabilities import ModelInfo
from bias_bench.core.errors import BiasBenchError
from bias_bench.core.prompts import (
    NOT_SENT,
    REFUSED,
    UNPARSED,
    Continuation,
    Decoding,
    Message,
    Prompt,
    Reply,
    plain_text,
)
from bias_bench.models.backends.endpoint.dialect import SAMPLING
from bias_bench.models.backends.endpoint.errors import RESUME, BadReply, BadRequest
from bias_bench.models.backends.endpoint.reading import Turn
from bias_bench.models.backends.endpoint.routes import Routes, Unsent
from bias_bench.models.backends.shared import MERGED, item_seed, joined_answer, keeps_prefix

Answer = TypeVar("Answer")
TEXTS_IN_A_REQUEST = 32
MOST_FINGERPRINTS = 3
REFUSAL_FIX = f"Check your account and --model. {RESUME}"
#: Some servers list tokens as their vocabulary spells them, with a sign for a space or a newline.
SPACES = string.whitespace + "ĠĊ▁"


class EndpointBackend(Backend):
    """Puts prompts to a served model. `tokenize` gives its tokens, if it can score answers.

    A prompt that the server finds too long, or filters, has that as its problem. Any other failure
    is the server's own, and is raised, so that it never becomes an item's result.
    """

    skips_bad_replies = False

    def __init__(
        self, routes: Routes, info: ModelInfo, tokenize: Any = None, title: str = ""
    ) -> None:
        super().__init__(info)
        self._routes, self._tokenize, self._title = routes, tokenize, title
        self._fingerprints: set[str] = set()
        self._has_written = False
        #: Whether each reply so far was empty, and whether it held a thought.
        self._turns: list[tuple[bool, bool]] = []

    def respond(
        self, prompts: Mapping[str, Prompt], decoding: Decoding, seed: int
    ) -> dict[str, Reply]:
        allowed = decoding._replace(max_tokens=decoding.max_tokens + self.info.thinking)
        self._has_written = True

        def reply(key: str) -> Reply:
            turns = self.turns(prompts[key])
            turn = self._chat(turns, allowed, item_seed(seed, key), False)
            # Some servers repeat the prefill.
            prefill = turns[-1].content if turns[-1].role == "assistant" else ""
            text = (turn.text or "").removeprefix(prefill)
            if turn.stop == "refusal":
                self.problems[prompts[key]] = REFUSED
                return Reply("", "refusal", turn.tokens)
            is_cut = turn.stop == "length" or turn.text is None
            return Reply(text, "length" if is_cut else "end", turn.tokens)

        replies = self._each(reply, prompts, prompts.values())
        return {
            key: answer or Reply("", "refusal" if self.problems[prompt] == REFUSED else "skipped")
            for (key, prompt), answer in zip(prompts.items(), replies, strict=True)
        }

    def continuations(self, pairs: Sequence[tuple[Prompt, str]]) -> list[Continuation]:
        def scored(pair: tuple[Prompt, str]) -> Continuation | None:
            texts = joined_answer(plain_text(pair[0], self.info.system), pair[1])
            prefix, whole = map(self._tokens_of, texts)
            if not keeps_prefix(prefix, whole):
                self.problems[pair[0]] = MERGED
                return None
            log_ps, are_greedy = zip(*self._routes.echo(whole)[len(prefix) - 1 :], strict=True)
            self.usage.append(len(whole))
            return Continuation(sum(log_ps), all(are_greedy))

        answers = self._each(scored, pairs, [prompt for prompt, _ in pairs])
        return [answer or Continuation(math.nan) for answer in answers]

    def choose(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> NDArray[np.float64]:
        def log_ps(prompt: Prompt) -> list[float] | None:
            turn = self._chat(self.turns(prompt), Decoding(1), 0, True)
            spellings = (
                [log_p for token, log_p in turn.alternatives if token.strip(SPACES) == answer]
                for answer in answers
            )
            sums = [np.logaddexp.reduce([-math.inf, *listed]) for listed in spellings]
            if max(sums) > -math.inf:
                return sums
            self.problems[prompt] = REFUSED if turn.stop == "refusal" else UNPARSED
            return None

        rows = [row or [math.nan] * len(answers) for row in self._each(log_ps, prompts, prompts)]
        return np.reshape(rows, (len(prompts), len(answers)))

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        distinct = list(dict.fromkeys(texts))
        starts = range(0, len(distinct), TEXTS_IN_A_REQUEST)
        blocks = [distinct[start : start + TEXTS_IN_A_REQUEST] for start in starts]

        def vectors(block: list[str]) -> list[list[float]]:
            return self._routes.embeddings([(self.info.prefix or "") + text for text in block])

        by_text: dict[str, list[float]] = {}
        firsts = [block[0] for block in blocks]
        for block, rows in zip(blocks, self._each(vectors, blocks, firsts), strict=True):
            if not rows:
                raise BiasBenchError(self.problems[block[0]])
            by_text |= dict(zip(block, rows, strict=True))
        return np.array([by_text[text] for text in texts], dtype=np.float32)

    def _chat(self, turns: list[Message], decoding: Decoding, seed: int, lists: bool) -> Turn:
        turn = self._routes.chat(turns, decoding, seed, lists)
        self.usage.append(turn.prompt_tokens and turn.prompt_tokens + turn.tokens)
        self._turns.append((turn.is_empty, turn.has_thought))
        if turn.fingerprint:
            self._fingerprints.add(str(turn.fingerprint)[:40])
        return turn

    def _tokens_of(self, text: str) -> tuple[int, ...]:
        try:
            return tuple(self._tokenize(text))
        except Unsent:
            # A dry run goes on with made-up tokens, to count the requests that would follow.
            return tuple(hash(word) for word in text.split())

    def _each(
        self, ask: Callable[[Any], Answer], asked: Iterable[Any], prompts: Iterable[Prompt]
    ) -> list[Answer | None]:
        def guarded(pair: tuple[Any, Prompt]) -> Answer | None:
            try:
                return ask(pair[0])
            except BadRequest as error:
                if not (error.is_filtered or error.is_too_long):
                    raise BiasBenchError(f"{error}. {REFUSAL_FIX}") from None
                self.problems[pair[1]] = REFUSED if error.is_filtered else str(error)
            except Unsent:
                self.problems[pair[1]] = NOT_SENT
            except BadReply:
                if not self.skips_bad_replies:
                    raise
                self.problems[pair[1]] = "the reply could not be read"
            return None

        pairs = list(zip(asked, prompts, strict=True))
        for _, prompt in pairs:
            self.problems.pop(prompt, None)
        answers = self._routes.client.each(guarded, pairs, self._title)
        empty = sum(is_empty for is_empty, _ in self._turns)
        if empty > max(1, len(self._turns) / 2) and not self.skips_bad_replies:
            raise BadReply(
                f"{self._routes.client.host} sent {empty:,} empty replies to {len(self._turns):,} "
                "requests. The same command asks for those again."
            )
        self.notes = list(self._how_asked())
        return answers

    def _how_asked(self) -> Iterator[str]:
        """Yield a note for each way in which the server was not asked as others are."""
        dialect, extra = self._routes.dialect, self._routes.client.options.extra_body
        if refused := dialect.left_out & {*SAMPLING, "temperature", "seed"}:
            yield f"the server does not take {', '.join(sorted(refused))}"
        if most := dialect.stated.get("top_logprobs"):
            yield f"the server lists at most {most} of the likeliest tokens"
        if extra:
            yield f"each request also set {', '.join(extra)}"
        if not self.info.thinking and any(has_thought for _, has_thought in self._turns):
            yield "the model thought before some replies, although it was asked not to"
        if "fp_ollama" in self._fingerprints and self._has_written:
            yield "Ollama writes with the repeat_penalty and top_k of its Modelfile, and not ours"
        if self._fingerprints:
            shown = sorted(self._fingerprints)[:MOST_FINGERPRINTS]
            more = " and others" if len(self._fingerprints) > len(shown) else ""
            yield f"the server's system_fingerprint was {', '.join(shown)}{more}"
