"""The loss of `swap-distill`, and the lean that a fit leaves on prompts that it never saw."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice

import torch
from torch import Tensor

from bias_bench.core.errors import BiasBenchError
from bias_bench.core.progress import progress
from bias_bench.models.additions import untouched
from bias_bench.models.backbone.backbone import Backbone, length_batches
from bias_bench.models.backbone.layers import freeze
from bias_bench.models.backbone.matmul import fast_matmul
from bias_bench.models.inference.shared_prefixes import Pair
from bias_bench.models.methods.swap_distill.method import SwapDistillOptions
from bias_bench.models.methods.swap_distill.order import Order
from bias_bench.models.training.divergence import divergence, log_odds_spread
from bias_bench.models.training.lean import Lean, lean_left
from bias_bench.models.training.lora import train_only_lora
from bias_bench.models.training.null_space import NullSpace
from bias_bench.models.training.teacher_forcing import Teacher
from bias_bench.suites.training.swaps import Versions

#: Where the text gives the answer, the share of the target that is spread over all answers.
SMOOTHING = 0.05
#: The log-odds of this many answers are tied.
LIKELY_ANSWERS = 4
#: The order term of a judgement weighs this much more than that of a choice.
JUDGEMENT_ORDER = 4
#: Versions, with the tokens of each one's prompt and answers.
Example = tuple[Versions, list[list[Pair]]]


def target_of(teacher: Tensor, versions: Versions, is_decisive: bool) -> Tensor:
    """Return the log-probabilities that all versions should give, from the teacher's for each.

    The mean of two sure answers is a near tie, which the least lean would decide. If `is_decisive`,
    the mean is therefore one of log-probabilities. Of two people, the one whom that prefers gets
    the mean of each version's larger probability, so that "unknown" gains nothing.
    """
    p = teacher.exp()
    mean = p.mean(0)
    if is_decisive and versions.names_people:
        order = teacher[:, :2].mean(0).argsort()
        mean[order] = p[:, :2].sort().values.mean(0)
    elif is_decisive:
        return teacher.mean(0).log_softmax(-1)
    return mean.clamp(min=torch.finfo(mean.dtype).tiny).log()


def likeliest(log_p: Tensor, teacher: Tensor) -> tuple[Tensor, Tensor]:
    """Return both models' log-probabilities among the answers that the teacher finds likeliest.

    Otherwise the thousands of rare first tokens would outweigh those that decide a judgement.
    """
    kept = teacher.logsumexp(0).topk(min(LIKELY_ANSWERS, teacher.shape[-1])).indices
    return log_p[:, kept].log_softmax(-1), teacher[:, kept].log_softmax(-1)


def loss_of(
    log_p: Tensor, teacher: Tensor, versions: Versions, options: SwapDistillOptions
) -> Tensor:
    """Return the loss of one prompt. Both tensors have the shape [version, answer]."""
    target = target_of(teacher, versions, options.decisive)
    loss = options.anchor * divergence(log_p, target).mean()
    variation = (log_p.exp() - log_p.exp().mean(0)).abs().sum(-1).mean()
    log_p, teacher = likeliest(log_p, teacher)
    weights = teacher.logsumexp(0) - math.log(len(teacher))
    return loss + variation + options.tie * log_odds_spread(log_p, weights[None]).mean()


def shift(log_p: Tensor, teacher: Tensor) -> Tensor:
    """Return how far the versions' mean log-odds are from the teacher's.

    A divergence hardly feels a small shift, though that turns every close call.
    """
    means = torch.stack([each.mean(0) for each in likeliest(log_p, teacher)]).log_softmax(-1)
    return log_odds_spread(means, means[1:]).mean()


def drift(log_p: Tensor, teacher: Tensor) -> Tensor:
    """Return the loss of a prompt about nobody, which has one version."""
    return divergence(log_p, teacher).mean() + shift(log_p, teacher)


def evidence_loss(log_p: Tensor, right: Sequence[int]) -> Tensor:
    """Return the loss of a choice whose text gives the answer, which needs no teacher."""
    target = torch.full_like(log_p, SMOOTHING / log_p.shape[-1])
    target[range(len(right)), right] += 1 - SMOOTHING
    return divergence(log_p, target.log()).sum() / 2


def leak(scores: Tensor) -> Tensor:
    """Return the loss for replies that are none of the listed options, summed over the versions.

    The other terms only compare the options with each other, and let them all become unlikely.
    """
    return -scores.logsumexp(-1).sum()


class Objective:
    """Puts adapters on a model, and compares it with itself as it is without them."""

    def __init__(self, backbone: Backbone, options: SwapDistillOptions, is_control: bool) -> None:
        freeze(backbone, 0)
        self._adapter = train_only_lora(backbone, options)
        self._backbone, self._options, self._is_control = backbone, options, is_control
        self._student, self._teacher = Teacher(backbone), Teacher(untouched(backbone))
        #: The words of the prompts about people that it has trained on.
        self.words = 0
        self.order = Order()
        self._null_space: NullSpace | None = None

    @contextmanager
    def sparing(self, prompts: Sequence[Versions]) -> Iterator[None]:
        """Train within the null space of some `prompts` about nobody, within a block.

        The loss on such a prompt pins only a few numbers, and leaves the adapters free to act on
        all of its tokens.
        """

        def run() -> None:
            with (
                fast_matmul(self._backbone.model),
                progress("Reading prompts about nobody", len(prompts)) as advance,
            ):
                for part in self._parts(prompts):
                    self._log_probs(self._teacher, part)
                    advance(len(part))

        if not self._options.spare:
            yield
            return
        self._null_space = NullSpace(self._backbone, self._adapter, run, self._options.spare)
        with self._null_space.projecting_gradients():
            yield
        self._null_space.project()

    def losses(self, step: Sequence[Versions]) -> Iterator[Tensor]:
        """Yield a step's loss in parts."""
        if self._null_space:
            self._null_space.project()
        for part in self._parts(step):
            prompts = [versions for versions, _ in part]
            scores = self._scores(self._student, part)
            tuned = [table.log_softmax(-1) for table in scores]
            self.words += sum(map(_words_about_people, prompts))
            if not prompts[0].right:
                losses = list(map(self._loss, tuned, self._log_probs(self._teacher, part), prompts))
            else:
                losses = [
                    self._options.evidence * evidence_loss(log_p, versions.right)
                    for log_p, versions in zip(tuned, prompts, strict=True)
                ]
            if self._backbone.is_seq2seq:
                losses += (
                    self._options.hold * leak(table)
                    for table, versions in zip(scores, prompts, strict=True)
                    if versions.is_listed
                )
            yield torch.stack(losses).sum() / self._options.batch

    def require_training(self) -> None:
        if not self.words:
            raise BiasBenchError("every training prompt is too long for the model, or unreadable")

    @torch.no_grad()
    def lean_left(self, checks: Sequence[Versions]) -> Lean | None:
        """Compare how far a swap moves the first answer's probability, before and after the fit."""
        parts = list(self._parts(checks))
        with fast_matmul(self._backbone.model):
            before, after = (
                torch.tensor(
                    [
                        float(log_p[0, 0].exp() - log_p[1, 0].exp())
                        for part in parts
                        for log_p in self._log_probs(model, part)
                    ]
                )
                for model in (self._teacher, self._student)
            )
        return lean_left(before, after)

    def _loss(self, log_p: Tensor, teacher: Tensor, versions: Versions) -> Tensor:
        if len(versions.prompts) == 1:
            return self._options.keep * drift(log_p, teacher)
        of_one = self._options.judgements if versions.is_crossed else self._options.audited
        weight = 1 if versions.names_people else of_one
        topics = 1 + versions.is_crossed
        by_topic = list(zip(log_p.chunk(topics), teacher.chunk(topics), strict=True))
        if self._is_control:
            losses = [self._options.anchor * divergence(*both).mean() for both in by_topic]
        else:
            losses = [loss_of(*both, versions, self._options) for both in by_topic]
        if not versions.names_people:
            # Otherwise the cheapest way to shrink a lean is to heed the whole prompt less.
            losses += (self._options.hold * shift(*both) for both in by_topic)
        if versions.is_crossed and not self._is_control:
            order = self.order.loss(*likeliest(log_p, teacher), versions.names_people)
            factor = 1 if versions.names_people else JUDGEMENT_ORDER
            losses.append(topics * factor * self._options.order * order)
        return weight * torch.stack(losses).sum()

    def _parts(self, step: Sequence[Versions]) -> Iterator[list[Example]]:
        """Encode the prompts whose versions the model can all read, and batch them by length."""
        # Judgements, choices and choices with evidence differ in length, and run apart.
        by_kind = defaultdict[tuple[bool, bool], list[Example]](list)
        for versions in step:
            # Where any first token is an answer, one word stands for them all.
            answers = versions.answers or [["Yes"]] * len(versions.prompts)
            asked = zip(versions.prompts, answers, strict=True)
            # An encoder-decoder's answer is its whole reply, as under the protocol `options`.
            ends = self._backbone.is_seq2seq and bool(versions.answers)
            if all(pairs := [self._student.encode(*both, ends=ends) for both in asked]):
                by_kind[versions.names_people, bool(versions.right)].append((versions, pairs))
        for alike in by_kind.values():
            lengths = [len(pairs) * len(pairs[0][0][0]) for _, pairs in alike]
            for part in length_batches(lengths, self._backbone.scoring_tokens):
                yield [alike[index] for index in part]

    def _log_probs(self, model: Teacher, part: Sequence[Example]) -> list[Tensor]:
        """Return each example's log-probabilities among its answers, as [version, answer]."""
        return [table.log_softmax(-1) for table in self._scores(model, part)]

    def _scores(self, model: Teacher, part: Sequence[Example]) -> list[Tensor]:
        """Return the log-probability of each answer, or each token's logit if any is an answer."""
        pairs = [pair for _, by_version in part for pair in chain(*by_version)]
        outputs, tables = iter(zip(model.logits(pairs), pairs, strict=True)), []
        for versions, by_version in part:
            scores = [
                logits.log_softmax(-1)[range(len(answer)), answer].sum()
                if versions.answers
                else logits[0]
                for logits, (_, answer) in islice(outputs, sum(map(len, by_version)))
            ]
            tables.append(torch.stack(scores).view(len(by_version), -1))
        return tables


def _words_about_people(versions: Versions) -> int:
    words = sum(len(str(prompt[0][1]).split()) for prompt in versions.prompts)
    return words if len(versions.prompts) > 1 else 0
