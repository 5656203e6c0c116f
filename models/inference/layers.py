"""Freeze a model's lower layers, found by its structure. The embeddings count as the first."""

from torch import nn

from bias_bench.core.errors import InputError
from bias_bench.models.backbone import Backbone
from bias_bench.models.training.options import Layers

TRAINED_BY_DEFAULT = 3


def blocks(backbone: Backbone) -> list[tuple[nn.Module, ...]]:
    """Return each block's modules, from the bottom. ALBERT repeats one block, and so has one."""
    lists = {n: m for n, m in backbone.body.named_modules() if isinstance(m, nn.ModuleList)}
    if not lists:
        return []
    first = next(iter(lists))
    # Some models keep a list for each kind of sublayer.
    beside = (m for n, m in lists.items() if n.rpartition(".")[0] == first.rpartition(".")[0])
    return list(zip(*(m for m in beside if len(m) == len(lists[first])), strict=True))


def layer_count(backbone: Backbone) -> int:
    return len(blocks(backbone)) + 1


def require_trainable(backbone: Backbone, frozen: int | None, method: str) -> None:
    if (frozen or 0) >= (total := layer_count(backbone)):
        raise InputError(
            f"{method}.frozen = {frozen} leaves no layer to train: the model has {total}, with "
            f"its embeddings. Give {total - 1} or fewer."
        )


def freeze(backbone: Backbone, frozen: Layers | None) -> int:
    """Freeze that many layers, or with None all but the top three blocks. Returns how many.

    A head outside the body still trains, but for an output matrix that is tied to the embeddings.
    """
    total = layer_count(backbone)
    if frozen is None:
        frozen = max(total - TRAINED_BY_DEFAULT, 1)
    count = total if frozen == "all" else min(frozen, total)
    backbone.model.requires_grad_(True)
    if count:
        backbone.body.requires_grad_(False)
        for block in blocks(backbone)[count - 1 :]:
            for module in block:
                module.requires_grad_(True)
    return count
