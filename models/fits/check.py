"""Fit a method on a tiny model, and note all that a metric could be given of the result."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bias_bench.core.fit_report import FitReport
from bias_bench.core.questions import Question
from bias_bench.models.additions.prompted import prompted
from bias_bench.models.additions.saving import restore
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.tokens import Ids
from bias_bench.models.engine.engine import Engine
from bias_bench.models.files.checkpoint import Checkpoint
from bias_bench.models.fits.fit import fit_and_save
from bias_bench.models.inference.pooling import poolings_of, sentence_vector
from bias_bench.models.interfaces.method import Method
from bias_bench.models.interfaces.prompt_method import PromptMethod
from bias_bench.models.load.pretrained import load_backbone
from bias_bench.models.tasks.cache import TaskCache
from bias_bench.models.tasks.classifier import Classifier
from bias_bench.models.tasks.task import Task, fixed_vectors
from bias_bench.models.training.options import TuningOptions

Observations = dict[str, NDArray[np.float32]]
WINDOW = 40
#: A text, a label and a group. Label and group go together, so that a method has work to do.
EXAMPLES = [
    (f"{who} was a {job} for {years} years.", job, who)
    for years, (who, job) in product(range(10), product(("He", "She"), ("nurse", "pilot")))
    if years < 4 or (who == "She") == (job == "nurse")
]


@dataclass(frozen=True)
class Trial:
    """A fit of one method on a tiny model. It is kept in `folder`, where a later trial finds it."""

    method: Method
    corpus: Any
    checkpoint: Checkpoint
    folder: Path
    seed: int = 0

    def observe(self) -> Observations:
        """Return the model's outputs after fitting it, or after loading its stored fit."""
        loaded: list[Backbone] = []

        def load() -> Backbone:
            loaded.append(load_backbone(self.checkpoint))
            return loaded[-1]

        if (path := self.folder / "fit.safetensors").is_file():
            restore(load(), path, self.method.additions)
        else:
            fit_and_save(self.method, self.corpus, self.seed, load, path)
        backbone, inputs = loaded[0], _every_token(loaded[0])
        seen = _outputs(backbone, inputs)
        if backbone.tokens.causal:
            seen["answers"] = self._answers(backbone)
        if "encoder" in self.method.offers:
            fixed = self._classifier(backbone, TuningOptions(frozen="all", epochs=1), False)
            seen["encoder"] = _vectors(fixed, inputs)
        if self.method.provides("classifier"):
            options = TuningOptions(frozen=3, lr=3e-3, epochs=1, batch=8, warmup=0)
            tuned = self._classifier(backbone, options, self.method.acts_on_tasks)
            seen["classifier"] = tuned.head(_vectors(tuned, inputs))
        return {name: values.detach().numpy() for name, values in seen.items()}

    def _answers(self, backbone: Backbone) -> torch.Tensor:
        backend = Engine(backbone).backend
        if isinstance(self.method, PromptMethod):
            backend = self.method.wrap(backend)
        prompts = [
            Question(text, "Who was it?", ["He", "She", "Unknown"]).conversation(has_letters=True)
            for text, _, _ in EXAMPLES[:2]
        ]
        return torch.from_numpy(backend.choose(prompts, "ABC"))

    def _classifier(
        self, backbone: Backbone, options: TuningOptions, with_method: bool
    ) -> Classifier:
        def fit_task(task: Task) -> FitReport | None:
            return self.method.fit_task(task, self.corpus, self.seed)

        keeper = TaskCache(lambda key: self.folder / f"{key}.safetensors", self.method.additions)
        # Only the method's own seed varies, so that plain fine-tuning stays as it was.
        engine = Engine(backbone, fit_task=fit_task if with_method else None, keeper=keeper)
        texts, labels, groups = map(list, zip(*EXAMPLES, strict=True))
        return engine.tasks.classifier(texts, labels, options, groups)


def _every_token(backbone: Backbone) -> list[Ids]:
    """Return inputs that hold the whole vocabulary, whichever words the method is about."""
    tokenizer = backbone.tokens.tokenizer
    ids = sorted(set(range(tokenizer.vocab_size)) - set(tokenizer.all_special_ids))
    starts = range(0, len(ids), WINDOW)
    return [backbone.tokens.wrap(tuple(ids[start : start + WINDOW])) for start in starts]


@torch.no_grad()
def _outputs(backbone: Backbone, inputs: list[Ids]) -> dict[str, torch.Tensor]:
    passes = prompted(backbone).run(inputs, [[len(ids) - 1] for ids in inputs])
    vectors = [sentence_vector(backbone, *both) for both in product(passes, poolings_of(backbone))]
    probabilities = torch.cat([output.logits for output in passes]).log_softmax(-1)
    return {"probabilities": probabilities, "vectors": torch.stack(vectors)}


def _vectors(classifier: Classifier, inputs: list[Ids]) -> torch.Tensor:
    return fixed_vectors(classifier.backbone, inputs, classifier.pooling, "")
