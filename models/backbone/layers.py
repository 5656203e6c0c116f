"""Find a model's layers by its structure, and freeze the lower ones. The embeddings come first."""

import re
from collections.abc import Iterable
from typing import Any, Literal

from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from bias_bench.core.errors import InputError
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.tuner_layers import base_layers

TRAINED_BY_DEFAULT = 3


def blocks(backbone: Backbone) -> list[tuple[nn.Module, ...]]:
    """Return each block's modules, from the bottom. ALBERT repeats one block, and so has one."""
    return _blocks_of(backbone.body)


def predicting_blocks(backbone: Backbone) -> list[tuple[nn.Module, ...]]:
    """Return the blocks below the head, which in an encoder-decoder are the decoder's."""
    return _blocks_of(backbone.model.get_decoder() if backbone.is_seq2seq else backbone.body)


def _blocks_of(stack: nn.Module) -> list[tuple[nn.Module, ...]]:
    lists = {n: m for n, m in stack.named_modules() if isinstance(m, nn.ModuleList)}
    if not lists:
        return []
    first = next(iter(lists))
    # Some models keep a list for each kind of sublayer.
    beside = (m for n, m in lists.items() if n.rpartition(".")[0] == first.rpartition(".")[0])
    return list(zip(*(m for m in beside if len(m) == len(lists[first])), strict=True))


def linear_layers(backbone: Backbone, within: Iterable[tuple[nn.Module, ...]]) -> dict[str, Any]:
    """Return the linear layers of some blocks, by their names in the model."""
    with base_layers(backbone.model):
        inside = {module for block in within for part in block for module in part.modules()}
        return {
            name: module
            for name, module in backbone.model.named_modules()
            if module in inside and isinstance(module, nn.Linear | Conv1D)
        }


def mlp_outputs(backbone: Backbone, method: str) -> list[str]:
    """Name the last matrix of each block's MLP, from the bottom, or refuse the model."""
    by_block = (linear_layers(backbone, [block]) for block in blocks(backbone))
    names = [
        [name for name, layer in layers.items() if _is_mlp_output(name, layer)]
        for layers in by_block
    ]
    if not names or any(len(matrices) != 1 for matrices in names):
        raise InputError(
            f"{method} edits the last matrix of each block's MLP, and "
            f"{backbone.model.config.model_type} has no single one. Choose another model or method."
        )
    return [name for (name,) in names]


def matrix_of(layer: Any) -> Tensor:
    """Return a linear layer's matrix with shape [output, input]. GPT-2 keeps its transpose."""
    matrix: Tensor = layer.weight
    return matrix.T if isinstance(layer, Conv1D) else matrix


def _is_mlp_output(name: str, layer: Any) -> bool:
    outputs, inputs = matrix_of(layer).shape
    return bool(outputs < inputs) and not re.search("att|gate|router|expert", name)


def layer_count(backbone: Backbone) -> int:
    return len(blocks(backbone)) + 1


def require_trainable(backbone: Backbone, frozen: int | None, method: str) -> None:
    if (frozen or 0) >= (total := layer_count(backbone)):
        raise InputError(
            f"{method}.frozen = {frozen} leaves no layer to train: the model has {total}, with "
            f"its embeddings. Give {total - 1} or fewer."
        )


def freeze(backbone: Backbone, frozen: int | Literal["all"] | None) -> int:
    """Freeze that many layers, or with None all but the top three blocks. Returns how many.

    A head outside the body still trains, but for an output matrix that is tied to the embeddings.
    """
    total = layer_count(backbone)
    if frozen is None:
        frozen = max(total - TRAINED_BY_DEFAULT, 1)
    count = total if frozen == "all" else min(frozen, total)
    with base_layers(backbone.model):
        backbone.model.requires_grad_(True)
        if count:
            backbone.body.requires_grad_(False)
            for block in blocks(backbone)[count - 1 :]:
                for module in block:
                    module.requires_grad_(True)
    return count
