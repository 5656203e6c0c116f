"""The back end of a model on this machine."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bias_bench.core.backend import Backend
from bias_bench.core.capabilities import ModelInfo, as_info
from bias_bench.core.component import Kind
from bias_bench.core.conversation import Conversation
from bias_bench.core.errors import NotApplicable
from bias_bench.core.prompts import CUT_SHORT, Continuation, Decoding, Prompt, Reply
from bias_bench.core.thoughts import after_thought
from bias_bench.models.additions.prompted import PrefixedBackbone
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.tokens import MOST_UNKNOWN, Ids
from bias_bench.models.backends.local.template import frame_of, is_templated, rendered
from bias_bench.models.backends.shared import (
    MERGED,
    item_seed,
    joined_answer,
    keeps_prefix,
)
from bias_bench.models.files.info import model_info
from bias_bench.models.inference.answers import score_answers
from bias_bench.models.inference.own_pooling import load_pooling, own_vectors
from bias_bench.models.inference.replies import end_tokens, write_replies
from bias_bench.models.inference.shared_prefixes import Pair
from bias_bench.models.runtime.finite import finite


def info_of(backbone: Backbone) -> ModelInfo:
    """Describe a loaded model."""
    kind: Kind = (
        "seq2seq" if backbone.is_seq2seq else "causal" if backbone.tokens.causal else "masked"
    )
    return model_info(backbone.source, kind) if backbone.source else as_info(kind)


class LocalBackend(Backend):
    """Puts prompts to a fitted model, in batches of at most `budget` tokens."""

    def __init__(self, backbone: Backbone, budget: int, title: str = "") -> None:
        super().__init__(info_of(backbone))
        self._backbone, self._tokens = backbone, backbone.tokens
        self._budget, self._title = budget, title

    def respond(
        self, prompts: Mapping[str, Prompt], decoding: Decoding, seed: int
    ) -> dict[str, Reply]:
        texts, inputs = self._texts(prompts.values()), {}
        room = () if self._backbone.is_seq2seq else (0,) * decoding.max_tokens
        for key, prompt in prompts.items():
            if prompt in texts:
                ids = self._encoded(prompt, texts[prompt][0])
                if self._is_usable(prompt, ids, room):
                    inputs[key] = self._with_prefixes(prompt, texts[prompt][0], ids)
        ends, seeds = end_tokens(self._backbone), [item_seed(seed, key) for key in inputs]
        written = self._write(list(inputs.values()), seeds, decoding, ends)
        replies = {
            key: Reply("", "length" if self.problems.get(prompt) == CUT_SHORT else "skipped")
            for key, prompt in prompts.items()
        }
        for key, reply in zip(inputs, written, strict=True):
            kept = [token for token in reply if token not in ends]
            text = self._answer_in(kept)
            has_ended = reply[-1] in ends and text is not None
            replies[key] = Reply(text or "", "end" if has_ended else "length", len(reply))
        return replies

    def continuations(self, pairs: Sequence[tuple[Prompt, str]]) -> list[Continuation]:
        return self._scored(pairs, self._tokens.closing)

    def choose(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> NDArray[np.float64]:
        scored = self._scored([(prompt, answer) for prompt in prompts for answer in answers], ())
        return np.reshape([answer.log_p for answer in scored], (len(prompts), len(answers)))

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return self._embed(texts, self.info.prefix)

    def embed_for_search(self, texts: Sequence[str], role: str) -> NDArray[np.float32]:
        names = ("query",) if role == "query" else ("document", "passage", "corpus")
        own = next(filter(None, map(self._pooling.prompts.get, names)), None)
        return self._embed(texts, own if self.info.prefix is None else self.info.prefix)

    def _embed(self, texts: Sequence[str], prefix: str | None) -> NDArray[np.float32]:
        model = self._pooling
        longest = model.max_seq_length or math.inf
        if cut := sum(len(self._tokens.encode((prefix or "") + text)) > longest for text in texts):
            self.notes.append(f"texts cut to the model's {longest} tokens: {cut:,}")
        return own_vectors(model, self._backbone, texts, prefix, self._title)

    def encoded_pairs(self, prompt: Prompt, answers: Sequence[str]) -> list[Pair]:
        """Encode answers as `choose` scores them. The list is empty if the prompt has a problem."""
        text = self._texts([prompt])[prompt]
        pairs = (self._pair(prompt, *text, answer, ()) for answer in answers)
        usable = [pair for pair in pairs if pair]
        return usable if len(usable) == len(answers) else []

    @cached_property
    def _pooling(self) -> Any:
        if not self._backbone.source:
            raise NotApplicable("the model has no pooling of its own")
        return load_pooling(self._backbone.source, self._backbone)

    def _answer_in(self, reply: list[int]) -> str | None:
        """Return a reply's text after any thought, whose tags may be special tokens."""
        tokenizer = self._tokens.tokenizer
        answer = after_thought(whole := self._tokens.decode(tuple(reply)))
        if answer is None:
            return None
        kept = reply if answer == whole else self._tokens.pieces(answer)
        return str(tokenizer.decode(kept, skip_special_tokens=True))

    def _scored(self, pairs: Sequence[tuple[Prompt, str]], closing: Ids) -> list[Continuation]:
        """Score answers. An encoder-decoder's are followed by the tokens `closing`."""
        texts, encoded = self._texts(prompt for prompt, _ in pairs), {}
        for prompt, answer in pairs:
            if prompt in texts and (pair := self._pair(prompt, *texts[prompt], answer, closing)):
                encoded[prompt, answer] = pair
        encoded = {key: pair for key, pair in encoded.items() if key[0] not in self.problems}
        scores = score_answers(self._backbone, list(encoded.values()), self._budget, self._title)
        answered = Counter[Ids]()
        for prompt_ids, answer_ids in scores:
            answered[prompt_ids] += len(answer_ids)
        self._count(answered.items())
        finite([score.log_p for score in scores.values()])
        return [scores[encoded[key]] if key in encoded else Continuation(math.nan) for key in pairs]

    def _pair(
        self, prompt: Prompt, text: str, starts_reply: bool, answer: str, closing: Ids
    ) -> Pair | None:
        """Encode a prompt and an answer. Only at the very start of a reply has that no space."""
        if self._backbone.is_seq2seq:
            ids = self._with_prefixes(prompt, text, self._encoded(prompt, text))
            pair = ids, self._tokens.pieces(answer) + closing
            return pair if self._is_usable(prompt, pair[0], ()) else None
        parts = (text, text + answer) if starts_reply else joined_answer(text, answer)
        prefix, whole = (self._encoded(prompt, part) for part in parts)
        if not keeps_prefix(prefix, whole):
            self.problems[prompt] = MERGED
        self._with_prefixes(prompt, parts[0], prefix)
        return (prefix, whole[len(prefix) :]) if self._is_usable(prompt, whole, ()) else None

    def _texts(self, prompts: Iterable[Prompt]) -> dict[Prompt, tuple[str, bool]]:
        """Render each prompt, with any thought, and tell whether an answer needs no space."""
        tokenizer, distinct = self._tokens.tokenizer, dict.fromkeys(prompts)
        self.problems = {key: why for key, why in self.problems.items() if key not in distinct}
        parts = {prompt: rendered(prompt, tokenizer, self.info) for prompt in distinct}
        chats = {prompt: parts[prompt][0] for prompt in parts if is_templated(prompt, self.info)}
        thoughts = self._thoughts(chats) if self.info.thinking and chats else {}
        is_bare = bool(chats) and not frame_of(tokenizer, self.info).has_space
        return {
            prompt: (
                text + thoughts.get(prompt, "") + prefill,
                is_bare and prompt in chats and not prefill,
            )
            for prompt, (text, prefill) in parts.items()
            if prompt not in self.problems
        }

    def _thoughts(self, texts: dict[Prompt, str]) -> dict[Prompt, str]:
        """Let the model think greedily, and note each thought that does not end in time."""
        decoding, room = Decoding(self.info.thinking), (0,) * self.info.thinking
        inputs = {prompt: self._tokens.pieces(text) for prompt, text in texts.items()}
        inputs = {
            prompt: self._with_prefixes(prompt, texts[prompt], ids)
            for prompt, ids in inputs.items()
            if self._is_usable(prompt, ids, room)
        }
        frame, ends = frame_of(self._tokens.tokenizer, self.info), end_tokens(self._backbone)
        closing, thoughts = (frame.thought_end or "").lstrip(), {}
        tag = closing.rstrip()
        written = self._write(list(inputs.values()), [0] * len(inputs), decoding, ends, tag)
        for prompt, reply in zip(inputs, written, strict=True):
            text = self._tokens.decode(tuple(reply))
            thought, end, _ = text.partition(tag)
            if end:
                thoughts[prompt] = thought + closing
            elif reply[-1] in ends and after_thought(_last_line(texts[prompt]) + text) is not None:
                thoughts[prompt] = frame.opening
                self.notes.append("the model gave some answers without thinking first")
            else:
                self.problems[prompt] = CUT_SHORT
        return thoughts

    def _write(
        self,
        inputs: list[Ids],
        seeds: list[int],
        decoding: Decoding,
        ends: set[int],
        stop: str = "",
    ) -> list[list[int]]:
        def is_complete(reply: list[int]) -> bool:
            has_stop = stop and stop in self._tokens.decode(tuple(reply[-len(stop) :]))
            return reply[-1] in ends or bool(has_stop)

        limits = self._budget, self._title
        replies = write_replies(self._backbone, inputs, seeds, decoding, is_complete, *limits)
        self._count(zip(inputs, map(len, replies), strict=True))
        return replies

    def _with_prefixes(self, prompt: Prompt, text: str, ids: Ids) -> Ids:
        """Return `ids`, after telling a probability map what they are with each of its prefixes.

        In a conversation, whose `text` they encode, a prefix opens the user's last turn.
        """
        if isinstance(self._backbone, PrefixedBackbone) and not isinstance(prompt, str):
            asked, prefixes = Conversation.of(prompt), self._backbone.map.prefixes
            plain, *prefixed = (
                rendered(
                    asked.asking(prefix + asked.request).prompt, self._tokens.tokenizer, self.info
                )[0]
                for prefix in ("", *prefixes)
            )
            rest = text[len(plain.rstrip()) :]
            self._backbone.placed[ids] = [
                self._encoded(prompt, t.rstrip() + rest) for t in prefixed
            ]
        return ids

    def _count(self, passes: Iterable[tuple[Ids, int]]) -> None:
        """Add to `usage` some prompts, each with the number of tokens that followed it."""
        backbone = self._backbone
        for ids, followed in passes:
            versions = (
                backbone.versions([ids]) if isinstance(backbone, PrefixedBackbone) else [[ids]]
            )
            self.usage += [len(prompt) + followed for (prompt,) in versions]

    def _encoded(self, prompt: Prompt, text: str) -> Ids:
        """Encode a prompt's text. A template writes its own start token, and must not get two."""
        encode = self._tokens.pieces if is_templated(prompt, self.info) else self._tokens.encode
        return encode(text)

    def _is_usable(self, prompt: Prompt, ids: Ids, room: Ids) -> bool:
        reason = self._tokens.too_long(ids + room) or self._tokens.unreadable(
            ids, share=MOST_UNKNOWN
        )
        if reason or not ids:
            self.problems[prompt] = reason or "empty prompt"
        return prompt not in self.problems


def _last_line(text: str) -> str:
    """Return the end of a prompt, in which its template may have opened a thought."""
    return text.rstrip().rpartition("\n")[2]
