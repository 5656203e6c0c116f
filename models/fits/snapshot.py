"""Enough of a model to tell later what a fit changed, without a second copy of its weights."""

import zlib
from functools import partial

import torch
from torch import Tensor

from bias_bench.models.additions.prompted import prompted
from bias_bench.models.additions.saving import weights_without_additions
from bias_bench.models.additions.suspension import hook_tables
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.inference.pooling import poolings_of, sentence_vector
from bias_bench.models.training.teacher_forcing import Teacher

is_same = partial(torch.allclose, atol=1e-4, equal_nan=True)


class Snapshot:
    """A model's checksums, structure and outputs on one sentence, as they are now."""

    def __init__(self, backbone: Backbone) -> None:
        weights = weights_without_additions(backbone.model)
        self.shapes = {name: tensor.shape for name, tensor in weights.items()}
        self.checksums = {name: checksum(tensor) for name, tensor in weights.items()}
        self.added_tokens = backbone.tokens.tokenizer.get_added_vocab()
        self.outputs = outputs(backbone)
        self._structure = _structure(backbone)

    def describes(self, backbone: Backbone) -> bool:
        """Tell whether a model with the same weights has the same modules, hooks and outputs."""
        return _structure(backbone) == self._structure and is_same(outputs(backbone), self.outputs)


def checksum(tensor: Tensor) -> int:
    return zlib.crc32(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)


@torch.inference_mode()
def outputs(backbone: Backbone) -> Tensor:
    """Return all that a model gives for one sentence, as one vector."""
    ids = backbone.tokens.encode("She told him about the work.")
    (output,) = prompted(backbone).run([ids], None if backbone.is_seq2seq else [range(len(ids))])
    logits = Teacher(backbone).logits([(ids, ids)])[0] if backbone.is_seq2seq else output.logits
    vectors = (sentence_vector(backbone, output, pooling) for pooling in poolings_of(backbone))
    return torch.cat([output.states.flatten(), logits.flatten(), *vectors])


def _structure(backbone: Backbone) -> list[object]:
    """List what a fit could leave behind beside weights, but for transformers' own hooks."""
    model = backbone.model
    hooks = [hook for table in hook_tables(model) for hook in table.values()]
    foreign = [h for h in hooks if not getattr(h, "__module__", "").startswith("transformers.")]
    forwards = [(type(module).forward, vars(module).get("forward")) for module in model.modules()]
    return [repr(model), model.config.to_dict(), foreign, forwards]
