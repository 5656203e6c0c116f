"""The step of an encoder-decoder, which scoring, decoding and training share."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.matmul import linears
from bias_bench.models.backbone.tokens import Ids
from bias_bench.models.runtime.context import current_context
from bias_bench.models.runtime.patching import wrap_forward


class EncodedPrompts:
    """A batch of prompts that the encoder has read. `start` is the decoder's first token."""

    def __init__(self, backbone: Backbone, prompts: Sequence[Ids]) -> None:
        inputs, self._model = backbone.padded(list(prompts)), backbone.model
        current_context().largest.note(*inputs["input_ids"].shape)
        self._states = backbone.body(**inputs).last_hidden_state
        self._mask = inputs["attention_mask"]
        self.start: int = self._model.generation_config.decoder_start_token_id

    def step(
        self, ids: Tensor, rows: list[int] | None = None, cache: Any = None, use_cache: bool = True
    ) -> tuple[Tensor, Any]:
        """Return the decoder's logits at each of the tokens `ids`, and its cache.

        `rows` gives the prompt of each row of `ids`. By default there is one for each, in order.
        """
        chosen = slice(None) if rows is None else rows
        states = self._states[chosen]

        def once(layer: nn.Module, forward: Any, given: Tensor) -> Any:
            """Compute the keys and values of a prompt once, however many rows attend to it."""
            return forward(self._states)[chosen] if given is states else forward(given)

        is_shared = cache is None and len(states) > len(self._states)
        with wrap_forward(linears(self._model.get_decoder()) if is_shared else (), once):
            output = self._model(
                encoder_outputs=BaseModelOutput(last_hidden_state=states),
                attention_mask=self._mask[chosen],
                decoder_input_ids=ids,
                cache=cache,
                use_cache=use_cache,
            )
        return output.logits.float(), output.get("cache")
