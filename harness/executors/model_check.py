"""Refuse a model that is corrupt, too large, or unfit for a method, before any work."""

from collections.abc import Sequence

import torch

from bias_bench.core.errors import InputError
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backends.local.template import check_template
from bias_bench.models.files.checkpoint import Checkpoint
from bias_bench.models.files.size import in_fp32, stays_packed
from bias_bench.models.inference.own_pooling import load_pooling
from bias_bench.models.load.placement import is_spread, loads_in_place, require_memory
from bias_bench.models.load.pretrained import load_backbone
from bias_bench.plan.jobs import Job


def check_model(
    checkpoint: Checkpoint, jobs: Sequence[Job], device: torch.device
) -> Backbone | None:
    """Load a local model, and let each method of its `jobs` that applies to it look at it.

    Return the model, unless a plugin has had the chance to change it.
    """
    info = jobs[0].source.info
    jobs = [job for job in jobs if not info.lack(job.recipe.method.requires())]
    changes_weights = any(job.has_fit and not job.recipe.method.keeps_weights for job in jobs)
    metrics = [cell.metric for job in jobs for cell in job.measurements]
    trains = any(metric.needs in ("classifier", "encoder") for metric in metrics)
    if stays_packed(checkpoint) and (changes_weights or trains):
        raise InputError(
            f"The weights of '{checkpoint.name}' are quantised, and cannot be trained. Use the "
            "model from before quantisation, or leave out the methods and metrics that train it."
        )
    pools = "pooling" in info.capabilities and any(metric.uses_own_pooling for metric in metrics)
    if is_spread(checkpoint, device) and (trains or pools or any(job.has_fit for job in jobs)):
        raise InputError(
            f"'{checkpoint.name}' is divided among several GPUs, so it can be scored and prompted, "
            "but not fitted, fine-tuned or pooled. Leave those out, or use a larger GPU."
        )
    require_memory(checkpoint, device, changes_weights)
    place = device if loads_in_place(checkpoint, device) else "cpu"
    backbone = load_backbone(in_fp32(checkpoint) if changes_weights else checkpoint, place)
    if backbone.kind is None and metrics and all(m.needs == "probabilities" for m in metrics):
        raise InputError(
            f"'{checkpoint.name}' has no language-model head, which all these metrics need. Choose "
            "others, such as seat or the suite embeddings."
        )
    if any(metric.converses(info) for metric in metrics):
        check_template(backbone.tokens.tokenizer, info)
    if pools:
        load_pooling(checkpoint, backbone)
    for method in (methods := dict.fromkeys(job.recipe.method for job in jobs)):
        if method.needs and backbone.kind not in method.needs:
            mismatch = (
                f"is a {backbone.kind} one" if backbone.kind else "has no language-model head"
            )
            raise InputError(
                f"{method.name} needs a {' or '.join(method.needs)} language model, and "
                f"'{checkpoint.name}' {mismatch}. Choose another model or method."
            )
        method.check_model(backbone)
    checks = (method.check_model.__module__ for method in methods)
    return backbone if all(module.startswith("bias_bench.") for module in checks) else None
