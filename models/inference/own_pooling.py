"""An embedding model's own sentence vectors, which sentence-transformers computes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bias_bench.core.errors import InputError
from bias_bench.core.progress import progress
from bias_bench.models.additions import VectorMap, additions_of
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.files.checkpoint import Checkpoint
from bias_bench.models.load.pretrained import loading
from bias_bench.models.runtime.finite import finite

#: The name of this pooling.
OWN = "own"
TEXTS_AT_ONCE = 512


class _WithHooks(torch.nn.Module):
    """Calls a body as a module, so that its additions act. sentence-transformers calls `forward`
    itself, which would skip the hooks on that body.
    """

    def __init__(self, body: Any) -> None:
        super().__init__()
        self.body = body

    def forward(self, **inputs: Any) -> Any:
        return self.body(**inputs)

    def __getattr__(self, name: str) -> Any:
        body = super().__getattr__("body")
        return body if name == "body" else getattr(body, name)


def load_pooling(checkpoint: Checkpoint, backbone: Backbone) -> Any:
    """Return the model as sentence-transformers reads it, around the body of a fitted backbone."""
    from sentence_transformers import SentenceTransformer

    with loading(checkpoint.name):
        model: Any = SentenceTransformer(
            str(checkpoint.folder), device="cpu", trust_remote_code=False, local_files_only=True
        )
    if not isinstance(getattr(model[0], "model", None), torch.nn.Module):
        raise InputError(f"The modules of '{checkpoint.name}' do not start with a transformer.")
    model[0].model = _WithHooks(backbone.body)
    for module in list(model)[1:]:
        module.to(backbone.device).float()
    # The layers that follow the body read fp32.
    model[0].register_forward_hook(
        lambda module, args, features: (
            features | {"token_embeddings": features["token_embeddings"].float()}
        )
    )
    return model


@torch.inference_mode()
def own_vectors(
    model: Any, backbone: Backbone, texts: Sequence[str], prefix: str | None, title: str
) -> NDArray[np.float32]:
    """Return a vector for each text, with the backbone's vector maps in force."""
    distinct, blocks = sorted(set(texts), key=lambda text: (len(text), text)), []
    with progress(title, len(distinct)) as advance:
        for start in range(0, len(distinct), TEXTS_AT_ONCE):
            block = distinct[start : start + TEXTS_AT_ONCE]
            blocks.append(
                model.encode(block, prompt=prefix, convert_to_tensor=True, show_progress_bar=False)
            )
            advance(len(block))
    vectors = torch.cat(blocks)
    for vector_map in additions_of(backbone, VectorMap):
        vectors = vector_map(vectors, OWN)
    places = {text: place for place, text in enumerate(distinct)}
    return finite(vectors)[[places[text] for text in texts]].cpu().numpy()
