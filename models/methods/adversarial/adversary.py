"""The discriminators of one attribute. The encoder minimises CE_lm − λ·CE_group (equation 1).

Several are kept diverse as in Han, Baldwin and Cohn (2021).
"""

import copy
from collections import Counter, deque
from collections.abc import Sequence
from itertools import permutations

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from bias_bench.models.methods.adversarial.options import AdversarialOptions
from bias_bench.models.training.resume import Attributes

HIDDEN = 300


def standardised(vectors: Tensor) -> Tensor:
    return (vectors - vectors.mean(0)) / (vectors.var(0, correction=0) + 1e-5).sqrt()


def loss_reversal(logits: Tensor, groups: Tensor) -> Tensor:
    """Return −CE_group. Minimising it does what a gradient-reversal layer does to the encoder."""
    return -cross_entropy(logits, groups)


def loss_confuse(logits: Tensor, prior: Tensor) -> Tensor:
    """Return the cross-entropy to the group prior.

    Unlike the reversed loss, it is bounded below.
    """
    return cross_entropy(logits, prior.expand_as(logits))


def loss_difference(first: Tensor, second: Tensor) -> Tensor:
    """Return D(A, A′), the mean squared entry of AA′ᵀ for rows of length 1.

    It is 0 if they are orthogonal.
    """
    a, b = (
        hidden / (hidden.norm(dim=1, keepdim=True).detach() + 1e-6) for hidden in (first, second)
    )
    return torch.square(a @ b.T).mean()


class Discriminator(nn.Module):
    """A network that guesses the group from a sentence vector."""

    def __init__(self, width: int, groups: int) -> None:
        super().__init__()
        layers = (nn.Linear(width, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU())
        self.body, self.head = nn.Sequential(*layers), nn.Linear(HIDDEN, groups)

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits of the groups, and A, the last hidden activations."""
        hidden = self.body(vectors)
        return self.head(hidden), hidden


class Adversary:
    """The discriminators of one attribute.

    `groups` holds the group of every training text, and `accuracies` their accuracy on each new
    batch.
    """

    def __init__(
        self, groups: Sequence[str], width: int, options: AdversarialOptions, device: torch.device
    ) -> None:
        counts = Counter(groups)
        self.options = options
        self.ids = {group: index for index, group in enumerate(counts)}
        self.prior = torch.tensor(list(counts.values()), device=device) / len(groups)
        networks = (Discriminator(width, len(counts)) for _ in range(options.adversaries))
        self.networks = nn.ModuleList(networks).to(device)
        self.optimizer = torch.optim.AdamW(
            self.networks.parameters(), options.adversary_lr, weight_decay=options.adversary_decay
        )
        self.memory: deque[tuple[Tensor, Tensor]] = deque(maxlen=options.memory)
        self.accuracies: list[float] = []
        self.held = Attributes(self, "networks", "optimizer", "memory", "accuracies")

    def __call__(self, vectors: Tensor, groups: Sequence[str]) -> Tensor:
        """Return the encoder's loss on a batch, before the discriminators learn from it."""
        labels = torch.tensor([self.ids[group] for group in groups], device=vectors.device)
        inputs = standardised(vectors) if self.options.standardise else vectors
        fixed = copy.deepcopy(self.networks).requires_grad_(False)
        guesses = [network(inputs)[0] for network in fixed]
        self.accuracies.append((torch.stack(guesses).argmax(-1) == labels).float().mean().item())
        self.memory.append((inputs.detach(), labels))
        self._learn()
        if self.options.objective == "confuse":
            return torch.stack([loss_confuse(guess, self.prior) for guess in guesses]).mean()
        return torch.stack([loss_reversal(guess, labels) for guess in guesses]).mean()

    def _learn(self) -> None:
        inputs, labels = map(torch.cat, zip(*self.memory, strict=True))
        for _ in range(self.options.adversary_steps):
            logits, hidden = zip(*(network(inputs) for network in self.networks), strict=True)
            losses = [cross_entropy(row_logits, labels) for row_logits in logits] + [
                self.options.diversity * loss_difference(activations, other.detach())
                for activations, other in permutations(hidden, 2)
            ]
            torch.autograd.backward(losses)
            self.optimizer.step()
            self.optimizer.zero_grad()
