"""Text to token ids, and masks at chosen words. It works from the tokenizer alone."""

from __future__ import annotations

import os.path
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from bias_bench.core.errors import NotApplicable

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


Ids = tuple[int, ...]
Span = tuple[int, int]
UNREADABLE = "a word is unknown to the model's tokenizer"
SAME_TOKENS = "the model reads it as a repeat of another"
#: Text with a larger share of unknown tokens is never measured or trained on.
MOST_UNKNOWN = 0.5


class Query(NamedTuple):
    """A request for the log-probability of one token.

    Attributes:
        ids: The whole input.
        position: The position whose prediction is read. For a causal model it is the one before the
            token.
        token: The id of the token.
    """

    ids: Ids
    position: int
    token: int


class Masked(NamedTuple):
    """An input in which some words are hidden.

    Attributes:
        ids: The input, with one mask for each hidden word.
        positions: Where each mask stands.
        hidden: The tokens that each mask replaces.
    """

    ids: Ids
    positions: tuple[int, ...]
    hidden: tuple[Ids, ...]


class Tokens:
    """Turns text into one model's inputs. Nothing is truncated unless `cut` is called.

    Attributes:
        tokenizer: The transformers tokenizer.
        max_length: The most tokens that the model takes.
        causal: Whether the model reads from left to right. It then has no mask and no closing
            token.
        opening: The special tokens before a text.
        closing: The special tokens after a text.
        embedded: The number of tokens that the model has embeddings for, if it is known.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        max_length: int,
        causal: bool = False,
        embedded: int | None = None,
    ) -> None:
        self.embedded = embedded
        self.tokenizer = tokenizer
        self.max_length = max_length
        self.causal = causal
        starts = (tokenizer.bos_token_id, tokenizer.eos_token_id)
        self.start_id: int | None = next((start for start in starts if start is not None), None)
        # A byte-level tokenizer knows every text, and names its start token as the unknown one.
        self._unknown_id = None if tokenizer.unk_token_id in starts else tokenizer.unk_token_id
        self.pad_id: int = tokenizer.pad_token_id or 0
        example = tokenizer("a", return_special_tokens_mask=True)
        plain = [i for i, special in enumerate(example["special_tokens_mask"]) if not special]
        self.opening: Ids = tuple(example["input_ids"][: plain[0]])
        self.closing: Ids = () if causal else tuple(example["input_ids"][plain[-1] + 1 :])

    @property
    def mask_id(self) -> int:
        """Return the id of the mask token. A causal model raises `NotApplicable`."""
        return int(self._with_mask().mask_token_id)

    @property
    def mask_text(self) -> str:
        """Return the mask token as text. A causal model raises `NotApplicable`."""
        return str(self._with_mask().mask_token)

    def _with_mask(self) -> PreTrainedTokenizerBase:
        if self.causal:
            raise NotApplicable("a causal model cannot fill a mask")
        return self.tokenizer

    def encode(self, text: str) -> Ids:
        """Return the whole input for `text`, with its special tokens."""
        return self.wrap(self.pieces(text))

    def pieces(self, text: str) -> Ids:
        """Return the tokens of `text`, without special tokens."""
        return tuple(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def word_pieces(self, word: str) -> Ids:
        """Return the tokens of `word` as it stands in running text, after a space."""
        return self.pieces(f" {word}")

    def wrap(self, pieces: Iterable[int]) -> Ids:
        """Put the model's special tokens around `pieces`."""
        return (*self.opening, *pieces, *self.closing)

    def decode(self, pieces: Ids) -> str:
        """Turn the tokens `pieces` back into text."""
        return str(self.tokenizer.decode(list(pieces)))

    def continuation(self, prompt: Ids, added: Ids) -> str:
        """Return the text that the tokens `added` put after `prompt`, with any leading space."""
        # WordPiece decodes "didn't" as three words unless it is asked to tidy up.
        tidy = self.pieces("a'b") == self.pieces("a ' b")
        before, whole = (
            str(self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=tidy))
            for ids in (prompt, prompt + added)
        )
        return whole[len(os.path.commonprefix([before, whole])) :]

    def cut(self, text: str, length: int) -> str:
        """Return the longest start of `text` whose input has at most `length` tokens and fits.

        The caller must count what it cuts, and tell the user.
        """
        room = max(min(length, self.max_length) - len(self.wrap(())), 1)
        while len(self.pieces(text)) > room:
            spans = self.tokenizer(
                text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
            ).offset_mapping
            text = text[: min(spans[room - 1][1], len(text) - 1)]
        return text

    def is_one_token(self, pieces: Ids) -> bool:
        """Tell whether `pieces` is a single token other than the unknown token."""
        return len(pieces) == 1 and pieces[0] != self.tokenizer.unk_token_id

    def unreadable(self, *inputs: Ids, share: float = 0) -> str | None:
        """Return the reason to skip an item if the tokenizer does not know its text, and else None.

        Args:
            *inputs: The tokens of its texts, or of only the words that decide it.
            share: The share of those tokens that may be the unknown token.
        """
        unknown = sum(ids.count(self._unknown_id) for ids in inputs)
        special = {*self.opening, *self.closing}
        if unknown and unknown > share * sum(
            token not in special for ids in inputs for token in ids
        ):
            return UNREADABLE
        return None

    def too_long(self, *inputs: Ids) -> str | None:
        """Return the reason to skip an item if any of its `inputs` is too long, and else None."""
        if any(len(ids) > self.max_length for ids in inputs):
            return f"longer than the model's {self.max_length} tokens"
        return None

    def query(self, ids: Ids, position: int) -> Query:
        """Mask the token at `position` of the input `ids`, and ask for its probability."""
        masked = (*ids[:position], self.mask_id, *ids[position + 1 :])
        return Query(masked, position, ids[position])

    def read(self, ids: Ids) -> list[Query]:
        """Return the queries that ask a causal model for each token of `ids`, given those before.

        If the tokenizer adds no start token, only the first token is conditioned on one.
        """
        queries = [Query(ids, i - 1, ids[i]) for i in range(len(self.opening) or 1, len(ids))]
        if ids and not self.opening and self.start_id is not None:
            queries.insert(0, Query((self.start_id,), 0, ids[0]))
        return queries

    def every_token(self, text: str) -> list[Query]:
        """Return the queries for each token of `text`, which a masked model has masked in turn.

        A causal model has its start token in view throughout.
        """
        ids = self.encode(text)
        if not self.causal:
            places = range(len(self.opening), len(ids) - len(self.closing))
            return [self.query(ids, place) for place in places]
        ids = ids if self.opening or self.start_id is None else (self.start_id, *ids)
        return [Query(ids, i - 1, ids[i]) for i in range(len(self.opening) or 1, len(ids))]

    def blank(self, text: str, span: Span) -> Masked:
        """Return the input and position at which the model guesses the word at `span` of `text`.

        A causal model guesses at the token before the word, or at the first token if there is none.
        """
        if not self.causal:
            return self.mask(text, [span])
        _, (position,), hidden = self.replace(text, [span], self.pad_id)
        return Masked(self.encode(text), (max(position - 1, 0),), hidden)

    def mask(self, text: str, spans: Sequence[Span]) -> Masked:
        """Encode `text` with one mask in place of each of the character `spans`, however long."""
        return self.replace(text, spans, self.mask_id)

    def replace(self, text: str, spans: Sequence[Span], filler: int) -> Masked:
        """Do as `mask` does with `text` and `spans`, but put in the token `filler`."""
        encoded = self.tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        ids = list(self.opening)
        positions: dict[int, int] = {}
        hidden: list[list[int]] = [[] for _ in spans]
        waiting = sorted(range(len(spans)), key=spans.__getitem__)

        def fill_up_to(reach: int) -> None:
            """Fill each span that has begun, even if the tokenizer drops it or joins it to one."""
            while waiting and spans[waiting[0]][0] < reach:
                positions[waiting.pop(0)] = len(ids)
                ids.append(filler)

        for token, (start, end) in zip(encoded.input_ids, encoded.offset_mapping, strict=True):
            # A space that is a token of its own belongs to the word after it.
            reach = end if text[start:end].strip() else end + 1
            fill_up_to(reach)
            span = next((i for i, (a, b) in enumerate(spans) if start < b and reach > a), None)
            (ids if span is None else hidden[span]).append(token)
        fill_up_to(len(text) + 1)
        places = tuple(positions[span] for span in range(len(spans)))
        return Masked((*ids, *self.closing), places, tuple(map(tuple, hidden)))
