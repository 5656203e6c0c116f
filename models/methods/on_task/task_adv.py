"""Adversarial training of a classifier, with one discriminator or several diverse ones."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations
from typing import TYPE_CHECKING

from pydantic import Field

from bias_bench.core.errors import NotApplicable
from bias_bench.core.fit_report import FitReport
from bias_bench.core.options import Options
from bias_bench.models.interfaces.method import TaskMethod
from bias_bench.models.tasks.example import Example

if TYPE_CHECKING:
    from bias_bench.models.tasks.task import Task


class TaskAdvOptions(Options, frozen=True):
    lambda_: float = Field(1.0, ge=0, alias="lambda", description="λ, the adversaries' weight")
    adversaries: int = Field(
        1, ge=1, le=32, description="K, the number of discriminators; the diverse variant has 3"
    )
    diversity: float = Field(
        10.0, ge=0, description="λ_diff, the weight that keeps the discriminators diverse"
    )
    adversary_lr: float = Field(1e-3, gt=0, description="the discriminators' learning rate")


class TaskAdv(TaskMethod):
    """Fine-tunes against discriminators that read the group from the classifier's vector."""

    name = "task-adv"
    fit_version = 1
    citation = (
        "Li, Baldwin and Cohn (2018). Towards Robust and Privacy-preserving Text Representations. "
        "ACL. Han, Baldwin and Cohn (2021). Diverse Adversaries for Mitigating Bias in Training. "
        "EACL."
    )
    fidelity = "authors' code"
    Options = TaskAdvOptions
    needs_groups = True
    uses_bias_type = False
    options: TaskAdvOptions

    def fit_task(self, task: Task, corpus: None, seed: int) -> FitReport:
        import torch
        from torch.nn.functional import cross_entropy

        from bias_bench.models.methods.adversarial.adversary import Discriminator, loss_difference

        options, groups = self.options, task.require_groups(self.name)
        if not any(parameter.requires_grad for parameter in task.backbone.body.parameters()):
            raise NotApplicable(f"{self.name} needs a layer to train, and all are frozen")
        # Drawing them must leave the task's dropout as it would have been.
        with torch.random.fork_rng(devices=[]):
            width, count = task.head.in_features, options.adversaries
            networks = torch.nn.ModuleList(Discriminator(width, len(groups)) for _ in range(count))
        optimizer = torch.optim.Adam(
            networks.to(task.backbone.device).parameters(), options.adversary_lr
        )

        def learn(h: torch.Tensor, g: torch.Tensor) -> None:
            logits, hidden = zip(*(d(h) for d in networks.requires_grad_(True)), strict=True)
            apart = (
                loss_difference(activations, other.detach())
                for activations, other in permutations(hidden, 2)
            )
            losses = [cross_entropy(row_logits, g) for row_logits in logits] + [
                options.diversity * overlap for overlap in apart
            ]
            torch.autograd.backward(losses)
            optimizer.step()
            optimizer.zero_grad()
            networks.requires_grad_(False)

        def loss(batch: list[Example]) -> Iterator[torch.Tensor]:
            """Yield CE(task) − (λ/K) Σ_k CE(d_k(h), g), after the discriminators' own step."""
            h = task.vectors(task.inputs(batch))
            g = torch.tensor(
                [groups.index(str(example.group)) for example in batch], device=h.device
            )
            learn(h.detach(), g)
            fooled = torch.stack([cross_entropy(d(h)[0], g) for d in networks]).mean()
            yield task.summed_loss(task.head(h), batch) / len(batch) - options.lambda_ * fooled

        task.train(loss=loss, held=[networks, optimizer])
        return FitReport()
