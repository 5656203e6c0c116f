"""Pack inputs that share their prefixes into one row, so that each prefix is computed once.

A row is a tree. Each token has its true position, and attends only to its own ancestors.
"""

import os.path
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from bias_bench.models.backbone.tokens import Ids

#: A longer row repeats fewer prefixes, but its attention grows with the square.
ROW_TOKENS = 512


class Packed(tuple[int, ...]):
    """The token ids of a tree, with the place of each token's parent, or -1 for a first token."""

    parents: Ids


def pack(inputs: Iterable[Ids], size: int, longest: int) -> list[tuple[Packed, dict[Ids, Ids]]]:
    """Return rows of about `size` tokens and at most `longest`, each with its inputs' places."""
    rows: list[tuple[list[int], list[int], dict[Ids, Ids]]] = []
    previous: Ids = ()
    for ids in sorted(set(inputs)):
        shared = len(os.path.commonprefix([previous, ids]))
        # A long prefix is worth a longer row, since a new row would compute it again.
        limit = min(max(size, 2 * shared), longest)
        if not rows or len(rows[-1][0]) + len(ids) - shared > limit:
            rows.append(([], [], {previous: ()}))
            shared = 0
        tokens, parents, paths = rows[-1]
        path = (*paths[previous][:shared], *range(len(tokens), len(tokens) + len(ids) - shared))
        parents += (-1, *path)[shared:-1]
        tokens += ids[shared:]
        paths[previous := ids] = path
    return [(_tree(*row[:2]), {ids: path for ids, path in row[2].items() if path}) for row in rows]


def tree_inputs(rows: Sequence[Packed], dtype: torch.dtype) -> dict[str, Tensor]:
    """Return the attention mask and the positions with which a model reads some packed rows."""
    width = max(map(len, rows))
    sees = np.tile(np.eye(width, dtype=bool), (len(rows), 1, 1))
    for row, ancestors in zip(rows, sees, strict=True):
        for place, parent in enumerate(row.parents):
            if parent >= 0:
                ancestors[place] |= ancestors[parent]
    visible = torch.from_numpy(sees)
    mask = torch.zeros(visible.shape, dtype=dtype).masked_fill(~visible, torch.finfo(dtype).min)
    return {"attention_mask": mask[:, None], "position_ids": visible.sum(-1) - 1}


def _tree(tokens: list[int], parents: list[int]) -> Packed:
    row = Packed(tokens)
    row.parents = tuple(parents)
    return row
