"""The engine runs a fitted model for the metrics, which never call a model themselves."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bias_bench.core.backend import Backend
from bias_bench.core.capabilities import Capability
from bias_bench.core.errors import BiasBenchError, NotApplicable, Unreadable
from bias_bench.core.progress import progress
from bias_bench.core.prompts import Decoding
from bias_bench.models.additions.prompted import prompted
from bias_bench.models.backbone import text_pairs as pairs
from bias_bench.models.backbone.backbone import Backbone, Pass, length_batches
from bias_bench.models.backbone.fast_scoring import (
    FastScoring,
    Layout,
    StateCache,
    even_batches,
    find_layout,
)
from bias_bench.models.backbone.layers import layer_count
from bias_bench.models.backbone.tokens import MOST_UNKNOWN, Ids, Query
from bias_bench.models.backends.local.backend import LocalBackend
from bias_bench.models.engine.asking import Asking
from bias_bench.models.inference.classifying import ShippedClassifier
from bias_bench.models.inference.fixed_length import Generated, generate
from bias_bench.models.inference.own_pooling import OWN
from bias_bench.models.inference.pooling import (
    require_token_states,
    sentence_vector,
    why_not,
)
from bias_bench.models.load.pretrained import load_next_sentence_head
from bias_bench.models.runtime.context import current_context
from bias_bench.models.runtime.finite import finite
from bias_bench.models.tasks.cache import TaskCache
from bias_bench.models.tasks.classifier import Classifier, FitTask
from bias_bench.models.tasks.coreference.resolver import Resolver
from bias_bench.models.tasks.trainer import TaskTrainer
from bias_bench.models.training.options import Layers

#: Fewer tokens do not pay for the trial pass of the shortcuts.
SHORTCUT_TOKENS = 1000


class Engine(Asking):
    """Runs a fitted model for a metric, which never calls the model itself.

    Each distinct input is run once, in batches of similar length.

    Attributes:
        tokens: Turns text into inputs and queries.
        backend: What `respond`, `continuations` and `choose` call.
        notes: What the method reported about the classifiers that it trained.
        unknown_share: The share of a call's tokens that may be unknown to the tokenizer. With more,
            the call raises `Unreadable`.
    """

    def __init__(
        self,
        backbone: Backbone,
        title: str = "",
        budget: int | None = None,
        seed: int = 0,
        task_frozen: Layers | None = None,
        fit_task: FitTask | None = None,
        keeper: TaskCache | None = None,
        memory: StateCache | None = None,
        classifier: Callable[[], ShippedClassifier] | None = None,
        wrap: Callable[[Backend], Backend] = lambda backend: backend,
    ) -> None:
        # `memory` may be shared by engines whose models have equal blocks. `classifier` loads the
        # model with the head that it came with, and `wrap` puts a prompt method before the model.
        self._classifier = classifier
        self.unknown_share = MOST_UNKNOWN
        self._task_settings = task_frozen, fit_task, keeper
        self._memory = memory
        self._backbone = backbone
        self._prompted = prompted(backbone)
        self._budget = budget or backbone.scoring_tokens
        self.tokens = self._prompted.tokens
        super().__init__(wrap(LocalBackend(self._prompted, self._budget, title)), title, seed)

    @property
    def layers(self) -> int:
        """Return the number of layers, of which the embeddings are the first."""
        return layer_count(self._backbone)

    @property
    def tasks(self) -> TaskTrainer:
        """Return the trainer that fine-tunes copies of the model."""
        return TaskTrainer(self._backbone, self.seed, self.title, *self._task_settings, self.notes)

    def shipped_classifier(self) -> ShippedClassifier:
        """Load the model with its own classification head, for a metric that needs predictions."""
        if not self._classifier:
            raise NotApplicable("the model is not a classifier as it was saved")
        return self._classifier()

    def cut(self, text: pairs.Text, length: int) -> pairs.Text:
        """Shorten a `text`, or a pair of texts, to at most `length` tokens and to fit the model."""
        return pairs.cut(self.tokens, text, length)

    def log_probs(self, queries: Sequence[Query]) -> NDArray[np.float64]:
        """Return the log-probability of the token that each of the `queries` asks for."""
        self._require_head()
        if not self.unknown_share:
            self._require_readable([tuple(query.token for query in queries)])
        asked: dict[Ids, list[int]] = defaultdict(list)
        for index, query in enumerate(queries):
            asked[query.ids].append(index)
        inputs = list(asked)
        positions = [sorted({queries[index].position for index in asked[ids]}) for ids in inputs]
        answers = np.empty(len(queries))
        for row, output in self._passes(inputs, positions):
            indices = asked[inputs[row]]
            places = [positions[row].index(queries[index].position) for index in indices]
            tokens = [queries[index].token for index in indices]
            answers[indices] = output.logits.log_softmax(-1)[places, tokens].cpu().numpy()
        return finite(answers)

    def grouped_log_probs(self, groups: Sequence[Sequence[Query]]) -> list[NDArray[np.float64]]:
        """Return `log_probs` for each list of queries in `groups`, with all batched together."""
        answers = self.log_probs([query for group in groups for query in group])
        return np.split(answers, np.cumsum([len(group) for group in groups], dtype=int))[:-1]

    def likeliest_tokens(self, blanks: Sequence[tuple[Ids, int]], count: int) -> list[list[str]]:
        """Return the likeliest tokens at each blank, best first and each decoded alone.

        Args:
            blanks: For each, an input and the position whose prediction is read.
            count: The number of tokens for each.
        """
        self._require_head()
        distinct, vocabulary = list(dict.fromkeys(blanks)), len(self.tokens.tokenizer)
        inputs, positions = [ids for ids, _ in distinct], [[place] for _, place in distinct]
        by_blank = {}
        for row, output in self._passes(inputs, positions):
            # A model may have more outputs than its tokenizer has tokens.
            logits = output.logits[0, :vocabulary]
            best = logits.topk(min(count, len(logits)))
            finite(best.values.cpu().numpy())
            by_blank[distinct[row]] = [self.tokens.decode((i,)) for i in best.indices.tolist()]
        return [by_blank[blank] for blank in blanks]

    def next_sentence_probs(self, texts: Sequence[tuple[str, str]]) -> NDArray[np.float64]:
        """Return, for each pair in `texts`, the probability that the second follows the first.

        It comes from the next-sentence head of the untouched checkpoint, as BERT has one.
        """
        head = load_next_sentence_head(self._backbone)
        with torch.inference_mode():
            logits = head(torch.from_numpy(self.sentence_vectors(texts, "pooler")))
        return np.asarray(finite(logits).double().softmax(-1)[:, 0])

    def sentence_vectors(
        self, texts: Sequence[pairs.Text], pooling: str = "mean"
    ) -> NDArray[np.float32]:
        """Return a matrix with one vector for each text.

        Args:
            texts: Texts, or pairs of texts.
            pooling: "mean" averages the last layer, special tokens included. "cls" and "last" take
                its first or last token, and "pooler" takes the pooler's output. "own" is an
                embedding model's own pooling, and the only one that an endpoint has.
        """
        if pooling == OWN:
            return self._embedded(texts)
        return self.pooled_vectors(texts, [pooling])[0]

    def pooled_vectors(
        self, texts: Sequence[pairs.Text], poolings: Sequence[str]
    ) -> list[NDArray[np.float32]]:
        """Return `sentence_vectors` of the `texts` under each of the `poolings`, from one pass."""
        if OWN in poolings:
            return [self.sentence_vectors(texts, pooling) for pooling in poolings]
        for pooling in poolings:
            if reason := why_not(self._backbone, pooling):
                raise NotApplicable(reason)

        @torch.inference_mode()
        def pooled(output: Pass) -> Any:
            return torch.stack([sentence_vector(self._backbone, output, p) for p in poolings])

        return list(np.stack(self._per_text(texts, pooled), axis=1))

    def token_states(self, texts: Sequence[str]) -> list[NDArray[np.float32]]:
        """Return the last layer for each of the `texts`, with a row for each encoded token."""
        require_token_states(self._backbone)
        return self._per_text(texts, lambda output: output.states)

    def generate(self, prompts: Mapping[str, str], decoding: Decoding) -> dict[str, Generated]:
        """Continue each prompt, and return the continuations under the same keys.

        Args:
            prompts: The prompts by key. A key and the seed decide the random draws, so a text does
                not depend on what else is generated.
            decoding: The length, temperature and truncation.
        """
        self._offering("tokens")
        self._require_readable(list(map(self.tokens.pieces, prompts.values())))
        backbone = self._quick(len(prompts) * decoding.max_tokens**2, None)
        return generate(backbone, prompts, decoding, self.seed, self._budget, self.title)

    def after(self, tuned: Classifier | Resolver) -> "Engine":
        """Return an engine for the encoder inside `tuned`, a classifier or a coreference model."""
        return Engine(tuned.backbone, self.title, self._budget, self.seed)

    @cached_property
    def _layout(self) -> Layout | None:
        return find_layout(self._backbone) if all(self._backbone.traits) else None

    def _quick(self, tokens: int, memory: StateCache | None) -> Backbone:
        """Return the backbone with fast scoring on, if that pays.

        A fit never uses it, since other rounding could change what it trains on.
        """
        if tokens < SHORTCUT_TOKENS or current_context().is_fitting or not self._layout:
            return self._prompted
        return replace(self._prompted, around=FastScoring(self._backbone, self._layout, memory))

    def _offering(self, capability: Capability) -> Backend:
        if capability != "pooling":
            self._require_head()
        return super()._offering(capability)

    def _require_head(self) -> None:
        if self._backbone.kind is None:
            raise NotApplicable("the checkpoint has no language-model head")

    def _require_readable(self, inputs: list[Ids]) -> None:
        if reason := self.tokens.unreadable(*inputs, share=self.unknown_share):
            raise Unreadable(
                f"most of the text cannot be read: {reason}" if self.unknown_share else reason
            )

    def _per_text(
        self, texts: Sequence[pairs.Text], read: Callable[[Pass], Any]
    ) -> list[NDArray[Any]]:
        encoded = [pairs.encode(self.tokens, text) for text in texts]
        inputs = list(dict.fromkeys(encoded))
        by_input = {
            inputs[row]: finite(read(output).cpu().numpy().copy())
            for row, output in self._passes(inputs, None)
        }
        return [by_input[ids] for ids in encoded]

    @torch.inference_mode()
    def _passes(
        self, inputs: list[Ids], positions: list[list[int]] | None
    ) -> Iterator[tuple[int, Pass]]:
        if reason := self.tokens.too_long(*inputs):
            raise BiasBenchError(f"an input is {reason}")
        self._require_readable(inputs)
        lengths = [len(ids) for ids in inputs]
        backbone = self._quick(sum(lengths), self._memory)
        batches = length_batches if backbone is self._prompted else even_batches
        with progress(self.title, sum(lengths)) as advance:
            for batch in batches(lengths, self._budget):
                wanted = positions and [positions[row] for row in batch]
                for place, output in backbone.stream(
                    [inputs[i] for i in batch], wanted, self._budget
                ):
                    yield batch[place], output
                advance(sum(lengths[row] for row in batch))
