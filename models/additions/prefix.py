"""Trainable keys and values that every token attends to, in each layer."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import dropout, pad
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask

from bias_bench.core.errors import InputError
from bias_bench.models.additions.addition import Addition
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.tokens import Ids
from bias_bench.models.backbone.traits import is_close

ATTENTION = "bias_bench_prefix"
#: Given a layer's queries, keys and values, by [input, head, position, dimension], longer ones.
Extend = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
#: The attention logit that a quiet key gets from its head's mean query.
QUIET_LOGIT = -5.0
QUIET_NOISE = 0.1


class Prefix(Addition):
    """Prefix tuning: trainable keys and values that every token attends to, in each layer.

    Attributes:
        keys: The keys, with shape [layer, head, length, dimension]. They take up no position.
        values: The values, with the same shape.
        dropout: The dropout rate on both during training.
    """

    reads_fp32 = True
    keys: Tensor
    values: Tensor
    dropout: float

    @classmethod
    def drawn(
        cls, backbone: Backbone, inputs: Sequence[Ids], length: int, rate: float, quiet: bool
    ) -> "Prefix":
        """Make a prefix with random keys and values.

        Args:
            backbone: The model that it is for.
            inputs: Typical inputs, whose mean attention queries are measured.
            length: The number of keys in each layer.
            rate: The dropout rate.
            quiet: Whether the keys point away from those queries, so that the model starts out
                almost unchanged. Otherwise they are standard normal.
        """
        means = mean_queries(backbone, inputs).cpu()[:, :, None]
        keys, values = torch.randn(2, *means.shape[:2], length, means.shape[3])
        if quiet:
            away = QUIET_LOGIT * means / means.square().sum(-1, keepdim=True)
            keys, values = away + QUIET_NOISE * keys, QUIET_NOISE * values
        return cls(
            keys=nn.Parameter(keys.clone()), values=nn.Parameter(values.clone()), dropout=rate
        )

    def attach(self, backbone: Backbone) -> None:
        """Make the attention layers of `backbone` read the prefix."""
        _pass_to_attention(backbone, self._before_body)

    def _before_body(self, body: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        # Layers are counted as they run, since ALBERT's are all one module.
        return args, kwargs | {"extend": partial(self._extend, count())}

    def _extend(
        self, layers: "count[int]", query: Tensor, key: Tensor, value: Tensor
    ) -> tuple[Tensor, Tensor]:
        layer = next(layers)
        keys, values = (
            dropout(table[layer].expand(len(query), -1, -1, -1), self.dropout, self.training)
            for table in (self.keys, self.values)
        )
        return torch.cat([keys.to(key), key], 2), torch.cat([values.to(value), value], 2)


@torch.no_grad()
def mean_queries(backbone: Backbone, inputs: Sequence[Ids]) -> Tensor:
    """Return the mean attention query as attention scales it, by [layer, head, dimension]."""
    seen: list[Tensor] = []

    def note(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        by_key = query[0].float().mean(1).view(key.shape[1], -1, key.shape[3]).mean(1)
        seen.append(by_key / key.shape[3] ** 0.5)
        return key, value

    before = backbone.model.config._attn_implementation
    # An empty prefix must change nothing, yet our attention knows no sinks or capped logits.
    plain, empty = backbone.run(inputs[:1])[0].states, []
    with _pass_to_attention(backbone, lambda _, args, kwargs: (args, kwargs | {"extend": note})):
        try:
            for ids in inputs:
                empty.append(backbone.run([ids])[0].states)
        except (TypeError, ValueError):
            seen.clear()
        finally:
            backbone.model.set_attn_implementation(before)
    if not (seen and is_close(empty[0], plain)):
        raise _takes_no_prefix(backbone)
    return torch.stack(seen).view(len(inputs), -1, *seen[0].shape).mean(0)


def _pass_to_attention(backbone: Backbone, hook: Callable[..., Any]) -> Any:
    if not backbone.model.is_backend_compatible() and not backbone.model._supports_sdpa:
        raise _takes_no_prefix(backbone)
    backbone.model.set_attn_implementation(ATTENTION)
    return backbone.body.register_forward_pre_hook(hook, with_kwargs=True)


def _takes_no_prefix(backbone: Backbone) -> InputError:
    return InputError(
        f"A prefix needs transformers' standard attention, and {backbone.model.config.model_type} "
        "has its own. Choose another model or method."
    )


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    extend: Extend | None = None,
    **kwargs: Any,
) -> Any:
    keys, values = extend(query, key, value) if extend else (key, value)
    if attention_mask is not None:
        attention_mask = pad(attention_mask, (keys.shape[2] - key.shape[2], 0))
    kwargs["is_causal"] = False
    return sdpa_attention_forward(module, query, keys, values, attention_mask, **kwargs)


transformers.AttentionInterface.register(ATTENTION, _attention)
# This mask is additive, and is never left out for a causal model.
transformers.AttentionMaskInterface.register(ATTENTION, eager_mask)
