"""Run a causal model on prompts with given answers, and compute each shared prefix once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from bias_bench.core.progress import progress
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.packing import ROW_TOKENS, pack
from bias_bench.models.backbone.tokens import Ids
from bias_bench.models.backbone.traits import agrees

#: The tokens of a prompt, and those of an answer.
Pair = tuple[Ids, Ids]
#: An input of the model, with the places in it of each token of the texts that it holds.
PackedRow = tuple[Ids, dict[Ids, Ids]]


class SharedPrefixes:
    """Packs texts into trees, for as long as a trial shows that the model's outputs stay the same.

    Args:
        backbone: A causal model.
        row_tokens: The size that a tree should not pass.
    """

    def __init__(self, backbone: Backbone, row_tokens: int) -> None:
        self._backbone, self._row_tokens = backbone, min(ROW_TOKENS, row_tokens)
        self._packs = all(backbone.traits)
        #: The longest text and the widest tree that have passed the trial.
        self._longest = self._widest = -1

    def logits(
        self, pairs: Sequence[Pair], budget: int, title: str = ""
    ) -> Iterator[tuple[Tensor, dict[Pair, list[int]]]]:
        """Yield a row's logits, and which of them predict the tokens of each answer in that row."""
        # Nothing is read at an answer's last token, so all one-token answers share one text.
        by_text = defaultdict(list)
        for prompt, answer in pairs:
            by_text[prompt + answer[:-1]].append((prompt, answer))
        rows, tried = self._rows(by_text)
        reads = [_reads(row, by_text) for row in rows]
        positions = list(map(_positions, reads))
        rest = [index for index in range(len(rows)) if index not in tried]
        inputs = [rows[index][0] for index in rest]
        passes = self._backbone.stream(inputs, [positions[index] for index in rest], budget)
        outputs = chain(tried.items(), ((rest[place], output.logits) for place, output in passes))
        with progress(title, sum(len(ids) for ids, _ in rows)) as advance:
            for index, logits in outputs:
                place_of = positions[index].index
                yield logits, {pair: list(map(place_of, at)) for pair, at in reads[index].items()}
                advance(len(rows[index][0]))

    def _rows(
        self, by_text: Mapping[Ids, list[Pair]]
    ) -> tuple[Sequence[PackedRow], dict[int, Tensor]]:
        """Return trees, or else a row for each text, with the logits of any that a trial ran."""
        # Under dropout, texts that share a prefix would share its noise.
        if len(by_text) > 1 and self._packs and not self._backbone.model.training:
            rows = pack(by_text, self._row_tokens, self._backbone.tokens.max_length)
            if (tried := self._tried(rows, by_text)) is not None:
                return rows, tried
        return [(text, {text: tuple(range(len(text)))}) for text in by_text], {}

    def _tried(
        self, rows: Sequence[PackedRow], by_text: Mapping[Ids, list[Pair]]
    ) -> dict[int, Tensor] | None:
        """Return the logits of the rows that the trial has run, or None if packing will not do.

        The end of the widest tree, and the longest text, are compared with plain passes. That rules
        out recurrent models, sliding windows, and positions that follow the order within a row.
        """
        backbone = self._backbone
        texts = [list(paths) for _, paths in rows]
        lengths = [max(map(len, held)) for held in texts]
        widths = [len(ids) - len(held[-1]) for (ids, _), held in zip(rows, texts, strict=True)]
        trials, tried = [], dict[int, Tensor]()
        if max(widths) > self._widest:
            self._widest = max(widths)
            trials.append((index := widths.index(self._widest), texts[index][-1]))
        if max(lengths) > self._longest:
            self._longest = max(lengths)
            trials.append((index := lengths.index(self._longest), max(texts[index], key=len)))

        def packed(index: int, text: Ids) -> Tensor:
            positions = _positions(_reads(rows[index], by_text))
            if index not in tried:
                tried[index] = backbone.run([rows[index][0]], [positions])[0].logits
            return tried[index][positions.index(rows[index][1][text][-1])]

        with torch.no_grad():
            for index, text in trials:
                (plain,) = backbone.run([text], [[len(text) - 1]])[0].logits
                if not agrees(partial(packed, index, text), plain, backbone.model.dtype):
                    self._packs = False
                    return None
        # A resumed fit has its trials at other steps, so they must not change its batches.
        return tried if torch.is_inference_mode_enabled() else {}


def _reads(row: PackedRow, by_text: Mapping[Ids, list[Pair]]) -> dict[Pair, Ids]:
    """Return the places in a row at which each answer's tokens are predicted."""
    paths = row[1].items()
    return {pair: path[len(pair[0]) - 1 :] for text, path in paths for pair in by_text[text]}


def _positions(reads: dict[Pair, Ids]) -> list[int]:
    return sorted(set().union(*reads.values()))
