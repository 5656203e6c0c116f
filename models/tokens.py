"""Text to token ids, and masks at chosen words. It works from the tokenizer alone."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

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
    """Text reaches the tokenizer untouched, and is never truncated."""

    def __init__(self, tokenizer: Any, max_length: int) -> None:
        self.tokenizer = tokenizer
        self.max_length = max_length
        self.mask_id: int = tokenizer.mask_token_id
        self.mask_text: str = tokenizer.mask_token
        self.pad_id: int = tokenizer.pad_token_id or 0
        example = tokenizer("a", return_special_tokens_mask=True)
        plain = [i for i, special in enumerate(example["special_tokens_mask"]) if not special]
        self.opening: Ids = tuple(example["input_ids"][: plain[0]])
        self.closing: Ids = tuple(example["input_ids"][plain[-1] + 1 :])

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

    def mask(self, text: str, spans: Sequence[Span]) -> Masked:
        """Replace the tokens of each span of characters, however many they are, by one mask."""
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
                ids.append(self.mask_id)
            hidden[span].append(token)
        places = tuple(positions[span] for span in range(len(spans)))
        return Masked((*ids, *self.closing), places, tuple(map(tuple, hidden)))
