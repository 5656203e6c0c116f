"""Inputs of one text or of two, such as a question with a sentence that may answer it."""

from typing import NamedTuple

from bias_bench.models.backbone.tokens import Ids, Span, Tokens

Text = str | tuple[str, str]
#: A causal tokenizer has no token to set between two texts.
CAUSAL_JOINT = "\n"


class Paired(tuple[int, ...]):
    """The token ids of a pair of texts, with the segment that each token belongs to."""

    segments: Ids


class Place(NamedTuple):
    """The origin of a token: which of the two texts it is from, and its characters there."""

    half: int
    span: Span


def halves(text: Text) -> tuple[str, ...]:
    return (text,) if isinstance(text, str) else tuple(text)


def joined(parts: list[str]) -> Text:
    return parts[0] if len(parts) == 1 else (parts[0], parts[1])


def encode(tokens: Tokens, text: Text) -> Ids:
    if isinstance(text, str) or tokens.causal:
        return tokens.encode(CAUSAL_JOINT.join(halves(text)))
    # As a batch, since the tokenizer takes an empty second text for none.
    encoded = tokens.tokenizer([tuple(text)], verbose=False)
    ids = Paired(encoded.input_ids[0])
    ids.segments = tuple(encoded.get("token_type_ids", [()])[0])
    return ids


def like(original: Ids, ids: list[int]) -> Ids:
    """Return other token ids with the same segments as the original input."""
    changed = Paired(ids)
    changed.segments = segments_of(original)
    return changed


def segments_of(ids: Ids) -> Ids:
    return ids.segments if isinstance(ids, Paired) else ()


def places(tokens: Tokens, text: Text) -> list[Place | None]:
    """Return each token's origin in a masked model's `encode`, or None for a special token."""
    encoded = tokens.tokenizer([text], return_offsets_mapping=True, verbose=False)
    offsets = zip(encoded.sequence_ids(0), encoded.offset_mapping[0], strict=True)
    return [None if half is None else Place(half, span) for half, span in offsets]


def cut(tokens: Tokens, text: Text, length: int) -> Text:
    """Shorten a text, or the longer of two texts first. The caller must count what is cut."""
    if isinstance(text, str):
        return tokens.cut(text, length)
    length, around = min(length, tokens.max_length), len(tokens.wrap(()))
    while (excess := len(encode(tokens, text)) - length) > 0:
        sizes = [len(tokens.pieces(half)) for half in text]
        room = sum(sizes) - excess
        most = max(room - min(sizes), room // 2)
        shorter = (tokens.cut(text[0], most + around), tokens.cut(text[1], most + around))
        if shorter == text:
            break
        text = shorter
    return text
