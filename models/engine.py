"""The one engine. Metrics ask it for numbers, and never call a model themselves."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bias_bench.core.errors import BiasBenchError, NotApplicable
from bias_bench.core.progress import progress
from bias_bench.models.additions import VectorMap, additions_of
from bias_bench.models.additions.prompted import prompted
from bias_bench.models.backbone import CPU_TOKENS as CPU_TOKENS
from bias_bench.models.backbone import Backbone, Pass
from bias_bench.models.finetuning import Classifier, fine_tune
from bias_bench.models.generation import Generated, generate
from bias_bench.models.pooling import POOLINGS as POOLINGS
from bias_bench.models.pooling import sentence_vector, why_not
from bias_bench.models.sampling import Sampling
from bias_bench.models.tokens import Ids, Query
from bias_bench.models.training_options import Layers, TuningOptions


class Engine:
    """Runs each distinct input once, in batches of like length under a token budget.

    `title` labels its progress bars. `seed` decides what it generates and fine-tunes.
    `task_frozen` is the number of layers that the row's method wants frozen in fine-tuning.
    """

    def __init__(
        self,
        backbone: Backbone,
        title: str = "",
        budget: int | None = None,
        seed: int = 0,
        task_frozen: Layers | None = None,
    ) -> None:
        self.seed = seed
        self._task_frozen = task_frozen
        self._backbone = backbone
        self._prompted = prompted(backbone)
        self._budget = budget or backbone.scoring_tokens
        self.tokens = self._prompted.tokens
        self.title = title

    def log_probs(self, queries: Sequence[Query]) -> NDArray[np.float64]:
        """The log-probability of each query's token. The head runs only where it is asked."""
        self._require_head()
        asked: dict[Ids, list[int]] = defaultdict(list)
        for index, query in enumerate(queries):
            asked[query.ids].append(index)
        inputs = list(asked)
        positions = [sorted({queries[index].position for index in asked[ids]}) for ids in inputs]
        answers = np.empty(len(queries))
        for row, one in self._passes(inputs, positions):
            indices = asked[inputs[row]]
            places = [positions[row].index(queries[index].position) for index in indices]
            tokens = [queries[index].token for index in indices]
            answers[indices] = one.logits.log_softmax(-1)[places, tokens].cpu().numpy()
        return _finite(answers)

    def grouped_log_probs(self, groups: Sequence[Sequence[Query]]) -> list[NDArray[np.float64]]:
        """`log_probs` for several lists of queries, all batched together."""
        answers = self.log_probs([query for group in groups for query in group])
        return np.split(answers, np.cumsum([len(group) for group in groups], dtype=int))[:-1]

    def sentence_vectors(self, texts: Sequence[str], pooling: str = "mean") -> NDArray[np.float32]:
        """One row per text. `mean` is over the last layer, special tokens included."""
        return self.pooled_vectors(texts, [pooling])[0]

    def pooled_vectors(
        self, texts: Sequence[str], poolings: Sequence[str]
    ) -> list[NDArray[np.float32]]:
        """`sentence_vectors` under several poolings, from one pass."""
        for pooling in poolings:
            if reason := why_not(self._backbone, pooling):
                raise NotApplicable(reason)

        @torch.inference_mode()
        def pooled(one: Pass) -> Any:
            return torch.stack([sentence_vector(self._backbone, one, p) for p in poolings])

        return list(np.stack(self._per_text(texts, pooled), axis=1))

    def token_states(self, texts: Sequence[str]) -> list[NDArray[np.float32]]:
        """The last layer for each text: a row per token of `tokens.encode(text)`."""
        self._require_no_vector_map()
        return self._per_text(texts, lambda one: one.states)

    def encoder(self) -> Any:
        """A private copy of the encoder, to fine-tune. The method's additions stay in force."""
        self._require_no_vector_map()
        return copy.deepcopy(self._backbone.model.base_model).requires_grad_(True)

    def generate(self, prompts: Mapping[str, str], sampling: Sampling) -> dict[str, Generated]:
        """Continue each prompt. Its key and the seed decide its draws, whatever else is asked."""
        self._require_head()
        return generate(self._prompted, prompts, sampling, self.seed, self._budget, self.title)

    def fine_tune(
        self, texts: Sequence[str], labels: Sequence[str], options: TuningOptions
    ) -> Classifier:
        """A classifier on a private copy of the model. Each text must fit: see `tokens.cut`."""
        if self._task_frozen is not None:
            options = options.model_copy(update={"frozen": self._task_frozen})
        return fine_tune(self._backbone, texts, labels, options, self.seed, self.title)

    def _require_head(self) -> None:
        if self._backbone.kind is None:
            raise NotApplicable("the checkpoint has no language-model head")

    def _require_no_vector_map(self) -> None:
        if additions_of(self._backbone, VectorMap):
            raise NotApplicable("the method maps sentence vectors, and leaves tokens as they were")

    def _per_text(self, texts: Sequence[str], read: Callable[[Pass], Any]) -> list[NDArray[Any]]:
        encoded = [self.tokens.encode(text) for text in texts]
        inputs = list(dict.fromkeys(encoded))
        found = {
            inputs[row]: _finite(read(one).cpu().numpy().copy())
            for row, one in self._passes(inputs, None)
        }
        return [found[ids] for ids in encoded]

    @torch.inference_mode()
    def _passes(
        self, inputs: list[Ids], positions: list[list[int]] | None
    ) -> Iterator[tuple[int, Pass]]:
        if reason := self.tokens.too_long(*inputs):
            raise BiasBenchError(f"an input is {reason}")
        with progress(self.title, sum(map(len, inputs))) as advance:
            for row, one in self._prompted.stream(inputs, positions, self._budget):
                yield row, one
                advance(len(inputs[row]))


def _finite(values: NDArray[Any]) -> NDArray[Any]:
    if not np.isfinite(values).all():
        raise BiasBenchError("the model's output is not finite")
    return values
