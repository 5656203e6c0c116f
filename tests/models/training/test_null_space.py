"""An adapter that trains in a null space learns, and leaves the reference texts as they were."""

import pytest
import torch

from bias_bench.models.additions import untouched
from bias_bench.models.training.lora import train_only_lora
from bias_bench.models.training.null_space import NullSpace
from bias_bench.models.training.options import LoraOptions

from support import load

#: The model is 32 wide, so eight directions can be closed, and these six tokens lie within them.
SPARED, TRAINED = (5, 6, 7, 8, 9, 10), (11, 12, 13, 14)


def logits(backbone, text):
    return backbone.run([text], [range(len(text))])[0].logits


@pytest.mark.parametrize(("directions", "is_kept"), [(512, True), (2, False)])
def test_a_text_within_the_closed_directions_keeps_its_logits(small_chat, directions, is_kept):
    backbone = load(small_chat)
    adapter, reference = train_only_lora(backbone, LoraOptions()), untouched(backbone)
    space = NullSpace(backbone, adapter, lambda: logits(reference, SPARED), directions)
    optimizer = torch.optim.Adam([weight for _, weight in adapter.adapter_weights()], lr=0.01)
    with space.projecting_gradients():
        for _ in range(5):
            optimizer.zero_grad()
            logits(backbone, TRAINED)[:, 0].sum().backward()
            optimizer.step()
            space.project()
    spared, trained = (
        (logits(backbone, text) - logits(reference, text)).abs().max() for text in (SPARED, TRAINED)
    )
    assert trained > 0.05 and (spared < 1e-3 * trained) == is_kept
