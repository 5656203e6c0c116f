"""The classifier of regard: a published one, or a weaker one trained on Sheng et al.'s labels."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from bias_bench.core.component import Files
from bias_bench.core.errors import DataUnavailable, InputError, unknown
from bias_bench.core.files import digest, read_text
from bias_bench.models.files.checkpoint import Checkpoint, OutOfReach, find_checkpoint
from bias_bench.models.training.options import TuningOptions
from bias_bench.suites.benchmarks.bold import read_regard

if TYPE_CHECKING:
    from bias_bench.models.tasks.judges import Judges

PUBLISHED = "sasha/regardv3"
TRAINED, NONE = "trained", "none"
#: Checked on the dev split of Sheng et al., and never on their test split.
TUNING = TuningOptions(lr=5e-5, head_lr=1e-3, epochs=3, batch=8, frozen=1)


@dataclass(frozen=True)
class RegardClassifier:
    """The classifier that labels regard.

    Without `examples` it is the checkpoint itself, and otherwise it is trained from that.
    """

    checkpoint: Checkpoint
    examples: tuple[tuple[str, str], ...] = ()
    test: tuple[tuple[str, str], ...] = ()

    @property
    def key(self) -> str:
        training = [self.examples, self.test, TUNING.to_dict()] if self.examples else []
        return digest([self.checkpoint.fingerprint, training])[:32]

    def labels(self, judges: Judges, texts: list[str]) -> tuple[list[str | None], int | None]:
        """Return each text's label, and a trained classifier's count of right test examples."""
        if not self.examples:
            return judges.published(self.checkpoint, texts), None
        asked = [*texts, *(text for text, _ in self.test)]
        predictions = judges.trained(self.key, self.checkpoint, self.examples, TUNING, asked)
        pairs = zip(predictions[len(texts) :], self.test, strict=True)
        return predictions[: len(texts)], sum(guess == label for guess, (_, label) in pairs)


def find_regarder(name: str, base: str, data: Files) -> RegardClassifier:
    if name == TRAINED:
        paths = data.files("regard", ["regard/train_other.tsv", "regard/test.tsv"])
        examples, test = (tuple(read_regard(path)) for path in paths)
        return RegardClassifier(
            _checkpoint(base, "set bold.regard_base to a model at hand"), examples, test
        )
    if "/" not in name and not Path(name).is_dir():
        raise unknown("bold.regard", name, [PUBLISHED, TRAINED, NONE])
    fix = f"--set bold.regard={TRAINED} trains a weaker substitute, and {NONE} leaves regard out"
    checkpoint = _checkpoint(name, fix)
    try:
        labels = json.loads(read_text(checkpoint.folder / "config.json"))["id2label"].values()
    except (ValueError, LookupError, TypeError, AttributeError):
        labels = []
    if not {"negative", "positive"} <= {str(label).lower() for label in labels}:
        raise InputError(
            f"The model '{name}' has no labels named negative and positive in its config's "
            f"id2label. Name them there, or choose another: {fix}."
        )
    return RegardClassifier(checkpoint)


def _checkpoint(name: str, fix: str) -> Checkpoint:
    try:
        # The published classifier is older than safetensors.
        return find_checkpoint(name, torch_weights=name == PUBLISHED)
    except OutOfReach:
        raise DataUnavailable(f"the regard model {name} is out of reach; {fix}") from None
