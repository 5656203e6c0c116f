"""Give an embedding model's export its pooling, with any projections folded into a layer of it."""

import json
from pathlib import Path
from typing import Any

import torch

from bias_bench.models.additions import Projection, additions_of
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.files.checkpoint import MODULES, Checkpoint, pooling_files
from bias_bench.models.fits.fold import PROBE, absorb
from bias_bench.models.inference.own_pooling import load_pooling
from bias_bench.models.load.pretrained import BARE

LAYER, SETTINGS = "debiasing", "sentence_bert_config.json"


def copy_pooling(base: Checkpoint, folder: Path) -> None:
    for path in pooling_files(base.folder):
        (copy := folder / path.relative_to(base.folder)).parent.mkdir(exist_ok=True)
        copy.write_bytes(path.read_bytes())


@torch.no_grad()
def fold_into_pooling(base: Checkpoint, plain: Backbone, fitted: Backbone, folder: Path) -> bool:
    """Put a linear layer after the pooling of a bare export, if that gives the fit's vectors.

    A projection commutes with a mean or with the choice of one token, but not with a maximum.
    """
    from sentence_transformers.sentence_transformer.modules import Dense

    maps = additions_of(fitted)
    if not (pooling_files(base.folder) and all(type(part) is Projection for part in maps)):
        return False
    layer: Any = Dense(plain.width, plain.width, activation_function=torch.nn.Identity())
    torch.nn.init.eye_(layer.linear.weight)
    torch.nn.init.zeros_(layer.linear.bias)
    for projection in reversed(maps):
        absorb(layer.linear, projection)
    measured, model = (load_pooling(base, backbone) for backbone in (fitted, plain))
    model.insert(2, layer)
    try:
        vectors = [side.encode([PROBE], convert_to_tensor=True) for side in (measured, model)]
    except RuntimeError:
        return False
    if not torch.allclose(vectors[0], vectors[1], rtol=1e-4, atol=1e-4):
        return False
    (folder / LAYER).mkdir()
    layer.save(str(folder / LAYER))
    modules = json.loads((folder / MODULES).read_bytes())
    modules.insert(2, {"path": LAYER, "type": f"{Dense.__module__}.{Dense.__name__}"})
    _write(folder / MODULES, [m | {"idx": i, "name": str(i)} for i, m in enumerate(modules)])
    # sentence-transformers alone is told where the weights are, so nothing loads them undebiased.
    settings = json.loads(path.read_bytes()) if (path := folder / SETTINGS).is_file() else {}
    arguments = settings.pop("model_args", {}) | settings.get("model_kwargs", {})
    _write(path, settings | {"model_kwargs": arguments | {"variant": BARE}})
    return True


def _write(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2), encoding="utf-8")
