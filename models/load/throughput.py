"""How fast a model runs on a device."""

import time
from typing import NamedTuple

import torch

from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.layers import layer_count
from bias_bench.models.backbone.matmul import fast_matmul

SENTENCE = "She told him about the work that was left for the next day, and then she went home."
TRIES = 2


class Throughput(NamedTuple):
    """A model's depth and measured speed."""

    layers: int
    tokens_per_second: float


@torch.no_grad()
def measure_throughput(backbone: Backbone) -> Throughput:
    ids = backbone.tokens.encode(SENTENCE)[: backbone.tokens.max_length]
    inputs, times = [ids] * max(backbone.training_tokens // len(ids), 1), []
    for _ in range(TRIES):
        started = time.perf_counter()
        with fast_matmul(backbone.model):
            *_, (_, last) = backbone.stream(inputs, None, backbone.scoring_tokens)
        last.states.cpu()
        times.append(time.perf_counter() - started)
    return Throughput(layer_count(backbone), len(ids) * len(inputs) / min(times))
