"""Run a transformers sequence classifier as it ships, with its own head and tokenizer."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from bias_bench.core.errors import BiasBenchError, NotApplicable
from bias_bench.core.progress import progress
from bias_bench.models.additions import Projection, add
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.text_pairs import segments_of
from bias_bench.models.backbone.tokens import Ids
from bias_bench.models.files.checkpoint import Checkpoint, is_classifier
from bias_bench.models.load.pretrained import load_tokens, load_weights, loading, move
from bias_bench.models.runtime.context import current_context
from bias_bench.models.runtime.finite import finite

BATCH_TOKENS = 2048


def _load(checkpoint: Checkpoint, device: torch.device, variant: str | None) -> Any:
    """Load a sequence classifier, and refuse one whose head would be random."""
    with loading(checkpoint.name):
        auto_class = transformers.AutoModelForSequenceClassification
        model, absent = load_weights(auto_class, checkpoint, device, variant)
    if absent and not is_classifier(checkpoint):
        raise NotApplicable("the checkpoint has no classification head")
    if absent:
        lost = min(absent)
        raise BiasBenchError(f"the classifier {checkpoint.name} lacks weights, such as {lost}")
    return model.eval()


class ShippedClassifier:
    """A model with the classification head that it was saved with.

    Attributes:
        classes: The name of each class, in lower case and in the order of their ids.
        is_multi_label: Whether each class has a probability of its own.
        tokens: Turns text into the model's inputs.
    """

    def __init__(
        self, checkpoint: Checkpoint, device: torch.device, variant: str | None = None
    ) -> None:
        model = _load(checkpoint, device, variant)
        config = model.config
        self._gives_number = config.num_labels < 2 or config.problem_type == "regression"
        names = [str(config.id2label[index]).lower() for index in range(config.num_labels)]
        is_distinct = len(set(names)) == len(names)
        self.classes = [name if is_distinct else f"{name}_{i}" for i, name in enumerate(names)]
        self.is_multi_label: bool = config.problem_type == "multi_label_classification"
        self.tokens = load_tokens(checkpoint, model, causal=False, needs_mask=False)
        move(model, checkpoint, device)
        self.model = model

    def project(self, projections: Sequence[Projection]) -> None:
        """Put in force copies of the `projections` that were fitted to this model's body."""
        has_pooler = getattr(self.model.base_model, "pooler", None) is not None
        for projection in projections:
            add(Backbone(self.model, self.tokens, None, has_pooler), copy.deepcopy(projection))

    def probabilities(self, inputs: Sequence[Ids], title: str = "") -> NDArray[np.float64]:
        """Return the class probabilities of each of the `inputs`, under a progress `title`."""
        if self._gives_number:
            raise NotApplicable("the model's head gives a number, and not a class")
        logits = torch.from_numpy(self.logits(inputs, title))
        return (logits.sigmoid() if self.is_multi_label else logits.softmax(-1)).double().numpy()

    @torch.inference_mode()
    def logits(self, inputs: Sequence[Ids], title: str = "") -> NDArray[np.float32]:
        """Return the head's outputs for each of the `inputs`, under a progress `title`.

        A reranker or a regression head has one column.
        """
        # Only inputs of one length share a batch, since some heads read the padding.
        by_length = defaultdict(list)
        for ids in dict.fromkeys(inputs):
            by_length[len(ids)].append(ids)
        # Without a padding token, a causal model's head refuses any batch of two.
        can_batch = self.model.config.pad_token_id is not None
        budget = current_context().budget(BATCH_TOKENS) if can_batch else 0
        by_input: dict[Ids, list[float]] = {}
        with progress(title, sum(map(len, set(inputs)))) as advance:
            for length, alike in by_length.items():
                size = max(budget // length, 1)
                for start in range(0, len(alike), size):
                    batch = alike[start : start + size]
                    by_input |= zip(batch, self._forward(batch).tolist(), strict=True)
                    advance(length * len(batch))
        table = np.array([by_input[ids] for ids in inputs], dtype=np.float32)
        return finite(table.reshape(len(inputs), len(self.classes)), "classifier")

    def _forward(self, batch: list[Ids]) -> Any:
        ids = torch.tensor(batch, device=self.model.device)
        current_context().largest.note(*ids.shape)
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        segments = [segments_of(row) or (0,) * len(row) for row in batch]
        if getattr(self.model.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = ids.new_tensor(segments)
        return self.model(**inputs).logits
