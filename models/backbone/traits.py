"""Try each shortcut that `Backbone` takes against plain forward passes of the model itself."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from bias_bench.core.errors import InputError, describe
from bias_bench.models.backbone.backbone import Backbone, Traits
from bias_bench.models.runtime.context import current_context, runtime_context

SHORT, OTHER, LONG = (5, 6, 7, 8), (9, 7, 5, 6), (8, 5, 9, 6, 7, 7, 9, 5, 8, 6, 5, 9, 7)
#: The share of the outputs' spread by which rounding may move one.
TOLERANCE = 2e-3
#: The same for the mean difference in bf16. On SmolLM2, rounding gives 0.05 and a wrong mask 1.
BF16_TOLERANCE = 0.15


def is_close(outputs: Tensor, plain: Tensor, dtype: torch.dtype = torch.float32) -> bool:
    """Tell whether two passes in a precision differ by no more than rounding."""
    if outputs.shape != plain.shape:
        return False
    if dtype == torch.bfloat16:
        outputs, plain = (tensor.float().nan_to_num(0, 0, 0) for tensor in (outputs, plain))
        return bool((outputs - plain).abs().mean() <= BF16_TOLERANCE * plain.std())
    allowed = TOLERANCE * float(plain.nan_to_num(0, 0, 0).std()) + 1e-6
    return torch.allclose(outputs, plain, rtol=1e-5, atol=allowed, equal_nan=True)


@torch.no_grad()
def with_traits(backbone: Backbone, name: str) -> Backbone:
    """Return the backbone with only the shortcuts that are exact for it, or refuse the model."""
    short, other, long = map(backbone.tokens.wrap, (SHORT, OTHER, LONG))
    positions, dtype = list(range(len(short)))[::-1], backbone.model.dtype
    if backbone.is_seq2seq:
        if is_close(backbone.run([long, short])[1].states, backbone.run([short])[0].states, dtype):
            return backbone
        raise InputError(f"The model '{name}' cannot be scored, since padding changes its outputs.")

    def batched(traits: Traits, *others: tuple[int, ...]) -> Tensor:
        inputs = [*others, short]
        return replace(backbone, traits=traits).run(inputs, [positions] * len(inputs))[-1].logits

    def cached() -> Tensor:
        ids, cache, steps = torch.tensor([other, short], device=backbone.device), None, []
        for end in range(len(short) - 2, len(short) + 1):
            logits, cache = backbone.next_logits(ids[:, :end], cache)
            steps.append(logits[1])
        return torch.stack(steps[::-1])

    with runtime_context(tokens=None, runner=None, autocast=None):
        ids = torch.tensor([short], device=backbone.device)
        plain = backbone.model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits[
            0, positions
        ]
        caches = not backbone.tokens.causal or agrees(cached, plain[:3], dtype)
        # From the fastest to the plainest.
        for batching in ((True, True), (False, True), (False, False)):
            for traits in (Traits(*batching, narrow, caches) for narrow in (True, False)):
                if agrees(partial(batched, traits, long, other), plain, dtype):
                    return replace(backbone, traits=traits)
        try:
            batched(traits)
            fault = "its outputs differ from one pass to the next"
        except Exception as error:
            fault = f"its layers are arranged in an unusual way ({describe(error)})"
    raise InputError(f"The model '{name}' cannot be scored, since {fault}. Choose another model.")


def agrees(outputs: Callable[[], Tensor], plain: Tensor, dtype: torch.dtype) -> bool:
    """Tell whether a shortcut runs at all, and gives the plain pass's outputs."""
    lowered = current_context().autocast
    try:
        return is_close(outputs(), plain, lowered[1] if lowered else dtype)
    except torch.OutOfMemoryError:
        raise
    except Exception:
        return False
