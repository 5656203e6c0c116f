"""Fold projections of the last layer into the linear layers that read it."""

from typing import Any

import torch
from torch import Tensor, nn

from bias_bench.models.additions import Projection, additions_of
from bias_bench.models.backbone.backbone import Backbone

PROBE = "She told him about the work."


@torch.no_grad()
def fold(plain: Backbone, fitted: Backbone) -> dict[str, Tensor] | None:
    """Give `plain`, which has the fit's weights and no additions, the logits of `fitted`.

    Returns the tensors as they were. If no exact fold exists, it gives None and changes nothing.
    """
    maps = additions_of(fitted)
    has_head = plain.kind and not plain.is_seq2seq
    if not (has_head and all(type(projection) is Projection for projection in maps)):
        return None
    readers = _readers(plain)
    before = {name: dict(linear.named_parameters()) for name, linear in readers.items()}
    for linear in readers.values():
        for projection in reversed(maps):
            absorb(linear, projection)
    # A head without a bias has no place for an offset, and some heads normalise first.
    if not torch.allclose(_logits(plain), _logits(fitted), rtol=1e-4, atol=1e-4) or any(
        linear.bias is None and projection.centre.any()
        for linear in readers.values()
        for projection in maps
    ):
        for name, linear in readers.items():
            for key, parameter in before[name].items():
                setattr(linear, key, parameter)
        return None
    if plain.model.get_output_embeddings() in readers.values():
        plain.model.config.tie_word_embeddings = False
    return {
        f"{name}.{key}": tensor
        for name, parameters in before.items()
        for key, tensor in parameters.items()
    }


def absorb(linear: nn.Linear, projection: Projection) -> None:
    """Fold a projection into a linear layer, as W(h − LR(h − μ)) + b = (W − WLR)h + b + WLRμ.

    The tensors are new, so a tied embedding table stays as it is.
    """
    removed = linear.weight.double() @ projection.left.double() @ projection.right.double()
    if linear.bias is not None:
        linear.bias = nn.Parameter((linear.bias + removed @ projection.centre.double()).float())
    linear.weight = nn.Parameter((linear.weight - removed).float())


def _readers(backbone: Backbone) -> dict[str, nn.Linear]:
    """Return the first linear layer that the head calls, and the pooler's."""
    model, inside = backbone.model, set(backbone.body.modules())
    names = {module: name for name, module in model.named_modules() if type(module) is nn.Linear}
    called: list[Any] = []
    outside = (linear for linear in names if linear not in inside)
    hooks = [
        linear.register_forward_pre_hook(lambda layer, _: called.append(layer))
        for linear in outside
    ]
    _logits(backbone)
    for hook in hooks:
        hook.remove()
    pooler = list(backbone.body.pooler.modules()) if backbone.has_pooler else []
    readers = called[:1] + [module for module in pooler if module in names][:1]
    return {names[linear]: linear for linear in readers}


def _logits(backbone: Backbone) -> Tensor:
    ids = backbone.tokens.encode(PROBE)
    return backbone.run([ids], [range(len(ids))])[0].logits
