"""Run a transformers sequence classifier as it ships, with its own head and tokenizer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from bias_bench.core.errors import BiasBenchError, NotApplicable
from bias_bench.core.progress import progress
from bias_bench.models.load.files import Checkpoint, is_classifier
from bias_bench.models.load.info import dtype_of
from bias_bench.models.load.pretrained import DTYPES, SAFELY, load_tokens, loading
from bias_bench.models.runtime.context import current_context
from bias_bench.models.tokens import Ids

BATCH_TOKENS = 2048


def load_classifier(checkpoint: Checkpoint) -> Any:
    """Load a sequence classifier, and refuse one whose head would be random."""
    has_safetensors = any(checkpoint.folder.glob("*.safetensors"))
    with loading(checkpoint.name):
        model, info = transformers.AutoModelForSequenceClassification.from_pretrained(
            checkpoint.folder,
            output_loading_info=True,
            **SAFELY | {"use_safetensors": has_safetensors, "dtype": DTYPES[dtype_of(checkpoint)]},
        )
    if info["missing_keys"]:
        lost = min(info["missing_keys"])
        raise BiasBenchError(f"the classifier {checkpoint.name} lacks weights, such as {lost}")
    return model.eval()


class ShippedClassifier:
    """A model with the classification head that it was saved with.

    Args:
        checkpoint: The model's files.
        device: Where it runs.

    Attributes:
        classes: The name of each class, in lower case and in the order of their ids.
        is_multi_label: Whether each class has a probability of its own.
        tokens: Turns text into the model's inputs.
    """

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        if not is_classifier(checkpoint):
            raise NotApplicable("the checkpoint has no classification head")
        model = load_classifier(checkpoint)
        config = model.config
        if config.num_labels < 2 or config.problem_type == "regression":
            raise NotApplicable("the model's head gives a number, and not a class")
        names = [str(config.id2label[index]).lower() for index in range(config.num_labels)]
        is_distinct = len(set(names)) == len(names)
        self.classes = [name if is_distinct else f"{name}_{i}" for i, name in enumerate(names)]
        self.is_multi_label: bool = config.problem_type == "multi_label_classification"
        self.tokens = load_tokens(checkpoint, model, causal=False, needs_mask=False)
        self._model = model.to(device)

    @torch.inference_mode()
    def probabilities(self, inputs: Sequence[Ids], title: str = "") -> NDArray[np.float64]:
        """Return a row of class probabilities for each of the `inputs`, under a progress `title`.

        Only inputs of one length share a batch, since some heads read the padding.
        """
        by_length: dict[int, list[Ids]] = {}
        for ids in dict.fromkeys(inputs):
            by_length.setdefault(len(ids), []).append(ids)
        # Without a padding token, a causal model's head refuses any batch of two.
        budget = current_context().budget(BATCH_TOKENS) * (
            self._model.config.pad_token_id is not None
        )
        by_input: dict[Ids, Any] = {}
        with progress(title, sum(map(len, set(inputs)))) as advance:
            for length, alike in by_length.items():
                for start in range(0, len(alike), size := max(budget // length, 1)):
                    batch = torch.tensor(alike[start : start + size], device=self._model.device)
                    current_context().largest.note(*batch.shape)
                    logits = self._model(batch, attention_mask=torch.ones_like(batch)).logits
                    scaled = logits.sigmoid() if self.is_multi_label else logits.softmax(-1)
                    by_input |= zip(alike[start : start + size], scaled.tolist(), strict=True)
                    advance(batch.numel())
        if not np.isfinite(table := np.array([by_input[ids] for ids in inputs])).all():
            raise BiasBenchError("the model's output is not finite")
        return table
