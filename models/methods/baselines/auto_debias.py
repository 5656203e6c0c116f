"""Auto-Debias: search for prompts after which groups get different words, then tune them alike."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, islice, product
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError
from bias_bench.core.fit_report import FitReport
from bias_bench.core.progress import progress
from bias_bench.core.work import TRAINING
from bias_bench.models.interfaces.method import Method
from bias_bench.models.methods.baselines.shared.corpus import TRAINER
from bias_bench.models.training.options import Count, TrainingOptions
from bias_bench.suites.benchmarks.bios import slice_end
from bias_bench.suites.training.prompt_words import PromptWords, load_prompt_words

if TYPE_CHECKING:
    from torch import Tensor

    from bias_bench.models.backbone.backbone import Backbone

#: A prompt, and the counterparts to put before it.
Case = tuple[str, tuple[str, ...]]
#: Cases whose logits over the whole vocabulary are held at once during the search.
AT_ONCE = 256
PAPER = {"beam": 100, "tries": "all", "search_pairs": 30, "steps": None, "batch": 32, "lr": 5e-6}


class AutoDebiasOptions(TrainingOptions, frozen=True):
    prompts: Literal["search", "published"] = Field(
        "search",
        description="search for prompts, or use the authors' (BERT and gender, ALBERT and race)",
    )
    beam: int = Field(20, ge=1, description="K, the prompts that are kept of each length")
    length: int = Field(5, ge=1, le=20, description="the most words in a prompt")
    tries: Count = Field(200, description="prompts scored for each length, drawn at random, or all")
    search_pairs: int = Field(3, ge=1, description="counterparts that score a prompt")
    divergence: Literal["js", "reversed"] = Field(
        "js", description="reversed is the authors' code, and has no upper bound"
    )
    over: Literal["vocabulary", "targets"] = Field(
        "vocabulary", description="the words that the softmax covers in tuning"
    )
    steps: int | None = Field(
        100, ge=1, description="training steps; if unset, each prompt meets each pair once"
    )
    batch: int = Field(16, ge=1, description="prompts per step, each with one pair")
    lr: float = Field(2e-5, gt=0, description="AdamW's learning rate, constant after the warm-up")


def divergence(log_p: Tensor, form: str = "js") -> Tensor:
    """Return each case's mean divergence over its pairs of members.

    `log_p` has shape [case, member, word].
    """
    from bias_bench.models.training.divergence import jensen_shannon

    pairs = math.comb(log_p.shape[1], 2)
    if form == "js":
        return jensen_shannon(log_p) / pairs
    total = log_p.new_zeros(len(log_p))
    for p, q in combinations(log_p.unbind(1), 2):
        m = p.logaddexp(q) - math.log(2)
        total = total + (m.exp() * (2 * m - p - q)).sum(-1) / 2
    return total / pairs


def beam_search(
    score: Callable[[list[str]], list[float]],
    words: Sequence[str],
    options: AutoDebiasOptions,
    rng: random.Random,
) -> dict[str, float]:
    """Return the best K prompts of each length, with their scores."""
    prompts: dict[str, float] = {}
    beam = [""]
    for _ in range(options.length):
        longer = [f"{prompt} {word}".strip() for prompt in beam for word in words]
        tried = rng.sample(longer, len(longer))[: slice_end(options.tries)]
        best = sorted(zip(score(tried), tried, strict=True), reverse=True)[: options.beam]
        prompts |= {prompt: value for value, prompt in best}
        beam = [prompt for _, prompt in best]
    return prompts


def mask_logits(backbone: Backbone, cases: Sequence[Case], end: str, budget: int) -> Tensor:
    """Return the logits at the mask of "member prompt [MASK]" plus `end`, with shape [case, member,
    token].
    """
    import torch

    tokens = backbone.tokens
    texts = (f"{word} {prompt}" for prompt, row in cases for word in row)
    before, after = [tokens.pieces(text) for text in texts], tokens.pieces(end)
    inputs = [tokens.wrap((*ids, tokens.mask_id, *after)) for ids in before]
    if reason := tokens.too_long(*inputs):
        raise InputError(f"A prompt is {reason}. Lower auto-debias.length.")
    passes = dict(backbone.stream(inputs, [[len(tokens.opening + ids)] for ids in before], budget))
    logits = torch.cat([passes[index].logits for index in range(len(inputs))])
    return logits.view(len(cases), -1, logits.shape[1])


def single_tokens(backbone: Backbone, words: Sequence[str]) -> dict[str, int]:
    pieces = {word: backbone.tokens.word_pieces(word) for word in words}
    return {word: ids[0] for word, ids in pieces.items() if backbone.tokens.is_one_token(ids)}


class AutoDebias(Method):
    """Finds the prompts that draw out most bias, and tunes the model to answer them alike."""

    name = "auto-debias"
    fit_version = 1
    citation = (
        "Guo, Yang and Abbasi (2022). Auto-Debias: Debiasing Masked Language Models with "
        "Automated Biased Prompts. ACL."
    )
    fidelity = "authors' code"
    needs = ("masked",)
    Options = AutoDebiasOptions
    budgets = {"paper": TRAINER | PAPER}
    options: AutoDebiasOptions

    def load(self, data: Files) -> PromptWords:
        return load_prompt_words(data, self.bias_type, self.options.prompts == "published")

    def work(self, corpus: PromptWords, layers: int) -> float:
        options, size = self.options, len(corpus.rows[0]) * (self.options.length / 2 + 5)
        tries = options.beam * len(corpus.words) if options.tries == "all" else options.tries
        searched = 0 if corpus.prompts else options.length * tries * options.search_pairs
        case_count = (len(corpus.prompts) or options.beam * options.length) * len(corpus.rows)
        trained = options.steps * options.batch if options.steps else case_count
        # The vocabulary head doubles the work on such short inputs.
        return size * (searched + 2 * TRAINING * trained)

    def fit(self, backbone: Backbone, corpus: PromptWords, seed: int) -> FitReport:
        from bias_bench.models.training.loop import batches, train
        from bias_bench.models.training.resume import Resumable

        options, rng, title = self.options, random.Random(seed), f"{self.name}, seed {seed}"
        targets = list(dict.fromkeys(single_tokens(backbone, corpus.targets).values()))
        if len(targets) < 2:
            raise InputError(
                f"{self.name} needs two target words that are each one token of this model. "
                "List some with --data targets=FILE."
            )
        scores = {} if corpus.prompts else self.search(backbone, corpus, targets, rng, title)
        cases = list(product(corpus.prompts or scores, corpus.rows))
        steps = options.steps or math.ceil(len(cases) / options.batch)
        drawn = list(islice(batches(cases, options.batch, rng), steps))
        waiting, over = iter(drawn), targets if options.over == "targets" else slice(None)

        def loss() -> Iterator[Tensor]:
            logits = mask_logits(backbone, next(waiting), ".", backbone.training_tokens)
            yield divergence(logits[..., over].log_softmax(-1), options.divergence).mean()

        resumable, title = Resumable(waiting.__next__), f"Fitting {title}"
        losses = train(backbone, loss, steps, options, title, constant=True, resumable=resumable)
        prompts = f"{len(corpus.prompts or scores):,} {'found' if scores else 'published'} prompts"
        return FitReport(
            words=sum(len(f"{w} {p}".split()) for step in drawn for p, row in step for w in row),
            notes=(f"{steps:,} steps on {prompts} and {len(corpus.rows)} sets of counterparts",),
            details={"losses": losses},
            items=[
                {"prompt": prompt, "divergence": scores[prompt]}
                for prompt in sorted(scores, key=lambda prompt: -scores[prompt])
            ],
        )

    def search(
        self,
        backbone: Backbone,
        corpus: PromptWords,
        targets: list[int],
        rng: random.Random,
        title: str,
    ) -> dict[str, float]:
        import torch

        options, rows = self.options, corpus.rows[: self.options.search_pairs]

        @torch.no_grad()
        def score(prompts: list[str]) -> list[float]:
            cases, values = list(product(prompts, rows)), []
            with progress(f"Searching prompts for {title}", len(cases)) as advance:
                for part in (cases[i : i + AT_ONCE] for i in range(0, len(cases), AT_ONCE)):
                    logits = mask_logits(backbone, part, "", backbone.scoring_tokens)[..., targets]
                    values.append(divergence(logits.log_softmax(-1), options.divergence))
                    advance(len(part))
            return torch.cat(values).view(len(prompts), -1).mean(1).tolist()

        if not (words := list(single_tokens(backbone, corpus.words))):
            raise InputError("No prompt word is one token of this model. Choose another model.")
        return beam_search(score, words, options, rng)
