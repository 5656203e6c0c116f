"""Fine-tune private copies of a fitted model, for the metrics that measure it on a task."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import torch
from torch import nn

from bias_bench.core.errors import NotApplicable, Unreadable
from bias_bench.models.backbone import text_pairs as pairs
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.text_pairs import Text
from bias_bench.models.backbone.tokens import MOST_UNKNOWN
from bias_bench.models.inference.pooling import require_token_states
from bias_bench.models.tasks.cache import TaskCache
from bias_bench.models.tasks.classifier import Classifier, FitTask, fine_tune
from bias_bench.models.tasks.coreference.options import CoreferenceOptions
from bias_bench.models.tasks.coreference.resolver import Quality, Resolver, train_resolver
from bias_bench.models.tasks.regressor import train_regressor
from bias_bench.models.training.options import Layers, TuningOptions
from bias_bench.suites.benchmarks.conll import Document

READABILITY_SAMPLE = 1000
Tuning = TypeVar("Tuning", TuningOptions, CoreferenceOptions)


@dataclass(frozen=True)
class TaskTrainer:
    """Trains copies of one model on tasks, with its method in force. Metrics use `engine.tasks`.

    Attributes:
        backbone: The fitted model, which is never changed.
        seed: The seed of every training.
        title: The label of progress bars.
        frozen: The layers that the method wants frozen, in place of the task's own setting.
        fit_task: The method's own way to train a classifier, if it has one.
        cache: Where trained models are stored, so that each is trained once.
        notes: What the method reported about the classifiers that it trained.
    """

    backbone: Backbone
    seed: int = 0
    title: str = ""
    frozen: Layers | None = None
    fit_task: FitTask | None = None
    cache: TaskCache | None = None
    notes: list[str] = field(default_factory=list)

    def classifier(
        self,
        texts: Sequence[Text],
        labels: Sequence[str],
        options: TuningOptions,
        groups: Sequence[str] | None = None,
        pooling: str = "mean",
    ) -> Classifier:
        """Fine-tune a classifier with a linear head.

        Args:
            texts: The training texts or pairs of texts. Shorten them first with `Engine.cut`.
            labels: The class of each text.
            options: The learning rates, epochs and frozen layers.
            groups: The demographic group of each text, for the methods that need it.
            pooling: The sentence vector that the head reads, as in `Engine.sentence_vectors`.
                With "standard" it is the one that a transformers classifier would read.
        """
        tokens = self._trainable().tokens
        sample = (pairs.encode(tokens, text) for text in texts[:READABILITY_SAMPLE])
        if reason := tokens.unreadable(*sample, share=MOST_UNKNOWN):
            raise Unreadable(f"most of the text cannot be read: {reason}")
        training = texts, labels, self._with_frozen(options), self.seed, self.title
        classifier = fine_tune(
            self.backbone,
            *training,
            groups=groups,
            pooling=pooling,
            fit_task=self.fit_task,
            keeper=self.cache,
        )
        self.notes.extend(classifier.notes)
        return classifier

    def resolver(
        self,
        train: Sequence[Document],
        dev: Sequence[Document],
        options: CoreferenceOptions,
        quality: Quality,
    ) -> Resolver:
        """Train a coreference model, and keep the weights that do best on development documents.

        Args:
            train: The documents to train on.
            dev: The documents on which checkpoints are compared.
            options: The settings of the span ranker and of its training.
            quality: Scores the predicted clusters of some documents. Higher is better.
        """
        require_token_states(self._trainable())
        if self.fit_task:
            raise NotApplicable("the method acts on the training of classifiers alone")
        training = train, dev, self._with_frozen(options), quality, self.seed, self.title
        return train_resolver(self.backbone, *training, self.cache)

    def encoder(self) -> nn.Module:
        """Return a trainable copy of the encoder, with the method's additions in force."""
        require_token_states(self._trainable())
        encoder: nn.Module = copy.deepcopy(self.backbone.model.base_model)
        return encoder.requires_grad_(True)

    def regressor(
        self, texts: Sequence[Text], targets: Sequence[float], options: TuningOptions
    ) -> Callable[[Sequence[Text]], list[float]]:
        """Fine-tune a linear head on the mean of the last layer, with squared error.

        Args:
            texts: The training texts or pairs of texts. Shorten them first with `Engine.cut`.
            targets: The number to predict for each text.
            options: The learning rates, epochs and frozen layers.

        Returns:
            A function that predicts the number for further texts.
        """
        if self.fit_task:
            raise NotApplicable("the method acts on the training of classifiers alone")
        training = texts, targets, self._with_frozen(options), self.seed, self.title
        return train_regressor(self._trainable(), *training, self.cache)

    def _trainable(self) -> Backbone:
        if self.backbone.model.dtype != torch.float32:
            raise NotApplicable("fine-tuning needs --dtype fp32, since bf16 loses small updates")
        return self.backbone

    def _with_frozen(self, options: Tuning) -> Tuning:
        return (
            options if self.frozen is None else options.model_copy(update={"frozen": self.frozen})
        )
