"""One safetensors file holds a fit: the weights that it changed, and what it added."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from bias_bench.core.errors import BiasBenchError, InputError
from bias_bench.models.additions.adapters import Adapters
from bias_bench.models.additions.addition import HOME, add, additions_of, is_added
from bias_bench.models.additions.lora import Lora
from bias_bench.models.additions.maps import BlockProjection, Contrast, Decay, Filters, Projection
from bias_bench.models.additions.prefix import Prefix
from bias_bench.models.additions.steering import GatedSteering, Steering
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.tuner_layers import base_layers

BUILT_IN = (
    Adapters,
    BlockProjection,
    Contrast,
    Decay,
    Filters,
    GatedSteering,
    Lora,
    Prefix,
    Projection,
    Steering,
)


def weights_without_additions(model: Any) -> dict[str, Tensor]:
    with base_layers(model):
        return {name: tensor for name, tensor in model.state_dict().items() if not is_added(name)}


def save(backbone: Backbone, weights: Mapping[str, Tensor], path: Path, start: int = 0) -> int:
    """Write `weights` and the model's additions from `start` on. Returns how many of both."""
    tensors, described = dict(weights), []
    for index, addition in enumerate(additions_of(backbone)[start:]):
        tensors |= {f"{HOME}.{index}.{k}": v for k, v in addition.saved_tensors().items()}
        described.append({"class": type(addition).__name__, "settings": addition.settings})
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise BiasBenchError("the fit left weights that are not finite")
    metadata = {HOME: json.dumps(described)} if described else None
    copies = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    save_file(copies, path, metadata)
    return len(weights) + len(described)


def restore(backbone: Backbone, path: Path, classes: Sequence[type] = ()) -> Backbone:
    """Load a saved fit into the backbone.

    `classes` are a plugin's own additions, since a file only names a class and never holds code.
    """
    with safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        described = json.loads((file.metadata() or {}).get(HOME, "[]"))
    with base_layers(backbone.model):
        backbone.model.load_state_dict(tensors, strict=False)
    known = {cls.__name__: cls for cls in (*BUILT_IN, *classes)}
    for index, description in enumerate(described):
        if description["class"] not in known:
            raise InputError(
                f"The addition {description['class']} is unknown. List it under `additions` in its "
                "method's class, and pass that plugin."
            )
        prefix = f"{HOME}.{index}."
        arguments = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
        add(backbone, known[description["class"]](**description["settings"], **arguments))
    return backbone
