"""Cut a document into segments that the model takes, each with its candidate spans."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from bias_bench.models.backbone.tokens import Ids, Tokens
from bias_bench.suites.benchmarks.conll import Document


class Segment(NamedTuple):
    """A part of a document that the model takes at once.

    Each tensor has a row for each candidate span, in the text's order.

    `words` holds its first and last word in the document, and `places` its first and last token in
    `ids`. `clusters` numbers the gold clusters from 1, and is 0 for a span that is no mention.
    """

    ids: Ids
    words: Tensor
    places: Tensor
    speakers: Tensor
    clusters: Tensor


class _Word(NamedTuple):
    number: int
    pieces: Ids
    speaker: int


def segmented(tokens: Tokens, document: Document, length: int, max_width: int) -> list[Segment]:
    """Cut a document into segments at the ends of sentences, unless a sentence is too long."""
    room = max(min(length, tokens.max_length) - len(tokens.wrap(())), 1)
    groups: list[list[list[_Word]]] = []
    used = room
    for run in _runs(tokens, document, room):
        size = sum(len(word.pieces) for word in run)
        if used + size > room:
            groups.append([])
            used = 0
        groups[-1].append(run)
        used += size
    gold = {tuple(span): n for n, cluster in enumerate(document.clusters, 1) for span in cluster}
    return [_segment(tokens, runs, gold, max_width) for runs in groups]


def _runs(tokens: Tokens, document: Document, room: int) -> Iterator[list[_Word]]:
    """Yield each sentence, in parts if it is longer than `room`."""
    pieces = {word: tokens.word_pieces(word) for word in set(document.words)}
    speakers, number = list(dict.fromkeys(document.speakers)), 0
    for sentence, speaker in zip(document.sentences, document.speakers, strict=True):
        run: list[_Word] = []
        for word in sentence:
            ids = pieces[word][:room] or (tokens.tokenizer.unk_token_id or tokens.pad_id,)
            if sum(len(earlier.pieces) for earlier in run) + len(ids) > room:
                yield run
                run = []
            run.append(_Word(number, ids, speakers.index(speaker)))
            number += 1
        yield run


def _segment(
    tokens: Tokens, runs: list[list[_Word]], gold: dict[tuple[int, ...], int], max_width: int
) -> Segment:
    rows, start = [], len(tokens.opening)
    for run in runs:
        for index, first in enumerate(run):
            end = start - 1
            for last in run[index : index + max_width]:
                if (end := end + len(last.pieces)) - start >= max_width:
                    break
                words = first.number, last.number
                rows.append((*words, start, end, first.speaker, gold.get(words, 0)))
            start += len(first.pieces)
    table = torch.tensor(rows, dtype=torch.long).view(-1, 6)
    ids = tokens.wrap(piece for run in runs for word in run for piece in word.pieces)
    return Segment(ids, table[:, :2], table[:, 2:4], table[:, 4], table[:, 5])
