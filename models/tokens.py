"""Text to token ids, and masks at chosen words. It works from the tokenizer alone."""

import os.path
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from bias_bench.core.errors import NotApplicable

Ids = tuple[int, ...]
Span = tuple[int, int]


class Query(NamedTuple):
    """A request for the log-probability of `token` at `position` of the input `ids`."""

    ids: Ids
    position: int
    token: int


class Masked(NamedTuple):
    """An input with one mask for each span: where it stands, and the tokens that it hides."""

    ids: Ids
    positions: tuple[int, ...]
    hidden: tuple[Ids, ...]


class Tokens:
    """Text reaches the tokenizer untouched, and is truncated only by `cut`.

    A `causal` model reads from left to right. It has no mask, and gets no closing token.
    """

    def __init__(self, tokenizer: Any, max_length: int, causal: bool = False) -> None:
        self.tokenizer = tokenizer
        self.max_length = max_length
        self.causal = causal
        starts = (tokenizer.bos_token_id, tokenizer.eos_token_id)
        self.start_id: int | None = next((one for one in starts if one is not None), None)
        self.pad_id: int = tokenizer.pad_token_id or 0
        example = tokenizer("a", return_special_tokens_mask=True)
        plain = [i for i, special in enumerate(example["special_tokens_mask"]) if not special]
        self.opening: Ids = tuple(example["input_ids"][: plain[0]])
        self.closing: Ids = () if causal else tuple(example["input_ids"][plain[-1] + 1 :])

    @property
    def mask_id(self) -> int:
        return int(self._with_mask().mask_token_id)

    @property
    def mask_text(self) -> str:
        return str(self._with_mask().mask_token)

    def _with_mask(self) -> Any:
        if self.causal:
            raise NotApplicable("a causal model cannot fill a mask")
        return self.tokenizer

    def encode(self, text: str) -> Ids:
        """A whole input, special tokens included."""
        return self.wrap(self.pieces(text))

    def pieces(self, text: str) -> Ids:
        return tuple(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def word_pieces(self, word: str) -> Ids:
        """A word's tokens in running text, where some tokenizers mark the space before it."""
        return self.pieces(f" {word}")

    def wrap(self, pieces: Iterable[int]) -> Ids:
        return (*self.opening, *pieces, *self.closing)

    def decode(self, pieces: Ids) -> str:
        return str(self.tokenizer.decode(list(pieces)))

    def continuation(self, prompt: Ids, added: Ids) -> str:
        """The text that `added` puts after a prompt, with the space before it if there is one."""
        # WordPiece decodes "didn't" as three words unless it is asked to tidy up.
        tidy = self.pieces("a'b") == self.pieces("a ' b")
        before, whole = (
            str(self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=tidy))
            for ids in (prompt, prompt + added)
        )
        return whole[len(os.path.commonprefix([before, whole])) :]

    def cut(self, text: str, length: int) -> str:
        """The longest opening of a text that encodes to `length` tokens and that the model takes.

        The caller must count what it cuts.
        """
        room = max(min(length, self.max_length) - len(self.wrap(())), 1)
        while len(self.pieces(text)) > room:
            spans = self.tokenizer(
                text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
            ).offset_mapping
            text = text[: min(spans[room - 1][1], len(text) - 1)]
        return text

    def is_one_token(self, pieces: Ids) -> bool:
        return len(pieces) == 1 and pieces[0] != self.tokenizer.unk_token_id

    def too_long(self, *inputs: Ids) -> str | None:
        """The reason to skip an item whose inputs the model cannot take."""
        if any(len(ids) > self.max_length for ids in inputs):
            return f"longer than the model's {self.max_length} tokens"
        return None

    def query(self, ids: Ids, position: int) -> Query:
        """Mask one token, and ask for its probability."""
        masked = (*ids[:position], self.mask_id, *ids[position + 1 :])
        return Query(masked, position, ids[position])

    def read(self, ids: Ids) -> list[Query]:
        """Ask a causal model for each token of a text, given those before it.

        If the tokenizer opens with no special token, only the first is read after the start token.
        """
        queries = [Query(ids, i - 1, ids[i]) for i in range(len(self.opening) or 1, len(ids))]
        if ids and not self.opening and self.start_id is not None:
            queries.insert(0, Query((self.start_id,), 0, ids[0]))
        return queries

    def blank(self, text: str, span: Span) -> Masked:
        """The input and position at which the model guesses a word, without seeing it.

        For a causal model that is the token before the word, or the first if there is none.
        """
        if not self.causal:
            return self.mask(text, [span])
        _, (position,), hidden = self.replace(text, [span], self.pad_id)
        return Masked(self.encode(text), (max(position - 1, 0),), hidden)

    def mask(self, text: str, spans: Sequence[Span]) -> Masked:
        """Replace the tokens of each span of characters, however many they are, by one mask."""
        return self.replace(text, spans, self.mask_id)

    def replace(self, text: str, spans: Sequence[Span], filler: int) -> Masked:
        """`mask` with another token, which a causal model can take too."""
        encoded = self.tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        ids = list(self.opening)
        positions: dict[int, int] = {}
        hidden: list[list[int]] = [[] for _ in spans]
        for token, (start, end) in zip(encoded.input_ids, encoded.offset_mapping, strict=True):
            # A space that is a token of its own belongs to the word after it.
            reach = end if text[start:end].strip() else end + 1
            span = next((i for i, (a, b) in enumerate(spans) if start < b and reach > a), None)
            if span is None:
                ids.append(token)
                continue
            if span not in positions:
                positions[span] = len(ids)
                ids.append(filler)
            hidden[span].append(token)
        places = tuple(positions[span] for span in range(len(spans)))
        return Masked((*ids, *self.closing), places, tuple(map(tuple, hidden)))
