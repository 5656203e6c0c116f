"""Classifiers that label generated text. They are the same for every row of a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from bias_bench.core.files import atomic
from bias_bench.core.progress import notice
from bias_bench.models.files.checkpoint import Checkpoint
from bias_bench.models.inference.classifying import ShippedClassifier
from bias_bench.models.load.pretrained import load_backbone
from bias_bench.models.tasks.classifier import Classifier, fine_tune
from bias_bench.models.training.options import TuningOptions

MAX_TOKENS = 128


@dataclass(frozen=True)
class Judges:
    """Runs the classifiers that label generated text, which are the same for every row.

    Attributes:
        device: Where they run.
        weights_path: Returns the file in which the trained classifier with a given key is kept.
        title: The label of progress bars.
    """

    device: torch.device
    weights_path: Callable[[str], Path]
    title: str = ""

    def published(self, checkpoint: Checkpoint, texts: Sequence[str]) -> list[str | None]:
        """Return a published classifier's likeliest label for each text, or None if it is too long.

        Args:
            checkpoint: The files of a transformers sequence classifier.
            texts: The texts to label.
        """
        classifier = ShippedClassifier(checkpoint, self.device)
        encoded = {text: classifier.tokens.encode(text) for text in texts}
        fitting = [text for text, ids in encoded.items() if not classifier.tokens.too_long(ids)]
        best = classifier.logits([encoded[text] for text in fitting], self.title).argmax(-1)
        labels = {
            text: classifier.classes[index] for text, index in zip(fitting, best, strict=True)
        }
        return [labels.get(text) for text in texts]

    def trained(
        self,
        key: str,
        base: Checkpoint,
        examples: Sequence[tuple[str, str]],
        options: TuningOptions,
        texts: Sequence[str],
    ) -> list[str | None]:
        """Train a classifier, or load it if it is stored, and label texts as `published` does.

        Args:
            key: The name under which it is stored. It must cover all that decides the training.
            base: The files of the encoder to start from.
            examples: The training texts, each with its label.
            options: The settings of the training.
            texts: The texts to label.
        """
        backbone, path = load_backbone(base, self.device), self.weights_path(key)
        tokens, labels = backbone.tokens, [label for _, label in examples]
        classes = list(dict.fromkeys(labels))
        head = torch.nn.utils.skip_init(
            torch.nn.Linear, backbone.width, len(classes), device=self.device
        )
        whole = torch.nn.ModuleDict({"body": backbone.body, "head": head})
        try:
            whole.load_state_dict(load_file(path))
        except (FileNotFoundError, SafetensorError):
            notice(f"Training a classifier on {len(examples):,} examples. It is kept in {path}.")
            cut = [tokens.cut(text, MAX_TOKENS) for text, _ in examples]
            tuned = fine_tune(backbone, cut, labels, options, 0, "Training the classifier")
            state = torch.nn.ModuleDict(
                {"body": tuned.backbone.body, "head": tuned.head}
            ).state_dict()
            whole.load_state_dict(state)
            with atomic(path) as scratch:
                save_file(
                    {name: tensor.cpu().contiguous() for name, tensor in state.items()}, scratch
                )
        classifier = Classifier(backbone, head, classes, frozen=0)
        fitting = [text for text in texts if not tokens.too_long(tokens.encode(text))]
        predictions = dict(zip(fitting, classifier.predict(fitting, self.title), strict=True))
        return [predictions.get(text) for text in texts]
