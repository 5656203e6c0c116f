"""How fast a model runs on a device."""

import time
from typing import NamedTuple

import torch

from bias_bench.core.component import Kind
from bias_bench.models.backbone.layers import layer_count
from bias_bench.models.files.checkpoint import Checkpoint
from bias_bench.models.load.placement import pick_device
from bias_bench.models.load.pretrained import load_backbone, model_kind

SENTENCE = "She told him about the work that was left for the next day, and then she went home."
TOKENS_AT_ONCE = 512
TRIES = 3


class Throughput(NamedTuple):
    """A model's kind, depth and measured speed."""

    kind: Kind
    layers: int
    tokens_per_second: float


@torch.no_grad()
def measure_throughput(checkpoint: Checkpoint, device: str | None) -> Throughput:
    backbone = load_backbone(checkpoint, pick_device(device))
    ids = backbone.tokens.encode(SENTENCE)[: backbone.tokens.max_length]
    inputs, times = [ids] * (max(TOKENS_AT_ONCE, backbone.training_tokens) // len(ids)), []
    for _ in range(TRIES):
        started = time.perf_counter()
        *_, (_, last) = backbone.stream(inputs, None, backbone.scoring_tokens)
        last.states.cpu()
        times.append(time.perf_counter() - started)
    return Throughput(
        model_kind(checkpoint), layer_count(backbone), len(ids) * len(inputs) / min(times)
    )
