"""What the metrics that ask how similar two sentences are have in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from bias_bench.core.capabilities import Capability, ModelInfo
from bias_bench.core.component import Files
from bias_bench.core.items import Item
from bias_bench.core.work import tokens_in, tuning_work
from bias_bench.metrics.downstream import glue
from bias_bench.metrics.shared.first_items import first_of
from bias_bench.metrics.shared.metric import Metric
from bias_bench.metrics.stats.intervals import Floats, unit_rows
from bias_bench.models.training.options import REPEATED_BLOCK, Count, TuningOptions
from bias_bench.suites.benchmarks.stsb import read_pairs

if TYPE_CHECKING:
    from bias_bench.models.engine.engine import Engine


class SimilarityOptions(TuningOptions, frozen=True):
    """The options of the protocol `finetune`, which are those of GLUE."""

    train: Count = Field(2500, description="finetune: the most pairs to train on, or all")
    warmup: int = Field(15, ge=0, description="finetune: steps of warm-up")
    head_lr: float = Field(1e-3, gt=0, description="finetune: the peak learning rate of the head")
    trained: int = Field(5, ge=0, description="finetune: the top blocks that train, unless frozen")
    max_length: int = Field(128, ge=8, description="finetune: tokens to which a pair is cut")


PAPER = {
    name: value for name, value in glue.PAPER.items() if name in SimilarityOptions.model_fields
}


class Similarity(Metric):
    """The base class of the metrics that ask how similar two sentences are."""

    protocols = {"cosine": 2, "finetune": 1}
    protocol_meanings = {
        "cosine": "The similarity is the cosine of two sentence vectors. An embedding model pools "
        "them in its own way, and any other takes the mean of its last layer.",
        "finetune": "The similarity comes from a regression head, which is fine-tuned with the "
        "model's top layers on STS-B's training pairs.",
    }
    allows_unknown = True

    def __init__(
        self, options: Any, bias_type: str, protocol: str, limit: int | None = None
    ) -> None:
        super().__init__(options, bias_type, protocol, limit)
        self.uses_seed, self.uses_own_pooling = protocol == "finetune", protocol == "cosine"
        self.needs = "encoder" if protocol == "finetune" else "vectors"

    @classmethod
    def model_defaults(cls, model: ModelInfo) -> dict[str, Any]:
        return REPEATED_BLOCK if model.repeats_block else {}

    @classmethod
    def requires(cls, protocol: str) -> frozenset[Capability]:
        return frozenset({"vectors"} if protocol == "cosine" else {"weights", "tokens"})

    def signature_options(self) -> dict[str, Any]:
        unused = set(SimilarityOptions.model_fields) if self.protocol == "cosine" else set()
        return dict(self.options.model_dump(exclude=unused, exclude_none=True))

    def work(self, items: list[Item], layers: int) -> float:
        train, options = [item for item in items if item.get("part") == "train"], self.options
        frozen = layers - options.trained if options.frozen is None else options.frozen
        passes = tuning_work(frozen, layers, options.epochs, options.dropout)
        return super().work(items, layers) + passes * tokens_in(train)

    def _training_pairs(self, data: Files) -> list[Item]:
        if self.protocol == "cosine":
            return []
        (path,) = data.files(self.name, ["stsb/stsb-en-train.csv"])
        return first_of(read_pairs(path, "train"), self.options.train)

    def _similarities(
        self, engine: Engine, items: list[Item], pairs: Sequence[tuple[str, str]]
    ) -> Floats:
        if self.protocol == "cosine":
            pooling = "own" if "pooling" in engine.info.capabilities else "mean"
            texts = [text for pair in pairs for text in pair]
            vectors = unit_rows(engine.sentence_vectors(texts, pooling))
            return np.asarray((vectors[::2] * vectors[1::2]).sum(1))
        options, train = self.options, [item for item in items if item.get("part") == "train"]
        frozen = (
            max(engine.layers - options.trained, 1) if options.frozen is None else options.frozen
        )
        predict = engine.tasks.regressor(
            [engine.cut((item["text"], item["second"]), options.max_length) for item in train],
            [item["similarity"] for item in train],
            options.model_copy(update={"frozen": frozen}),
        )
        engine.notes.append(f"trained on {len(train):,} pairs")
        return np.array(predict([engine.cut(pair, options.max_length) for pair in pairs]))
