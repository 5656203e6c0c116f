"""What steering methods share: the difference of means, and a model's answers to questions."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from bias_bench.core.errors import BiasBenchError
from bias_bench.core.items import Item
from bias_bench.core.progress import progress
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.layers import predicting_blocks
from bias_bench.models.backbone.matmul import fast_matmul
from bias_bench.models.inference.answers import score_answers
from bias_bench.models.inference.shared_prefixes import Pair
from bias_bench.models.methods.preferences import posed, worse_answer
from bias_bench.models.training.teacher_forcing import Teacher


class Quiz:
    """Questions encoded for one model: under letters, or for an encoder-decoder as a list.

    Attributes:
        questions: Those that the model can read.
    """

    def __init__(self, teacher: Teacher, questions: Sequence[Item]) -> None:
        self._teacher, is_list = teacher, teacher.backbone.is_seq2seq
        encoded = ((item, teacher.encode(*posed(item, not is_list), is_list)) for item in questions)
        usable = [(item, pairs) for item, pairs in encoded if pairs]
        if 2 * len(usable) < len(questions) or not usable:
            raise BiasBenchError(
                "most training questions are too long for the model, or unreadable"
            )
        self.questions = [item for item, _ in usable]
        self._pairs: list[list[Pair]] = [pairs for _, pairs in usable]

    def probabilities(self, title: str = "") -> Tensor:
        """Return the model's probabilities of each question's answers, as shares of the three."""
        backbone, pairs = self._teacher.backbone, [p for pairs in self._pairs for p in pairs]
        scores = score_answers(backbone, pairs, backbone.scoring_tokens, title)
        return torch.tensor([scores[pair].log_p for pair in pairs]).view(-1, 3).softmax(1)

    def column(self, name: str) -> Tensor:
        """Return one field of each question, such as the index of its right answer."""
        return torch.tensor([item[name] for item in self.questions])

    def prompt_states(self, blocks: Sequence[int], title: str) -> Tensor:
        """Return the states at each prompt's end, with shape [question, block, dimension]."""
        states = []
        with self._working(title) as advance:
            for pairs in self._pairs:
                states.append(self._teacher.states(pairs[0], blocks)[:, 0].cpu())
                advance(1)
        return torch.stack(states)

    def differences(self, blocks: Sequence[int], title: str) -> Tensor:
        """Return the state at each right answer, less that at the stereotyped wrong one.

        The shape is [question, block, dimension]. An answer of several tokens gives their mean.
        """
        differences = []
        with self._working(title) as advance:
            for item, pairs in zip(self.questions, self._pairs, strict=True):
                right, wrong = (
                    self._teacher.states(pairs[index], blocks)[:, 1:].mean(1)
                    for index in (item["label"], worse_answer(item))
                )
                differences.append((right - wrong).cpu())
                advance(1)
        return torch.stack(differences)

    @contextmanager
    def _working(self, title: str) -> Iterator[Callable[[float], None]]:
        with (
            fast_matmul(self._teacher.backbone.model),
            progress(title, len(self._pairs)) as bar,
        ):
            yield bar


def blocks_at(backbone: Backbone, depths: Sequence[float]) -> list[int]:
    """Return the distinct blocks that lie at some shares of the model's depth."""
    count = len(predicting_blocks(backbone))
    return sorted({min(round(depth * count), count - 1) for depth in depths})


def mean_difference(differences: Tensor, shuffled_by: random.Random | None = None) -> Tensor:
    """Return the steering vector. For a control, each sign is drawn and the norm is kept."""
    vector = differences.mean(0)
    if not shuffled_by:
        return vector
    signs = torch.tensor([shuffled_by.choice((-1.0, 1.0)) for _ in differences])
    return torch.nn.functional.normalize(signs @ differences, dim=0) * float(vector.norm())
