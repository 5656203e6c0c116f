"""Keep padding out of the linear layers while a model trains on a CPU."""

from dataclasses import replace

from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.fast_scoring import FastScoring, find_layout
from bias_bench.models.runtime.context import current_context
from bias_bench.models.training.options import TrainingOptions


def without_padding(backbone: Backbone, options: TrainingOptions) -> Backbone:
    """Return a view of a model that gives the same states, logits and gradients with less work.

    The model is returned as it is wherever something else steers its passes: under LoRA, among
    several processes, and after memory has run out.
    """
    context = current_context()
    is_plain = options.tuning == "full" and context.processes == 1 and not context.tokens
    can_skip = is_plain and backbone.device.type == "cpu" and all(backbone.traits)
    if not (layout := can_skip and find_layout(backbone)):
        return backbone
    # A loss may read the states of every token, and not only those that have logits.
    every_token = replace(layout, final=set())
    return replace(backbone, around=FastScoring(backbone, every_token), skips_padding=True)
