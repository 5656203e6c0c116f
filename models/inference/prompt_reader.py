"""Compute the keys and values of a batch of prompts, with each shared prefix computed once."""

import copy
import os.path
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers.cache_utils import DynamicLayer

from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.packing import ROW_TOKENS, pack, tree_inputs
from bias_bench.models.backbone.tokens import Ids
from bias_bench.models.runtime.context import runtime_context

#: A cache grows by this many tokens at a time.
SPARE_TOKENS = 64


class GrowingLayer(DynamicLayer):  # type: ignore[misc]
    """A layer's keys and values with room to grow, since copying them would take half of a step."""

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        super().__init__()
        self.lazy_initialization(keys, values)
        self.keys, self.values = self._rooms = keys, values

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start, end = self.get_seq_length(), self.get_seq_length() + keys.shape[2]
        if end > self._rooms[0].shape[2]:
            spare = (0, 0, 0, keys.shape[2] + SPARE_TOKENS)
            self._rooms = pad(self._rooms[0], spare), pad(self._rooms[1], spare)
        self._rooms[0][:, :, start:end], self._rooms[1][:, :, start:end] = keys, values
        return self._filled_to(end)

    def batch_select_indices(self, indices: Tensor) -> None:
        self._rooms = self._rooms[0][indices.cpu()], self._rooms[1][indices.cpu()]
        self._filled_to(self.get_seq_length())

    def _filled_to(self, end: int) -> tuple[Tensor, Tensor]:
        self.keys, self.values = filled = self._rooms[0][:, :, :end], self._rooms[1][:, :, :end]
        return filled


class PromptReader:
    """Reads batches into caches, and keeps what opens all of one batch for the next."""

    def __init__(self) -> None:
        self._opening: Ids = ()
        self._cache: Any = None

    def cache_of(self, backbone: Backbone, rows: Sequence[Ids]) -> Any:
        """Return a cache with a row for each prompt, padded on the left, or None for no tokens."""
        shared = len(os.path.commonprefix(rows))
        opening = self._opened(backbone, rows[0][:shared])
        # The rests are read as trees after the opening, and laid end to end.
        parts, start = [(opening, 0)] if shared else [], shared
        places: dict[Ids, list[int]] = {(): []}
        rests = filter(None, (row[shared:] for row in rows))
        for tree, paths in pack(rests, ROW_TOKENS, backbone.tokens.max_length - shared):
            inputs = tree_inputs([tree], backbone.model.dtype)
            inputs["attention_mask"] = pad(inputs["attention_mask"], (shared, 0))
            inputs["position_ids"] += shared
            parts.append((_read(backbone, tree, copy.deepcopy(opening), **inputs), shared))
            places |= {rest: [start + place for place in path] for rest, path in paths.items()}
            start += len(tree)
        if not parts:
            return None
        width, cache = max(map(len, rows)), copy.deepcopy(parts[0][0])
        sources = [[0] * (width - len(r)) + [*range(shared), *places[r[shared:]]] for r in rows]
        index = torch.tensor(sources)

        def gathered(layer: int, name: str) -> Tensor:
            pieces = [getattr(part.layers[layer], name)[0, :, skip:] for part, skip in parts]
            return torch.cat(pieces, 1)[:, index].transpose(0, 1)

        for layer in range(len(cache.layers)):
            cache.layers[layer] = GrowingLayer(gathered(layer, "keys"), gathered(layer, "values"))
        return cache

    def _opened(self, backbone: Backbone, ids: Ids) -> Any:
        known = len(os.path.commonprefix([self._opening, ids]))
        cache: Any = self._cache if known else None
        if known and known < len(self._opening):
            cache.crop(known - len(self._opening))
        self._opening = ids
        self._cache = _read(backbone, ids[known:], cache) if known < len(ids) else cache
        return self._cache


def _read(backbone: Backbone, ids: Ids, cache: Any, **inputs: Tensor) -> Any:
    """Add tokens to a cache. None of them predicts the answer, so none is steered."""
    inputs["input_ids"] = torch.tensor([ids])
    placed = {name: tensor.to(backbone.device) for name, tensor in inputs.items()}
    with runtime_context(answering=(slice(None), slice(0))):
        return backbone.model(**placed, cache=cache, use_cache=True, logits_to_keep=1).cache
